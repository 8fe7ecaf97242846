"""Parses and evaluates conditions. A condition is either a reference or a comparison, `A op B`."""

import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sagaplan.errors import SagaplanError
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.expr.references import (
    Constant,
    ExpressionSyntaxError,
    Reference,
    describe,
    follow,
    read_constant,
    read_reference,
    skip_space,
)

Operand = Reference | Constant

_OPERATOR = re.compile(r"==|!=|<=|>=|<|>|in\b")
_ORDERING_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class BadCondition(SagaplanError):
    code = "BAD_CONDITION"


@dataclass(frozen=True)
class Condition:
    left: Operand
    op: str | None = None
    right: Operand | None = None

    @property
    def references(self) -> list[Reference]:
        return [side for side in (self.left, self.right) if isinstance(side, Reference)]


def parse_condition(text: str) -> Condition:
    left, position = _read_operand(text, 0)
    if position == len(text):
        if isinstance(left, Constant) and not isinstance(left.value, bool):
            raise ExpressionSyntaxError(text, 0, "a reference or a comparison")
        return Condition(left)
    if not (op := _OPERATOR.match(text, position)):
        raise ExpressionSyntaxError(text, position, "one of == != < <= > >= in")
    right, position = _read_operand(text, op.end())
    if position != len(text):
        raise ExpressionSyntaxError(text, position, "the end (to ask for several conditions, give a list)")
    return Condition(left, op.group(), right)


def _read_operand(text: str, position: int) -> tuple[Operand, int]:
    position = skip_space(text, position)
    operand, position = (
        read_reference(text, position) if text.startswith("${", position) else read_constant(text, position)
    )
    return operand, skip_space(text, position)


def first_false(conditions: Iterable[str], environment: Environment) -> str | None:
    """Describe the first false condition and the values that it compared, or return None if all are true.

    The conditions after the false one are not evaluated.
    """
    for text in conditions:
        condition = parse_condition(text)
        left = _evaluate(condition.left, environment)
        if condition.op is None or condition.right is None:
            if not left:
                return f"{text} is {describe(left)}"
            continue
        right = _evaluate(condition.right, environment)
        if not _compare(left, condition.op, right, text):
            return f"{text} is false ({describe(left)} {condition.op} {describe(right)})"
    return None


def _evaluate(operand: Operand, environment: Environment) -> Any:
    return operand.value if isinstance(operand, Constant) else follow(operand, environment)


def _compare(left: Any, op: str, right: Any, text: str) -> bool:
    if op in ("==", "!="):
        return json_equal(left, right) == (op == "==")
    if op == "in":
        if isinstance(right, list):
            return any(json_equal(left, member) for member in right)
        if isinstance(left, str) and isinstance(right, str | dict):
            return left in right
    elif (_is_number(left) and _is_number(right)) or (isinstance(left, str) and isinstance(right, str)):
        return bool(_ORDERING_OPERATORS[op](left, right))
    raise BadCondition(
        f"{text} cannot be decided: {op} does not apply to {describe(left)} and {describe(right)}."
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def json_equal(left: Any, right: Any) -> bool:
    """Compare two values as JSON does. Unlike in Python, true does not equal 1."""
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(json_equal, left, right))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(json_equal(left[key], right[key]) for key in left)
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)
