"""Checking that today's toolbox can still serve a call that was planned under an earlier one."""

from typing import Any

from sagaplan.engine.commands import Command, Compensate, Invoke, Prepare, ToolChange, ToolUse
from sagaplan.errors import SagaplanError
from sagaplan.plan.policy import ApprovalPolicy, Policy
from sagaplan.tools.tool import Tool
from sagaplan.tools.toolbox import Toolbox


class ToolChanged(SagaplanError):
    code = "TOOL_CHANGED"

    def __init__(self, tool: str, how: str) -> None:
        super().__init__(
            f"The tool {tool!r} {how} since the plan was accepted, so it was not called. "
            "Bring the old tool back and resolve the step with retry, or cancel the run."
        )


def live_tool(tools: Toolbox, command: ToolUse) -> Tool[..., Any]:
    """Today's tool, if the call may go to it as it was planned and approved."""
    if (tool := tools.get(command.tool)) is None:
        raise ToolChanged(command.tool, "has left this worker's toolbox")
    if isinstance(command, Compensate):
        if tool.spec.policy.undo is None:
            raise ToolChanged(command.tool, "has had its compensation removed")
    elif changed := changes(command.policy, tool.spec.policy):
        raise ToolChanged(command.tool, f"has changed its {' and '.join(changed)}")
    return tool


def changes(then: Policy, now: Policy) -> list[str]:
    """The parts of a policy that have changed so that a call cannot simply go on under the old one."""
    aspects = {
        "effect": then.effect != now.effect,
        "approval": not _covers(then.gate, now.gate),
        "prepare": now.prepares and not then.prepares,
        "compensation": then.undo is not None and now.undo is None,
    }
    return [aspect for aspect, differs in aspects.items() if differs]


def _covers(then: ApprovalPolicy | None, now: ApprovalPolicy | None) -> bool:
    """Whether a call that has passed the old gate would have passed the new one."""
    if then is None or now is None:
        return now is None
    roles = not now.roles or (bool(then.roles) and set(then.roles) <= set(now.roles))
    people = then.named >= now.named and then.not_requester >= now.not_requester
    return roles and people and then.quorum >= now.quorum and (now.conditional or not then.conditional)


def change_behind(tools: Toolbox, command: Command) -> ToolChange:
    """What to tell the engine of a command that has failed with `TOOL_CHANGED`."""
    if not isinstance(command, Prepare | Invoke) or (tool := tools.get(command.tool)) is None:
        return ToolChange()
    then, now = command.policy, tool.spec.policy
    if "effect" in (changed := changes(then, now)) or not changed:
        return ToolChange()
    # What the check relied on stays. So does the signature, by which arguments that no longer fit are known.
    return ToolChange(
        policy=then.model_copy(update={name: getattr(now, name) for name in ("gate", "prepares", "undo")})
    )
