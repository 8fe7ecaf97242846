"""Where a plan came from: the line of each part, and how its unquoted YAML scalars were typed."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sagaplan.plan.expr.references import NAME

Place = tuple[str | int, ...]


class Lines(NamedTuple):
    line: int
    inner: dict[str | int, "Lines"]


class Plain(NamedTuple):
    """An unquoted YAML number or boolean. Only the place that takes it can tell whether `1.10` is text."""

    value: Any
    text: str


@dataclass(frozen=True)
class Source:
    # Left out of comparisons, so that a loaded plan equals the same plan built in Python.
    lines: Lines | None = field(default=None, compare=False)
    plain: dict[Place, Plain] = field(default_factory=dict, compare=False)

    def line(self, place: Place) -> int | None:
        """The line of the place, or of the nearest part around it."""
        if (lines := self.lines) is None:
            return None
        for key in place:
            if key not in lines.inner:
                break
            lines = lines.inner[key]
        return lines.line

    def spelling(self, place: Place, value: Any) -> str | None:
        plain = self.plain.get(place)
        # A copy of a plan keeps its source, but may hold another value here.
        return plain.text if plain and type(plain.value) is type(value) and plain.value == value else None


def format_place(place: Place) -> str:
    return "".join(map(_spell, place)).removeprefix(".")


def _spell(key: str | int) -> str:
    if isinstance(key, int):
        return f"[{key}]"
    return f".{key[:100]}" if NAME.fullmatch(key) else f"[{json.dumps(key[:100], ensure_ascii=False)}]"
