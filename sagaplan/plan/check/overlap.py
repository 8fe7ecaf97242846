"""Decides whether a value of one type can be used where another type is expected."""

from sagaplan.plan.check.types import NUMBERS, Option, Type, format_values, kind_of
from sagaplan.plan.expr.references import as_text

_MAX_DEPTH = 8
_MAX_COMPARISONS = 100_000
"""After this many, any two types may fit. The value is still validated when it is known."""


class TypeOverlap:
    """Compares types. The answers are cached, which also ends the traversal of recursive types."""

    def __init__(self) -> None:
        self._cache: dict[tuple[Type, Type], str | None] = {}
        self._comparisons = 0

    def mismatch(self, given: Type, wanted: Type, depth: int = 0) -> str | None:
        """Return why no value of the given type is valid as the wanted type, or None if some value may be."""
        if depth == _MAX_DEPTH or not given.options or self._comparisons > _MAX_COMPARISONS:
            return None
        if (given, wanted) not in self._cache:
            self._cache[given, wanted] = None
            self._comparisons += len(given.options) * len(wanted.options)
            self._cache[given, wanted] = self._find_mismatch(given, wanted, depth + 1)
        return self._cache[given, wanted]

    def _find_mismatch(self, given: Type, wanted: Type, depth: int) -> str | None:
        reason = f"is {given.describe()}, where {wanted.describe()} is wanted"
        for given_option in given.options:
            for wanted_option in wanted.options:
                for kind in sorted(given_option.kinds):
                    if not _accepts_kind(wanted_option, kind):
                        continue
                    if (inner := self._content_mismatch(kind, given_option, wanted_option, depth)) is None:
                        return None
                    reason = inner
        return reason

    def _content_mismatch(self, kind: str, given: Option, wanted: Option, depth: int) -> str | None:
        if kind == "array":
            given_element, wanted_element = given.element(None), wanted.element(None)
            reason = given_element and wanted_element and self.mismatch(given_element, wanted_element, depth)
            return f"is a list of which each element {reason}" if reason else None
        if kind == "object":
            return self._field_mismatch(given, wanted, depth)
        if given.values is None:
            return None
        for value in given.values:
            if not wanted.errors(value) or (kind_of(value) in NUMBERS and not wanted.errors(as_text(value))):
                return None
        allowed = f" (allowed: {format_values(wanted.values)})" if wanted.values else ""
        return f"can only be {format_values(given.values)}, which does not fit here{allowed}"

    def _field_mismatch(self, given: Option, wanted: Option, depth: int) -> str | None:
        for name in wanted.required:
            if given.field(name) is None:
                return f"is an object without the field {name!r}, which is required here"
        for name in given.names:
            given_field, wanted_field = given.field(name), wanted.field(name)
            if wanted_field is None and wanted.forbids_extra and name in given.required:
                return f"is an object with the field {name!r}, which is not allowed here"
            if given_field and wanted_field and (reason := self.mismatch(given_field, wanted_field, depth)):
                return f"is an object whose field {name!r} {reason}"
        if not given.names and (reason := self.mismatch(given.members, wanted.members, depth)):
            return f"is an object of which each field {reason}" if not wanted.names else None
        return None


def _accepts_kind(wanted: Option, kind: str) -> bool:
    # A number is converted to text where only text is valid. A number that is not declared as an integer may
    # still be one.
    return kind in wanted.kinds or (kind in NUMBERS and bool(wanted.kinds & {"string", *NUMBERS}))
