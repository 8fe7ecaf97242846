"""What the schemas say of the values that a plan's conditions compare and its expressions read.

The engine has no schemas, so these hints are worked out when a plan is accepted and are stored with it.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

from sagaplan.plan.check import shapes, types
from sagaplan.plan.check.inputs import input_type
from sagaplan.plan.check.references import TypeScope, sole_reference
from sagaplan.plan.check.result_types import ResultTypes
from sagaplan.plan.check.types import UNKNOWN, Type
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.expr.conditions import hint_key, parse_condition
from sagaplan.plan.expr.environment import INPUTS
from sagaplan.plan.expr.references import Constant, Reference, references_in
from sagaplan.plan.expr.values import Hints
from sagaplan.plan.graph import Graph
from sagaplan.plan.model import Plan, Step
from sagaplan.plan.policy import ToolSpec

_DEEP_BYTES = 128 << 10
"""The hints travel with the plan. Once they are this large, the rest do not look into nested values."""


def comparison_hints(plan: Plan, tools: Mapping[str, ToolSpec]) -> dict[str, Hints]:
    """Return the hints of a checked plan by step, and those of its `result` under the empty id.

    Whatever has a condition or an expression has an entry, if only `{}`.
    """
    steps = {step.id: step for step in plan.steps}
    wanted = {step.id: [*_compared(step), *_computed(step.references())] for step in plan.steps}
    wanted[""] = list(_computed(references_in(plan.result)))
    guarded = {step.id for step in plan.steps if step.when or step.assert_ or step.until}
    hints: dict[str, Hints] = {name: {} for name in wanted if wanted[name] or name in guarded}
    if not hints:
        return hints
    results, shape_of, size = ResultTypes(tools), cache(shapes.shape_of), 0
    roots = {INPUTS: types.object_of({name: input_type(schema) for name, schema in plan.inputs.items()})}
    for name in (*Graph({name: step.needs() for name, step in steps.items()}).order, ""):
        scope = TypeScope(Diagnostics(), roots, name)
        if step := steps.get(name):
            scope.item = _template_type(scope, step.for_each).element() or UNKNOWN
            roots[name] = results.of_step(step, partial(_template_type, scope))
            scope = replace(scope, own_result=results.of_any_call(step))
        for key, reference in {hint_key(reference): reference for reference in wanted[name]}.items():
            if shape := shape_of(scope.type_of(reference, ()), shapes.DEPTH if size < _DEEP_BYTES else 1):
                hints[name][key] = shape
                size += len(json.dumps(shape))
    return hints


def _compared(step: Step) -> Iterator[Reference]:
    for condition in map(parse_condition, (*step.when, *step.assert_, *step.until)):
        if condition.op and Constant(None) not in (condition.left, condition.right):
            yield from (one for one in condition.references if not one.expression)


def _computed(references: Iterable[Reference]) -> Iterator[Reference]:
    """Yield each path that an expression reads, as a plain reference."""
    return (Reference((path,)) for one in references if one.expression for path in one.paths)


def _template_type(scope: TypeScope, *values: Any) -> Type:
    """Return what the references in some values say of their type. Literals declare nothing.

    The values are merged place by place, because a union of many objects would count as unknown.
    """
    found = [scope.type_of(reference, ()) for reference in map(sole_reference, values) if reference]
    if elements := [inner for value in values if isinstance(value, list) for inner in value]:
        found.append(types.list_of(_template_type(scope, *elements)))
    fields: dict[str, list[Any]] = {}
    for value in values:
        for name, inner in value.items() if isinstance(value, dict) else ():
            fields.setdefault(name, []).append(inner)
    if fields:
        found.append(types.object_of({name: _template_type(scope, *inner) for name, inner in fields.items()}))
    return types.union(found) if found else UNKNOWN
