"""The values that an expression works with: JSON data, computed decimals and declared values.

`declare` marks the texts that a schema declares as decimals or times, and the mark then travels with the
value through variables, lists and functions. `work.to_json` takes the marks off again.
"""

import json
from decimal import Decimal
from typing import Any, TypedDict

from sagaplan.plan.expr.formats import Moment, read_decimal, read_moment, read_not_finite

DECIMAL = "decimal"
TIME = "time"


class Shape(TypedDict, total=False):
    """Where a value has decimals and times. It is stored with an accepted plan."""

    reads: list[str]
    """What the value itself may be: `DECIMAL`, `TIME` or both."""
    items: "Shape"
    fields: dict[str, "Shape"]
    rest: "Shape"
    """The shape of every field that is not in `fields`."""


Hints = dict[str, Shape]
"""The shapes of what one step compares or computes with, by path."""


class Declared:
    """Text or a number that a schema declares as a decimal or a time, or an exact result of such decimals."""

    __slots__ = ("_value", "raw", "reads")
    _value: Decimal | Moment | None

    def __init__(self, raw: str | float | Decimal, reads: list[str]) -> None:
        self.raw, self.reads = raw, reads

    @property
    def value(self) -> Decimal | Moment | None:
        if not hasattr(self, "_value"):
            self._value = read_as(self.raw, self.reads)
        return self._value

    def __bool__(self) -> bool:
        return bool(self.raw) and not (DECIMAL in self.reads and self.value == 0)


def declare(value: Any, shape: Shape | None) -> Any:
    """Return the value with a `Declared` in each place that the shape names."""
    if not shape:
        return value
    if isinstance(value, list):
        items = shape.get("items")
        return [declare(inner, items) for inner in value]
    if isinstance(value, dict):
        fields, rest = shape.get("fields", {}), shape.get("rest")
        return {
            name: declare(inner, within) if (within := fields.get(name, rest)) else inner
            for name, inner in value.items()
        }
    reads = shape.get("reads", [])
    is_declared = bool(reads) if isinstance(value, str) else is_number(value) and DECIMAL in reads
    return Declared(value, reads) if is_declared else value


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float, Decimal)) and not isinstance(value, bool)


def raw(value: Any) -> Any:
    return value.raw if isinstance(value, Declared) else value


def to_decimal(number: float | Decimal) -> Decimal:
    # The shortest spelling of a float is the one that was written: 0.1, not 0.1000000000000000055.
    return Decimal(repr(number) if isinstance(number, float) else number)


def read_as(value: Any, reads: list[str]) -> Decimal | Moment | None:
    """Read a number as a decimal, and text as the first of `reads` that it can be."""
    if not isinstance(value, str):
        return to_decimal(value) if is_number(value) else None
    if DECIMAL in reads:
        for reader in (read_decimal, read_not_finite):
            if (number := reader(value)) is not None:
                return number
    return read_moment(value) if TIME in reads else None


def describe(value: Any) -> str:
    """Describe a value briefly, for an error message."""
    if isinstance(value := raw(value), dict):
        return f"an object with the fields {', '.join(list(value)[:12]):.300}" if value else "an empty object"
    if isinstance(value, list):
        return f"a list of {len(value)}"
    return f"{str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False):.80}"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
