"""Checks a `for_each` list that is written in the plan, by validating each item where it is used."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from sagaplan.plan.check import types
from sagaplan.plan.check.overlap import TypeOverlap
from sagaplan.plan.check.references import is_literal
from sagaplan.plan.check.types import Type
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.expr.conditions import parse_condition
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.expr.references import (
    BadReference,
    Path,
    Reference,
    Segment,
    Wildcard,
    as_text,
    follow,
    references_in,
    resolve,
)
from sagaplan.plan.jsondata import clean
from sagaplan.plan.model import Step
from sagaplan.plan.parts import walk
from sagaplan.plan.source import Place

_MAX_CHECKS = 50_000
"""The limit on the number of items times the number of their uses. The rest are checked when they run."""


class ItemChecker:
    def __init__(self, diagnostics: Diagnostics, overlap: TypeOverlap) -> None:
        self._diagnostics, self._overlap = diagnostics, overlap
        self._checks_left = _MAX_CHECKS

    def validate(self, step: Step, uses: Mapping[tuple[Path, Type], bool], place: Place) -> list[Any]:
        """Validate the items and return them.

        An unquoted scalar is restored to its original text if it is only ever passed as text. Inside a longer
        text it reads the same either way, unless it is spelt like 007.
        """
        items: list[Any] = clean(step.for_each)
        checked_uses = list(islice(uses, self._checks_left // max(1, len(items))))
        self._checks_left -= len(checked_uses) * len(items)
        non_text_paths = {path for path, wanted in uses if not wanted.kinds <= {"string", "null"}}
        for path in dict.fromkeys(path for path, _ in checked_uses if path not in non_text_paths):
            embedded = all(inside for (other, _), inside in uses.items() if other.segments == path.segments)
            restored = list(self._restore_text(items, (Wildcard.ALL, *path.segments), place, embedded))
            if restored and path.segments in _computed_with(step):
                message = (
                    f"This is taken as text, because ${{{path}}} is passed as text. A condition or an "
                    "expression reads it too, and will also get text. Put it in quotes, or pass str() of it."
                )
                self._diagnostics.warn("AMBIGUOUS_NUMBER", restored[0], message)
        # A step with `when` is not checked, because the condition may skip exactly the invalid items.
        conditional = any(one.when for one in walk([step]))
        for index, item in enumerate([] if conditional or not checked_uses else items):
            if is_literal(item):
                environment = Environment(
                    variables=dict.fromkeys(step.variables, resolve(item, Environment()))
                )
                for path, wanted in checked_uses:
                    self._check_use(
                        environment, path, None if uses[path, wanted] else wanted, (*place, index)
                    )
        return items

    def _restore_text(
        self, container: Any, segments: tuple[Segment, ...], place: Place, embedded: bool
    ) -> Iterator[Place]:
        """Yields the place of each scalar that it turns into text."""
        keys: Any = container if isinstance(container, dict) else range(len(container))
        chosen: Any = keys if segments[0] is Wildcard.ALL else segments[:1]
        for key in (key for key in chosen if key in keys):
            value = container[key]
            if segments[1:] and isinstance(value, dict | list):
                yield from self._restore_text(value, segments[1:], (*place, key), embedded)
            elif not segments[1:]:
                text = self._diagnostics.source.original_text((*place, key), value)
                if text and not (embedded and text == as_text(value)):
                    container[key] = text
                    yield (*place, key)

    def _check_use(self, environment: Environment, path: Path, wanted: Type | None, place: Place) -> None:
        try:
            value = follow(Reference((path,)), environment)
        except BadReference as error:
            self._diagnostics.problem("UNKNOWN_FIELD", place, error.message)
            return
        if wanted and (reason := self._overlap.mismatch(types.of_value(value), wanted)):
            self._diagnostics.problem("WRONG_TYPE", place, f"For this item, ${{{path}}} {reason}.")


def _computed_with(step: Step) -> set[tuple[Segment, ...]]:
    """The parts of the item that a condition or an expression reads."""
    found = [one for one in references_in(step.result) if one.expression]
    for inner in walk([step]):
        found += [one for one in inner.references() if one.expression]
        found += [one for text in (*inner.when, *inner.assert_) for one in parse_condition(text).references]
    return {path.segments for one in found for path in one.paths if path.root in step.variables}
