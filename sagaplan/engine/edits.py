"""Which of the approvers' edits hold for a call, and for its fallbacks."""

from typing import Any

from sagaplan.engine.nodes.state import Node, ToolCall
from sagaplan.plan.checked import CheckedStep, ToolStep
from sagaplan.plan.expr.conditions import json_equal
from sagaplan.plan.expr.references import references_in


def settle(step: CheckedStep, node: Node, *, approved: bool) -> None:
    """A request has been decided. Its edits hold from now on if it was approved, and otherwise they end."""
    if not isinstance(call := node.detail, ToolCall):
        return
    if approved and call.edits:
        node.approved_edits[node.variant] = call.edits
    call.edits = in_force(step, node, node.variant)


def in_force(step: CheckedStep, node: Node, variant: int) -> dict[str, Any] | None:
    """The approved edits of the arguments that a variant takes. A later edit wins."""
    wanted = _written_arguments(step, variant)
    found: dict[str, Any] = {}
    for earlier, edits in sorted(node.approved_edits.items()):
        written = _written_arguments(step, earlier)
        if json_equal(written, wanted):
            found |= edits
            continue
        for name in (name for name in edits if name in written):
            found |= dict.fromkeys(_same_argument(name, written[name], wanted), edits[name])
    return found or None


def _same_argument(name: str, value: Any, others: dict[str, Any]) -> list[str]:
    """The names under which other arguments take this one: the same reference, or the same name and value."""
    refers = any(references_in(value))
    return [other for other in others if (refers or other == name) and json_equal(others[other], value)]


def _written_arguments(step: CheckedStep, variant: int) -> dict[str, Any]:
    if variant == 1 and step.fallback and step.fallback.args is not None:
        return step.fallback.args
    return step.args if isinstance(step, ToolStep) else {}
