"""Decimal arithmetic, and `+` for texts and lists.

Whole numbers stay `int`, and other results are `Decimal`. A sum, a difference or a product of declared
decimals and whole numbers is exact, so it stays `Declared` and is never rounded to a float.
"""

import decimal
import operator
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from sagaplan.plan import limits
from sagaplan.plan.expr.errors import Inapplicable
from sagaplan.plan.expr.formats import read_decimal
from sagaplan.plan.expr.values import DECIMAL, TIME, Declared, describe, is_number, raw, to_decimal
from sagaplan.plan.expr.work import LIST, Work
from sagaplan.plan.jsondata import OverLimit

CONTEXT = decimal.Context(
    prec=limits.DIGITS,
    Emax=300,
    Emin=-300,
    rounding=decimal.ROUND_HALF_UP,
    traps=[decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow],
)
_LARGEST = 10**limits.DIGITS
_EXACT = [DECIMAL]


def out_of_range() -> OverLimit:
    return OverLimit(f"A number is over the limit of {limits.DIGITS} digits. Use smaller numbers.")


def _divide_down(left: Decimal, right: Decimal) -> tuple[Decimal, Decimal]:
    # Decimal's own divmod rounds towards zero.
    quotient, remainder = CONTEXT.divmod(left, right)
    if remainder and (remainder < 0) != (right < 0):
        return CONTEXT.subtract(quotient, 1), CONTEXT.add(remainder, right)
    return quotient, remainder


_WHOLE = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}
_DECIMAL: dict[str, Callable[[Decimal, Decimal], Decimal]] = {
    "+": CONTEXT.add,
    "-": CONTEXT.subtract,
    "*": CONTEXT.multiply,
    "/": CONTEXT.divide,
    "//": lambda left, right: _divide_down(left, right)[0],
    "%": lambda left, right: _divide_down(left, right)[1],
}


def exact(number: Decimal) -> Declared:
    return Declared(number, _EXACT)


def bounded(number: int) -> int:
    if not -_LARGEST < number < _LARGEST:
        raise out_of_range()
    return number


def number_of(value: Any, work: Work) -> Decimal:
    """Return a number or a declared decimal as a Decimal that is within the limits."""
    work.read(raw(value))
    number = value.value if isinstance(value, Declared) else to_decimal(value) if is_number(value) else None
    if not isinstance(number, Decimal) or not number.is_finite():
        hint = ""
        if isinstance(value, str):
            hint = ". To read text as a number, use number(...)"
        elif isinstance(value, Declared) and TIME in value.reads:
            hint = ". For times, use add_time, days_between or seconds_between"
        elif isinstance(value, bool):
            hint = ". To count, write 1 if condition else 0"
        raise Inapplicable(f"{describe(value)} is not a number{hint}")
    return CONTEXT.plus(number)


def whole_number(value: Any, work: Work) -> int:
    if type(value) is int:
        return bounded(value)
    if (number := number_of(value, work)) != number.to_integral_value():
        raise Inapplicable(f"{describe(value)} is not a whole number")
    return bounded(int(number))


def calculate(left: Any, op: str, right: Any, work: Work) -> Any:
    """Apply a binary operator. A Decimal that is out of range raises ArithmeticError."""
    if type(left) is int and type(right) is int and op != "/" and right:
        work.spend(2)
        return bounded(_WHOLE[op](bounded(left), bounded(right)))
    if op == "+" and isinstance(left, list) and isinstance(right, list):
        work.spend(LIST + len(left) + len(right))
        return left + right
    if isinstance(raw(left), str) and isinstance(raw(right), str):
        work.make_text(len(raw(left)) + len(raw(right)))
        if as_decimals := _as_decimals(left, right):
            left, right = as_decimals
        elif op == "+" and not (isinstance(left, Declared) and isinstance(right, Declared)):
            return raw(left) + raw(right)
    work.spend(10)
    one, other = number_of(left, work), number_of(right, work)
    if not other and op in ("/", "//", "%"):
        raise Inapplicable("it divides by zero")
    result = _DECIMAL[op](one, other)
    if type(left) is int and type(right) is int and op != "/":
        return bounded(int(result))
    is_declared = isinstance(left, Declared) or isinstance(right, Declared)
    return exact(result) if is_declared and _keeps_exact(left, op) and _keeps_exact(right, op) else result


def _keeps_exact(operand: Any, op: str) -> bool:
    """Any other number may be the rounded result of a division, unless it is short and is only added."""
    if isinstance(operand, Declared | int):
        return op in ("+", "-", "*")
    return op in ("+", "-") and len(str(operand)) < 16


def _as_decimals(left: Any, right: Any) -> tuple[Any, Any] | None:
    """Read text that is not declared as a decimal, if the other side is one."""
    if not any(isinstance(side, Declared) and DECIMAL in side.reads for side in (left, right)):
        return None
    if any(isinstance(side, str) and read_decimal(side) is None for side in (left, right)):
        return None
    return Declared(raw(left), _EXACT), Declared(raw(right), _EXACT)


def transform(value: Any, change: Callable[[Decimal], Decimal], work: Work) -> Any:
    """Apply a function of one number, and return the same kind of number as was given."""
    work.spend(8)
    result = change(number_of(value, work))
    if type(value) is int:
        return bounded(int(result))
    return exact(result) if isinstance(value, Declared) else result
