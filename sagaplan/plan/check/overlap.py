"""Whether a value of one type can stand where another is wanted."""

from sagaplan.plan.check.types import NUMBERS, Option, Type, kind_of, listed
from sagaplan.plan.expr.references import as_text

_DEEPEST = 8


class Overlap:
    """Remembers its answers, which also ends the walk through recursive types."""

    def __init__(self) -> None:
        self._known: dict[tuple[Type, Type], str | None] = {}

    def clash(self, given: Type, wanted: Type, depth: int = 0) -> str | None:
        """Say why no value of the given type will do, or None when some value may."""
        if depth == _DEEPEST or not given.options:
            return None
        if (given, wanted) not in self._known:
            self._known[given, wanted] = None
            self._known[given, wanted] = self._clash(given, wanted, depth + 1)
        return self._known[given, wanted]

    def _clash(self, given: Type, wanted: Type, depth: int) -> str | None:
        reason = f"is {given.describe()}, where {wanted.describe()} is wanted"
        for one in given.options:
            for other in wanted.options:
                for kind in sorted(one.kinds):
                    if not _admits(other, kind):
                        continue
                    if (inner := self._inside(kind, one, other, depth)) is None:
                        return None
                    reason = inner
        return reason

    def _inside(self, kind: str, given: Option, wanted: Option, depth: int) -> str | None:
        if kind == "array":
            one, other = given.element(None), wanted.element(None)
            reason = one and other and self.clash(one, other, depth)
            return f"is a list of which each element {reason}" if reason else None
        if kind == "object":
            return self._fields(given, wanted, depth)
        if given.values is None:
            return None
        for value in given.values:
            if not wanted.errors(value) or (kind_of(value) in NUMBERS and not wanted.errors(as_text(value))):
                return None
        allowed = f" (allowed: {listed(wanted.values)})" if wanted.values else ""
        return f"can only be {listed(given.values)}, which does not fit here{allowed}"

    def _fields(self, given: Option, wanted: Option, depth: int) -> str | None:
        for name in wanted.required:
            if given.field(name) is None:
                return f"is an object without the field {name!r}, which is required here"
        for name in given.names:
            one, other = given.field(name), wanted.field(name)
            if other is None and wanted.sealed and name in given.required:
                return f"is an object with the field {name!r}, which is not allowed here"
            if one and other and (reason := self.clash(one, other, depth)):
                return f"is an object whose field {name!r} {reason}"
        if not given.names and (reason := self.clash(given.members, wanted.members, depth)):
            return f"is an object of which each field {reason}" if not wanted.names else None
        return None


def _admits(wanted: Option, kind: str) -> bool:
    # A number is written out where only text fits, and one that is not declared whole may still be.
    return kind in wanted.kinds or (kind in NUMBERS and bool(wanted.kinds & {"string", *NUMBERS}))
