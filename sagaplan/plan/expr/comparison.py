"""Compares two values, and compares by value the texts that a schema declares as decimals or times.

`declare` marks those texts in a JSON value, and `compare` takes marked values. Neither knows of conditions.
"""

import operator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, TypedDict

from sagaplan.plan.expr.formats import Moment, read_decimal, read_moment, read_not_finite
from sagaplan.plan.expr.references import describe

DECIMAL = "decimal"
TIME = "time"
ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}

_EXTREME_OFFSETS = (-12 * 3600, 14 * 3600)


class Shape(TypedDict, total=False):
    """Where a value has decimals and times. It is stored with an accepted plan."""

    reads: list[str]
    """What the value itself may be: `DECIMAL`, `TIME` or both."""
    items: "Shape"
    fields: dict[str, "Shape"]
    rest: "Shape"
    """The shape of every field that is not in `fields`."""


class Undecidable(Exception):
    """The comparison has no answer. The message is the reason, or empty if the operator does not apply."""


@dataclass(frozen=True)
class Declared:
    """Text, or a number, that a schema declares as a decimal or a time."""

    raw: str | float
    reads: list[str]

    @cached_property
    def value(self) -> Decimal | Moment | None:
        return _read(self.raw, self.reads)


def declare(value: Any, shape: Shape | None) -> Any:
    """Return the value with a `Declared` in each place that the shape names."""
    if not shape:
        return value
    if isinstance(value, list):
        return [declare(inner, shape.get("items")) for inner in value]
    if isinstance(value, dict):
        fields = shape.get("fields", {})
        return {name: declare(inner, fields.get(name, shape.get("rest"))) for name, inner in value.items()}
    reads = shape.get("reads", [])
    is_declared = bool(reads) if isinstance(value, str) else is_number(value) and DECIMAL in reads
    return Declared(value, reads) if is_declared else value


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def compare(left: Any, op: str, right: Any) -> bool:
    """Apply `==`, `!=`, `in` or one of `ORDERINGS`, or raise Undecidable."""
    if op in ("==", "!="):
        return equal(left, right) == (op == "==")
    if op == "in":
        return _contains(right, left)
    if isinstance(left, Declared) or isinstance(right, Declared):
        if keys := _keys_by_value(left, right):
            return bool(ORDERINGS[op](*keys))
    elif is_number(left) and is_number(right):
        return bool(ORDERINGS[op](left, right))
    elif isinstance(left, str) and isinstance(right, str):
        return _order_texts(left, op, right)
    raise Undecidable


def equal(left: Any, right: Any) -> bool:
    """Compare as JSON does, but declared values by value. Unlike in Python, true does not equal 1."""
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(equal, left, right))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(equal(left[key], right[key]) for key in left)
    if isinstance(left, Declared) or isinstance(right, Declared):
        keys = _keys_by_value(left, right)
        left, right = keys or (_raw(left), _raw(right))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def _contains(container: Any, member: Any) -> bool:
    if isinstance(container, list):
        return any(equal(member, inner) for inner in container)
    if isinstance(container, dict) and isinstance(member, Declared):
        return any(equal(member, key) for key in container)
    if isinstance(_raw(member), str) and isinstance(_raw(container), str | dict):
        return _raw(member) in _raw(container)
    raise Undecidable


def _raw(value: Any) -> Any:
    return value.raw if isinstance(value, Declared) else value


def _read(raw: Any, reads: list[str]) -> Decimal | Moment | None:
    if is_number(raw):
        # The shortest spelling of a float is the one that was written: 0.1, not 0.1000000000000000055.
        return Decimal(raw if isinstance(raw, int) else repr(raw))
    if not isinstance(raw, str):
        return None
    if DECIMAL in reads:
        for reader in (read_decimal, read_not_finite):
            if (number := reader(raw)) is not None:
                return number
    return read_moment(raw) if TIME in reads else None


def _keys_by_value(left: Any, right: Any) -> tuple[Any, Any] | None:
    """Return keys that compare as the values do, or None if the two are not of one kind.

    A side that is not declared is read as the other side is.
    """
    one, other = (
        side.value if isinstance(side, Declared) else _read(side, opposite.reads)
        for side, opposite in ((left, right), (right, left))
    )
    if isinstance(one, Decimal) and isinstance(other, Decimal):
        # Undeclared "NaN" stays text, so that a plan can test for it.
        sides = ((left, one), (right, other))
        if any(isinstance(side, str) and value.is_nan() for side, value in sides):
            return None
        if one.is_nan() or other.is_nan():
            raise Undecidable('NaN is not a number. Rule it out first, with != "NaN"')
        return one, other
    if isinstance(one, Moment) and isinstance(other, Moment) and (one.day is None) == (other.day is None):
        if _only_one_has_a_zone(one, other):
            raise Undecidable(
                f"only one of {describe(_raw(left))} and {describe(_raw(right))} has a time zone. "
                "Give both an offset, such as Z for UTC"
            )
        return _positions(one, other)
    return None


def _only_one_has_a_zone(one: Moment, other: Moment) -> bool:
    return None not in (one.second, other.second) and (one.offset is None) != (other.offset is None)


def _positions(one: Moment, other: Moment, assumed_offset: int | None = None) -> tuple[Any, Any]:
    # A date stands for the start of its day, in the time zone of the other side.
    offset = (one.offset or other.offset or 0) if assumed_offset is None else assumed_offset
    return one.position(offset), other.position(offset)


def _order_texts(left: str, op: str, right: str) -> bool:
    """Order two undeclared texts, unless reading them as numbers or times would give another answer."""
    as_text = bool(ORDERINGS[op](left, right))
    for noun, keys in _other_readings(left, right):
        if ORDERINGS[op](*keys) != as_text:
            raise Undecidable(
                f"{describe(left)} and {describe(right)} order differently as text and as {noun}, and no "
                "schema says which they are. Declare one of them with the format decimal or date-time"
            )
    return as_text


def _other_readings(left: str, right: str) -> list[tuple[str, tuple[Any, Any]]]:
    if None not in (numbers := (read_decimal(left), read_decimal(right))):
        return [("numbers", numbers)]
    one, other = read_moment(left), read_moment(right)
    if one is None or other is None or (one.day is None) != (other.day is None):
        return []
    offsets = _EXTREME_OFFSETS if _only_one_has_a_zone(one, other) else [None]
    return [("times", _positions(one, other, offset)) for offset in offsets]
