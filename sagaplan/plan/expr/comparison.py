"""Compares two values. Those that `values.declare` has marked as decimals or times are compared by value.

A declared value is not equal to one that cannot be read as its kind, and ordering the two is undecidable.
So is comparing a decimal NaN with a number, which a plan can rule out first with `!= "NaN"`.
"""

import operator
from decimal import Decimal
from typing import Any

from sagaplan.plan.expr.errors import Undecidable
from sagaplan.plan.expr.formats import Moment, read_decimal, read_duration, read_moment
from sagaplan.plan.expr.values import Declared, describe, is_number, raw, read_as

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
NOT_A_NUMBER = 'NaN is not a number. Rule it out first, with != "NaN"'

_BY_VALUE = (Declared, Decimal)
_EXTREME_OFFSETS = (-12 * 3600, 14 * 3600)


def compare(left: Any, op: str, right: Any) -> bool:
    """Apply `==`, `!=`, `in` or one of `ORDERINGS`, or raise Undecidable."""
    if op in ("==", "!="):
        return equal(left, right) == (op == "==")
    if op == "in":
        return _contains(right, left)
    if isinstance(left, _BY_VALUE) or isinstance(right, _BY_VALUE):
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
    if isinstance(left, _BY_VALUE) or isinstance(right, _BY_VALUE):
        keys = _keys_by_value(left, right)
        left, right = keys or (raw(left), raw(right))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def _contains(container: Any, member: Any) -> bool:
    if isinstance(container, list):
        return any(equal(member, inner) for inner in container)
    if isinstance(container, dict) and isinstance(member, Declared):
        return any(equal(member, key) for key in container)
    if isinstance(raw(member), str) and isinstance(raw(container), str | dict):
        return raw(member) in raw(container)
    raise Undecidable


def _reads(value: Any) -> list[str]:
    return value.reads if isinstance(value, Declared) else []


def _keys_by_value(left: Any, right: Any) -> tuple[Any, Any] | None:
    """Return keys that compare as the values do, or None if the two are not of one kind.

    A side that is not declared is read as the other side is.
    """
    one = left.value if isinstance(left, Declared) else read_as(left, _reads(right))
    other = right.value if isinstance(right, Declared) else read_as(right, _reads(left))
    if isinstance(one, Decimal) and isinstance(other, Decimal):
        # Undeclared "NaN" stays text, so that a plan can test for it.
        sides = ((left, one), (right, other))
        if any(isinstance(side, str) and value.is_nan() for side, value in sides):
            return None
        if one.is_nan() or other.is_nan():
            raise Undecidable(NOT_A_NUMBER)
        return one, other
    if isinstance(one, Moment) and isinstance(other, Moment) and (one.day is None) == (other.day is None):
        return positions(one, other, left, right)
    return None


def positions(one: Moment, other: Moment, left: Any, right: Any) -> tuple[Any, Any]:
    """Return keys that order two moments. `left` and `right` are the values that they were read from."""
    if _only_one_has_a_zone(one, other):
        raise Undecidable(
            f"only one of {describe(left)} and {describe(right)} has a time zone. "
            "Give both an offset, such as Z for UTC"
        )
    return _positions(one, other)


def _only_one_has_a_zone(one: Moment, other: Moment) -> bool:
    return None not in (one.second, other.second) and (one.offset is None) != (other.offset is None)


def _positions(one: Moment, other: Moment, assumed_offset: int | None = None) -> tuple[Any, Any]:
    # A date stands for the start of its day, in the time zone of the other side.
    offset = (one.offset or other.offset or 0) if assumed_offset is None else assumed_offset
    return one.position(offset), other.position(offset)


def _order_texts(left: str, op: str, right: str) -> bool:
    """Order two undeclared texts, unless reading them as what they spell would give another answer."""
    as_text = bool(ORDERINGS[op](left, right))
    one, other = read_duration(left), read_duration(right)
    if one is not None and other is not None and ORDERINGS[op](one, other) != as_text:
        raise Undecidable(
            f"{describe(left)} and {describe(right)} are durations, which order differently as text. "
            "Have the tool give a number of seconds"
        )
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
