"""Counts the work of expressions.

A unit is roughly one step of the interpreter, or 16 bytes of memory. Work is charged before it is done, and
depends only on the values, so that a replay counts the same.
"""

from decimal import Decimal
from typing import Any

from sagaplan.plan import limits
from sagaplan.plan.expr.values import Declared, Shape, to_decimal
from sagaplan.plan.jsondata import OverLimit
from sagaplan.plan.sealed import has_sealed, misused

LIST = 5
OBJECT = 12
"""The costs of making an empty list and an empty object."""
READING = 16
"""The cost of reading text as a decimal or a time."""

_DEEPEST = limits.RESULT_NESTING + 10


class Work:
    """An allowance, which the expressions of one evaluation share."""

    def __init__(self, allowance: int = limits.WORK) -> None:
        self.allowance = self.left = allowance

    def spend(self, units: int) -> None:
        self.left -= units
        if self.left < 0:
            raise OverLimit(
                f"The work is over the limit of {self.allowance:,} units. Filter the data first, look values "
                "up in an object instead of searching a list for each, or have a tool do the work."
            )

    def make_text(self, length: int) -> None:
        self.spend(4 + length // 4)

    def read(self, value: Any, depth: int = 0) -> None:
        """Charge for going through a whole value. A part that appears twice is charged twice.

        Whatever computes with all of a list or an object comes here, so a secret inside one is refused here.
        """
        if isinstance(value, str):
            self.spend(1 + len(value) // 16)
            if has_sealed(value):
                raise misused("an expression")
        elif isinstance(value, Declared):
            self.spend(READING)
            self.read(value.raw)
        elif isinstance(value, (list, dict)):
            _check_depth(depth)
            self.spend(2)
            for inner in value:
                self.read(inner, depth + 1)
            for inner in value.values() if isinstance(value, dict) else ():
                self.read(inner, depth + 1)
        elif isinstance(value, int):
            # Converting a long integer to decimal digits takes quadratic time.
            self.spend(1 + (value.bit_length() // 256) ** 2)
        else:
            self.spend(3)

    def compare(self, left: Any, right: Any, *, searches: bool = False) -> None:
        """Charge for comparing two values, or for comparing the left with each member of the right."""
        if is_empty(left) or is_empty(right):
            self.spend(4 + (len(right) if searches and isinstance(right, list | dict) else 0))
            return
        before = self.left
        self.read(left)
        if searches and isinstance(right, list | dict):
            self.spend((before - self.left + 2) * len(right))
        self.read(right)

    def mark(self, value: Any, shape: Shape | None) -> None:
        """Charge for `declare(value, shape)`."""
        if not shape:
            return
        if isinstance(value, list):
            self.spend(LIST + len(value))
            for inner in value:
                self.mark(inner, shape.get("items"))
        elif isinstance(value, dict):
            self.spend(OBJECT + 2 * len(value))
            fields, rest = shape.get("fields", {}), shape.get("rest")
            for name in value if rest else fields.keys() & value.keys():
                self.mark(value[name], fields.get(name, rest))
        else:
            self.spend(4 + len(value) // 16 if isinstance(value, str) else 4)


def is_empty(value: Any) -> bool:
    """Comparing a value with null, `[]` or `{}` reads nothing that is inside it."""
    return value is None or (isinstance(value, list | dict) and not value)


def _check_depth(depth: int) -> None:
    if depth > _DEEPEST:
        raise OverLimit(f"The value nests deeper than the limit of {limits.RESULT_NESTING}. Flatten it.")


def to_json(value: Any, work: Work) -> Any:
    """Copy a computed value as JSON data. It stops at the limit on size, however its parts are shared."""
    room = limits.RESULT_BYTES

    def copy(value: Any, depth: int) -> Any:
        nonlocal room
        if isinstance(value, Declared):
            value = _exact(value.raw) if isinstance(value.raw, Decimal) else value.raw
        if isinstance(value, str):
            room -= len(value)
        elif isinstance(value, list):
            _check_depth(depth)
            work.spend(LIST + 2 * len(value))
            return [copy(inner, depth + 1) for inner in value]
        elif isinstance(value, dict):
            _check_depth(depth)
            work.spend(OBJECT + 2 * len(value))
            room -= sum(map(len, value))
            value = {name: copy(inner, depth + 1) for name, inner in value.items()}
        elif isinstance(value, Decimal):
            work.spend(4)
            value = _nearest(value)
        elif isinstance(value, int) and value.bit_length() > 64:
            work.read(value)
            room -= value.bit_length() // 4
        if room < 0:
            raise OverLimit(f"The value is over the limit of {limits.RESULT_BYTES:,} bytes. Make it smaller.")
        return value

    copied = copy(value, 0)
    work.spend((limits.RESULT_BYTES - room) // 16)
    return copied


def _nearest(number: Decimal) -> int | float:
    is_whole = number == number.to_integral_value() and number.adjusted() < limits.DIGITS
    return int(number) if is_whole else float(number)


def _exact(number: Decimal) -> int | float | str:
    """Return a number if one can hold every digit, and otherwise the digits as text."""
    nearest = _nearest(number)
    return nearest if to_decimal(nearest) == number else f"{number:f}"
