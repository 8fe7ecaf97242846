"""The check of a `for_each` list that is written in the plan: each item is held to where it goes."""

from collections.abc import Mapping
from typing import Any

from sagaplan.plan import types
from sagaplan.plan.findings import Findings
from sagaplan.plan.model import Step
from sagaplan.plan.overlap import Overlap
from sagaplan.plan.references import BadReference, Every, Path, Reference, Segment, follow, resolve
from sagaplan.plan.scope import is_literal
from sagaplan.plan.source import Place
from sagaplan.plan.types import Type

_CHECKS = 50_000
"""Items times their uses. Past this, the rest are checked as they run."""


class LiteralItems:
    def __init__(self, findings: Findings, overlap: Overlap) -> None:
        self._findings, self._overlap = findings, overlap
        self._left = _CHECKS

    def hold(self, step: Step, uses: Mapping[tuple[Path, Type], bool], place: Place) -> list[Any]:
        """Return the items, with unquoted scalars as typed if they only ever go into text."""
        items = list(step.for_each or ())
        other = {path for path, wanted in uses if not wanted.kinds <= {"string", "null"}}
        for (path, wanted), written_out in uses.items():
            self._left -= len(items)
            if self._left < 0:
                break
            for index, item in enumerate(items):
                if path not in other:
                    items[index] = item = self._as_typed(item, path.segments, (*place, index))
                # A condition may keep this very item from running.
                if not step.when and is_literal(item):
                    self._fit(item, path, None if written_out else wanted, (*place, index))
        return items

    def _as_typed(self, value: Any, segments: tuple[Segment, ...], place: Place) -> Any:
        if not segments:
            return self._findings.source.spelling(place, value) or value
        key = segments[0]
        if isinstance(value, dict) and isinstance(key, str) and key in value:
            return value | {key: self._as_typed(value[key], segments[1:], (*place, key))}
        if isinstance(value, list):
            return [
                self._as_typed(inner, segments[1:], (*place, index)) if key in (index, Every.ALL) else inner
                for index, inner in enumerate(value)
            ]
        return value

    def _fit(self, item: Any, path: Path, wanted: Type | None, place: Place) -> None:
        try:
            value = follow(Reference((path,)), {path.root: resolve(item, {})})
        except BadReference as error:
            self._findings.problem("UNKNOWN_FIELD", place, error.message)
            return
        if wanted and (reason := self._overlap.clash(types.of_value(value), wanted)):
            self._findings.problem("WRONG_TYPE", place, f"For this item, ${{{path}}} {reason}.")
