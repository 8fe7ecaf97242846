"""Checks a `for_each` list that is written in the plan, by validating each item where it is used."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from sagaplan.plan.check import types
from sagaplan.plan.check.overlap import TypeOverlap
from sagaplan.plan.check.references import is_literal
from sagaplan.plan.check.types import Type
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.expr.references import BadReference, Path, Reference, Segment, Wildcard, follow, resolve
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

        An unquoted scalar is restored to its original text if it is only ever used as text.
        """
        items: list[Any] = clean(step.for_each)
        checked_uses = list(islice(uses, self._checks_left // max(1, len(items))))
        self._checks_left -= len(checked_uses) * len(items)
        non_text_paths = {path for path, wanted in uses if not wanted.kinds <= {"string", "null"}}
        for path in dict.fromkeys(path for path, _ in checked_uses if path not in non_text_paths):
            self._restore_text(items, (Wildcard.ALL, *path.segments), place)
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

    def _restore_text(self, container: Any, segments: tuple[Segment, ...], place: Place) -> None:
        keys: Any = container if isinstance(container, dict) else range(len(container))
        chosen: Any = keys if segments[0] is Wildcard.ALL else segments[:1]
        for key in chosen:
            if key not in keys:
                continue
            if len(segments) == 1:
                container[key] = (
                    self._diagnostics.source.original_text((*place, key), container[key]) or container[key]
                )
            elif isinstance(container[key], dict | list):
                self._restore_text(container[key], segments[1:], (*place, key))

    def _check_use(self, environment: Environment, path: Path, wanted: Type | None, place: Place) -> None:
        try:
            value = follow(Reference((path,)), environment)
        except BadReference as error:
            self._diagnostics.problem("UNKNOWN_FIELD", place, error.message)
            return
        if wanted and (reason := self._overlap.mismatch(types.of_value(value), wanted)):
            self._diagnostics.problem("WRONG_TYPE", place, f"For this item, ${{{path}}} {reason}.")
