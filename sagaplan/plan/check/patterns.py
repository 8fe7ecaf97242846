"""Finds the patterns that a plan declares and that no text could be matched against."""

from collections.abc import Collection, Iterator
from typing import Any

from sagaplan.plan.check.ignored_keywords import HOLD_SCHEMAS, HOLD_SCHEMAS_BY_NAME
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.expr.environment import INPUTS
from sagaplan.plan.model import Plan
from sagaplan.plan.parts import walk_places
from sagaplan.plan.patterns import refusal_of
from sagaplan.plan.source import Place


def check_patterns(plan: Plan, accepted: Collection[str], diagnostics: Diagnostics) -> None:
    """What a run has `accepted` already is left alone, so that the run can still be revised and retried."""
    schemas: dict[Place, Any] = {} if accepted else {(INPUTS, name): one for name, one in plan.inputs.items()}
    for place, step in walk_places(plan.steps):
        if plan.steps[int(place[1])].id not in accepted:
            schemas[*place, "returns"] = step.returns
            schemas |= {(*place, "input_schemas", name): one for name, one in step.input_schemas.items()}
    for place, schema in schemas.items():
        for where, message in refused_patterns(schema, place):
            diagnostics.problem("LIMIT", where, message)


def refused_patterns(schema: Any, place: Place = ()) -> Iterator[tuple[Place, str]]:
    """Yield the place of each pattern in a schema that is too intricate, and the message for it."""
    if isinstance(schema, list):
        for index, inner in enumerate(schema):
            yield from refused_patterns(inner, (*place, index))
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key == "pattern" and (message := refusal_of(value)):
            yield (*place, key), message
        elif key in HOLD_SCHEMAS:
            yield from refused_patterns(value, (*place, key))
        elif key in HOLD_SCHEMAS_BY_NAME and isinstance(value, dict):
            for name, inner in value.items():
                if key == "patternProperties" and (message := refusal_of(name)):
                    yield (*place, key), message
                yield from refused_patterns(inner, (*place, key, name))
