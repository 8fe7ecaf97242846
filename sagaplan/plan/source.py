"""Where a plan came from: the line of each part, and the original text of its unquoted YAML scalars."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sagaplan.plan.expr.references import NAME

Place = tuple[str | int, ...]
"""The keys and indexes that lead from the top of a plan to one of its parts."""


class Lines(NamedTuple):
    """The line on which a value starts, and the lines of the values inside it."""

    line: int
    inner: dict[str | int, "Lines"]


class PlainScalar(NamedTuple):
    """An unquoted YAML number or boolean, with its original text.

    Whether `1.10` is a number or text depends on the type that is expected where it is used.
    """

    value: Any
    text: str


class Copy(NamedTuple):
    """A key of a step that was copied in from a playbook: the file, its source, and the key there."""

    file: str
    source: "Source"
    key: str


@dataclass(frozen=True)
class Source:
    # The fields are left out of comparisons, so that a loaded plan equals the same plan built in Python.
    lines: Lines | None = field(default=None, compare=False)
    plain_scalars: dict[Place, PlainScalar] = field(default_factory=dict, compare=False)
    copies: dict[Place, Copy] = field(default_factory=dict, compare=False)

    def origin(self, place: Place) -> tuple[Copy, Place] | None:
        """Return the playbook that this place was copied from, if any, and the place there."""
        for length in range(len(place) if self.copies else 0, 0, -1):
            if copy := self.copies.get(place[:length]):
                return copy, (copy.key, *place[length:])
        return None

    def line(self, place: Place) -> int | None:
        """Return the line of the place, or else of the nearest part that contains it."""
        if (lines := self.lines) is None:
            return None
        for key in place:
            if key not in lines.inner:
                break
            lines = lines.inner[key]
        return lines.line

    def has(self, place: Place) -> bool:
        """Return whether the plan came from text in which this place is written out."""
        if origin := self.origin(place):
            return origin[0].source.has(origin[1])
        lines = self.lines
        for key in place:
            lines = lines and lines.inner.get(key)
        return lines is not None

    def original_text(self, place: Place, value: Any) -> str | None:
        """Return the text that the value was written as, if it was an unquoted scalar at this place."""
        if origin := self.origin(place):
            return origin[0].source.original_text(origin[1], value)
        scalar = self.plain_scalars.get(place)
        # A copy of a plan keeps its source, but may have a different value at this place.
        return scalar.text if scalar and type(scalar.value) is type(value) and scalar.value == value else None


def format_place(place: Place) -> str:
    return "".join(map(_format_key, place)).removeprefix(".")


def _format_key(key: str | int) -> str:
    if isinstance(key, int):
        return f"[{key}]"
    return f".{key[:100]}" if NAME.fullmatch(key) else f"[{json.dumps(key[:100], ensure_ascii=False)}]"
