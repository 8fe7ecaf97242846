"""What the schemas say of the values that a plan's conditions compare and its expressions read.

The engine has no schemas, so these hints are worked out when a plan is accepted and are stored with it.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cache

from sagaplan.plan.check import shapes, types
from sagaplan.plan.check.names import Level, NameResolver
from sagaplan.plan.check.references import TypeScope
from sagaplan.plan.check.result_types import ResultTypes
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.expr.conditions import hint_key, parse_condition
from sagaplan.plan.expr.references import Constant, Reference, references_in
from sagaplan.plan.expr.values import Hints
from sagaplan.plan.model import Plan, Step
from sagaplan.plan.policy import ToolSpec

_DEEP_BYTES = 128 << 10
"""The hints travel with the plan. Once they are this large, the rest do not look into nested values."""


def comparison_hints(plan: Plan, tools: Mapping[str, ToolSpec]) -> dict[str, Hints]:
    """Return the hints of a checked plan, by the dotted name of each step, such as `people.account`.

    The hints of a block's `result` are among the block's, and those of the plan's have the empty name.
    Whatever has a condition or an expression has an entry, if only `{}`.
    """
    results, shape_of, size = ResultTypes(tools), cache(shapes.shape_of), 0
    hints: dict[str, Hints] = {}
    for name, scope, references in _readers(NameResolver(results, set()).of_plan(plan), "", results):
        found = hints.setdefault(name, {})
        for key, reference in {hint_key(reference): reference for reference in references}.items():
            if shape := shape_of(scope.type_of(reference, ()), shapes.DEPTH if size < _DEEP_BYTES else 1):
                found[key] = shape
                size += len(json.dumps(shape))
    return hints


def _readers(
    level: Level, name: str, results: ResultTypes
) -> Iterator[tuple[str, TypeScope, list[Reference]]]:
    """Yield each step and `result` that needs hints, with its names and the references that need them."""
    for named in level.steps:
        step, dotted = named.step, f"{name}.{named.step.id}" if name else named.step.id
        if listed := list(_computed(references_in(step.for_each))):
            yield dotted, TypeScope(Diagnostics(), named.outside), listed
        wanted = [*_compared(step), *_computed(step.model_copy(update={"for_each": None}).references())]
        if wanted or step.conditions:
            own = types.union([results.of_call(step), *results.of_fallback_tools(step)])
            yield dotted, TypeScope(Diagnostics(), named.names, step, own), wanted
        for inner in named.levels:
            yield from _readers(inner, dotted, results)
    if wanted := list(_computed(references_in(level.result))):
        yield name, TypeScope(Diagnostics(), level.names), wanted


def _compared(step: Step) -> Iterator[Reference]:
    for condition in map(parse_condition, step.conditions):
        if condition.op and Constant(None) not in (condition.left, condition.right):
            yield from (one for one in condition.references if not one.expression)


def _computed(references: Iterable[Reference]) -> Iterator[Reference]:
    """Yield each path that an expression reads, as a plain reference."""
    return (Reference((path,)) for one in references if one.expression for path in one.paths)
