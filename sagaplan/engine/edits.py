"""Which of the approvers' edits hold for a call, and for its fallbacks."""

from collections.abc import Iterable
from typing import Any

from sagaplan.engine.nodes.state import Block, Node, ToolCall
from sagaplan.plan.checked import CheckedStep, ToolStep
from sagaplan.plan.expr.conditions import json_equal
from sagaplan.plan.expr.references import Reference, Wildcard, references_in
from sagaplan.plan.parts import walk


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


def goes_round_an_edit(step: CheckedStep, node: Node) -> bool:
    """Whether a fallback uses a value that an approver edited, in a place that the edit does not reach."""
    wanted, inner = _written_arguments(step, node.variant), []
    if isinstance(node.detail, Block) and step.fallback:
        wanted, inner = {}, list(walk(step.fallback.steps or ()))
    carried = in_force(step, node, node.variant) or {}
    rest = [
        {name: value for name, value in wanted.items() if name not in carried},
        *(one.args for one in inner),
    ]
    read = [*references_in(rest), *(reference for one in inner for reference in one.references())]
    for variant, edits in node.approved_edits.items():
        written = _written_arguments(step, variant)
        if variant == node.variant or json_equal(written, wanted):
            continue
        for name in (name for name in edits if name in written):
            if _overlap(references_in(written[name]), read) or _has_field(rest, name, written[name]):
                return True
    return False


def _overlap(some: Iterable[Reference], others: list[Reference]) -> bool:
    """Whether one of these reads a value, or a part of a value, that one of the others reads."""
    paths = [path for reference in others for path in reference.paths]
    return any(
        one.root == other.root
        and all(a == b or Wildcard.ALL in (a, b) for a, b in zip(one.segments, other.segments, strict=False))
        for reference in some
        for one in reference.paths
        for other in paths
    )


def _has_field(data: Any, name: str, value: Any) -> bool:
    if isinstance(data, dict):
        return (name in data and json_equal(data[name], value)) or _has_field(
            list(data.values()), name, value
        )
    return isinstance(data, list) and any(_has_field(inner, name, value) for inner in data)


def _same_argument(name: str, value: Any, others: dict[str, Any]) -> list[str]:
    """The names under which other arguments take this one: the same reference, or the same name and value."""
    refers = any(references_in(value))
    return [other for other in others if (refers or other == name) and json_equal(others[other], value)]


def _written_arguments(step: CheckedStep, variant: int) -> dict[str, Any]:
    if variant == 1 and step.fallback and step.fallback.args is not None:
        return step.fallback.args
    return step.args if isinstance(step, ToolStep) else {}
