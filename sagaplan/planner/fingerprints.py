"""Tells whether two steps do the same work, whatever their ids."""

from collections.abc import Mapping
from typing import Any

from sagaplan.plan.expr.conditions import parse_condition
from sagaplan.plan.expr.references import Reference, parse_text
from sagaplan.plan.graph import Graph
from sagaplan.plan.jsondata import digest
from sagaplan.plan.model import Step


def fingerprints_of(steps: list[Step], outer: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return, for each step, a digest of what it does and depends on that ignores the ids of steps.

    `outer` has the fingerprints of the names that are visible from outside these steps.
    """
    by_id, known = {step.id: step for step in steps}, dict(outer or {})
    needs = {name: step.needs() for name, step in by_id.items()}
    for name in Graph({name: [one for one in needs[name] if one in by_id] for name in by_id}).order:
        step = by_id[name]
        seen = known | step.variables if step.variables else known
        work = _without_ids(
            [step.args, step.task, step.ask, step.for_each, step.value, step.receive, step.inputs], seen
        )
        repeats = [_condition_without_ids(text, seen) for text in step.repeat_while]
        blocks = [_of_block(step.steps, step.result, {} if step.playbook else seen)]
        if step.fallback and step.fallback.steps:
            blocks.append(_of_block(step.fallback.steps, step.fallback.result, seen))
        # Each of these can turn the same failure into a success.
        allowances = [step.on_item_failure, step.max_failures, step.max_rounds]
        upstream = sorted({known[need] for need in needs[name] if need in known})
        known[name] = digest([step.tool, step.tools, step.wait, work, repeats, blocks, allowances, upstream])
    return {name: known[name] for name in by_id}


def _of_block(steps: list[Step] | None, result: Any, outer: Mapping[str, str]) -> list[Any]:
    if not steps:
        return []
    inner = fingerprints_of(steps, outer)
    return [sorted(inner.values()), _without_ids(result, {**outer, **inner})]


def _without_ids(value: Any, fingerprints: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _without_ids(inner, fingerprints) for key, inner in value.items()}
    if isinstance(value, list):
        return [_without_ids(inner, fingerprints) for inner in value]
    if isinstance(value, str):
        return [
            _reference_without_ids(part, fingerprints) if isinstance(part, Reference) else part
            for part in parse_text(value)
        ]
    return value


def _condition_without_ids(text: str, fingerprints: Mapping[str, str]) -> list[Any]:
    condition = parse_condition(text)
    sides = (
        _reference_without_ids(side, fingerprints) if isinstance(side, Reference) else side and side.value
        for side in (condition.left, condition.right)
    )
    return [condition.op, *sides]


def _reference_without_ids(reference: Reference, fingerprints: Mapping[str, str]) -> list[Any]:
    """Return a reference's paths with fingerprints for ids, and for an expression the text between them."""
    parts: list[Any] = []
    end = 0
    for path in sorted(reference.paths, key=lambda path: path.span):
        parts += reference.text[end : path.span[0]].split() if reference.expression else []
        parts.append([fingerprints.get(path.root, path.root), repr(path.segments)])
        end = path.span[1]
    return parts + reference.text[end:].split() if reference.expression else parts
