"""The check of a `for_each` list that is written in the plan: each item is held to where it goes."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from sagaplan.plan.check import types
from sagaplan.plan.check.overlap import Overlap
from sagaplan.plan.check.references import is_literal
from sagaplan.plan.check.types import Type
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.expr.references import BadReference, Every, Path, Reference, Segment, follow, resolve
from sagaplan.plan.jsondata import clean
from sagaplan.plan.model import Step
from sagaplan.plan.source import Place

_CHECKS = 50_000
"""Items times their uses. Past this, the rest are checked as they run."""


class LiteralItems:
    def __init__(self, diagnostics: Diagnostics, overlap: Overlap) -> None:
        self._diagnostics, self._overlap = diagnostics, overlap
        self._left = _CHECKS

    def hold(self, step: Step, uses: Mapping[tuple[Path, Type], bool], place: Place) -> list[Any]:
        """Return the items, with unquoted scalars as typed if they only ever go into text."""
        items: list[Any] = clean(step.for_each)
        affordable = list(islice(uses, self._left // max(1, len(items))))
        self._left -= len(affordable) * len(items)
        other = {path for path, wanted in uses if not wanted.kinds <= {"string", "null"}}
        for path in dict.fromkeys(path for path, _ in affordable if path not in other):
            self._retype(items, (Every.ALL, *path.segments), place)
        # A condition may keep the very item that does not fit from running.
        for index, item in enumerate([] if step.when or not affordable else items):
            if is_literal(item):
                environment = Environment().with_item(resolve(item, Environment()))
                for path, wanted in affordable:
                    self._fit(environment, path, None if uses[path, wanted] else wanted, (*place, index))
        return items

    def _retype(self, holder: Any, segments: tuple[Segment, ...], place: Place) -> None:
        keys: Any = holder if isinstance(holder, dict) else range(len(holder))
        chosen: Any = keys if segments[0] is Every.ALL else segments[:1]
        for key in chosen:
            if key not in keys:
                continue
            if len(segments) == 1:
                holder[key] = self._diagnostics.source.spelling((*place, key), holder[key]) or holder[key]
            elif isinstance(holder[key], dict | list):
                self._retype(holder[key], segments[1:], (*place, key))

    def _fit(self, environment: Environment, path: Path, wanted: Type | None, place: Place) -> None:
        try:
            value = follow(Reference((path,)), environment)
        except BadReference as error:
            self._diagnostics.problem("UNKNOWN_FIELD", place, error.message)
            return
        if wanted and (reason := self._overlap.clash(types.of_value(value), wanted)):
            self._diagnostics.problem("WRONG_TYPE", place, f"For this item, ${{{path}}} {reason}.")
