"""Refuses a plan that is too much for one workflow task to read. It comes first, and stops at the limit."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from sagaplan.errors import SagaplanError
from sagaplan.plan import limits
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.expr.conditions import parse_condition
from sagaplan.plan.expr.references import Reference, locate_references
from sagaplan.plan.model import Plan
from sagaplan.plan.parts import walk_places
from sagaplan.plan.source import Place


def is_within_limits(plan: Plan, accepted: Collection[str], diagnostics: Diagnostics) -> bool:
    """A stored plan, whose steps are all `accepted`, may come from before some of the limits."""
    is_stored = accepted and all(step.id in accepted for step in plan.steps)
    most = {
        limits.TOO_MANY_STEPS: limits.STEPS,
        limits.TOO_MANY_EDGES: math.inf if is_stored else limits.EDGES,
        limits.TOO_MANY_REFERENCES: math.inf if is_stored else limits.REFERENCES,
        limits.TOO_MANY_EXPRESSIONS: limits.PLAN_EXPRESSIONS_LENGTH,
    }
    used: Counter[str] = Counter()
    for place, message, amount in _amounts(plan):
        used[message] += amount
        if used[message] > most[message]:
            diagnostics.problem("LIMIT", place, message)
            return False
    return True


def _amounts(plan: Plan) -> Iterator[tuple[Place, str, int]]:
    """Yield what each part adds towards a limit, which its message stands for."""
    for place, step in walk_places(plan.steps):
        yield place, limits.TOO_MANY_STEPS, 1
        yield place, limits.TOO_MANY_EDGES, len(step.after)
        for text in step.conditions:
            yield place, limits.TOO_MANY_REFERENCES, max(_count(text), 1)
            with suppress(SagaplanError):
                yield place, limits.TOO_MANY_EXPRESSIONS, sum(map(_length, parse_condition(text).references))
        yield from _in_value([step.templates, step.result, step.fallback and step.fallback.result], place)
    yield from _in_value(plan.result, ("result",))


def _in_value(value: Any, place: Place) -> Iterator[tuple[Place, str, int]]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _in_value(inner, place)
    elif isinstance(value, str) and (count := _count(value)):
        yield place, limits.TOO_MANY_REFERENCES, count
        # The rest of the check reports what cannot be parsed.
        with suppress(SagaplanError):
            for part, _, _ in locate_references(value):
                yield place, limits.TOO_MANY_EXPRESSIONS, _length(part)


def _count(text: str) -> int:
    opened = text.count("${") - text.count("$${")
    return opened and opened + text.count("??")


def _length(part: str | Reference) -> int:
    """Plain references are cheap to read, and have no length here."""
    return len(part.text) if isinstance(part, Reference) and part.expression else 0
