"""Checking that today's toolbox can still serve a call that was planned under an earlier one."""

from typing import Any

from sagaplan.engine.commands import Compensate, ToolUse
from sagaplan.errors import BadInput, SagaplanError
from sagaplan.messages import RunRef
from sagaplan.plan.expr.conditions import json_equal
from sagaplan.plan.schemas import SchemaMismatch
from sagaplan.tools.context import Context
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


def final_arguments(
    tool: Tool[..., Any], command: ToolUse, args: Any, *, fixed: bool = False
) -> dict[str, Any]:
    """Fill in the defaults. `fixed` arguments were shown to someone, and must need no filling in."""
    try:
        final = tool.parameters.complete(args)
    except Exception as error:
        # A validator in the tool's own types may raise anything.
        fault = str(error) if isinstance(error, BadInput) else f"{type(error).__name__}: {error}"
        if tool.spec.policy.signature != command.policy.signature:
            raise ToolChanged(tool.name, f"has stopped taking these arguments ({fault})") from None
        raise SchemaMismatch(f"{tool.name!r} does not take these arguments. {fault}") from None
    if fixed and not json_equal(final, args):
        raise ToolChanged(tool.name, "has gained defaults or changed its types")
    return final


def context_for(
    tool: Tool[..., Any],
    command: ToolUse,
    run: RunRef,
    attempt: int,
    args: dict[str, Any],
    prepared: Any = None,
) -> Context:
    return Context(
        run_id=run.id,
        step_id=command.call,
        idempotency_key=command.key,
        attempt=attempt,
        args=args,
        actor=run.actor,
        prepared=None if prepared is None else tool.prepared.load(prepared),
    )
