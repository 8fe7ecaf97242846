"""Checking that today's toolbox can still serve a call that was planned under an earlier one."""

from typing import Any

from sagaplan.engine.commands import Compensate, ToolUse
from sagaplan.errors import SagaplanError
from sagaplan.tools.tool import Tool
from sagaplan.tools.toolbox import Toolbox


class ToolChanged(SagaplanError):
    code = "TOOL_CHANGED"

    def __init__(self, tool: str, how: str) -> None:
        super().__init__(
            f"The tool {tool!r} {how} since the plan was accepted, so it was not called. "
            "Bring the old tool back, or start the run again."
        )


def live_tool(tools: Toolbox, command: ToolUse) -> Tool[..., Any]:
    if (tool := tools.get(command.tool)) is None:
        raise ToolChanged(command.tool, "has left this worker's toolbox")
    then, now = command.policy, tool.spec.policy
    if isinstance(command, Compensate):
        if now.undo is None:
            raise ToolChanged(command.tool, "has lost its compensation")
        return tool
    aspects = {
        "effect": then.effect != now.effect,
        "idempotency": then.idempotent != now.idempotent,
        "approval": then.gate != now.gate,
        "prepare": then.prepares != now.prepares,
        "compensation": then.undo is not None and now.undo is None,
    }
    if changed := [aspect for aspect, differs in aspects.items() if differs]:
        raise ToolChanged(command.tool, f"has changed its {' and '.join(changed)}")
    return tool
