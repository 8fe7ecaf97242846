"""Parses and evaluates conditions. A condition is either one `${...}` or a comparison, `A op B`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from sagaplan.plan.expr.comparison import ORDERINGS, compare, equal
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.expr.errors import BadCondition, ExpressionSyntaxError, Undecidable
from sagaplan.plan.expr.plain import read_constant, skip_space
from sagaplan.plan.expr.references import Constant, Reference, compute, follow, read_reference
from sagaplan.plan.expr.values import Hints, declare, describe
from sagaplan.plan.expr.work import Work, is_empty
from sagaplan.plan.sealed import has_sealed, is_sealed, misused

Operand = Reference | Constant

_OPERATOR = re.compile(r"==|!=|<=|>=|<|>|in\b")
_ONE_EXPRESSION = "For more than a comparison, put it all in one expression, such as ${a > 1 and b}."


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
        raise ExpressionSyntaxError(text, position, "one of == != < <= > >= in", _ONE_EXPRESSION)
    right, position = _read_operand(text, op.end())
    if position != len(text):
        raise ExpressionSyntaxError(text, position, "the end", _ONE_EXPRESSION)
    return Condition(left, op.group(), right)


def _read_operand(text: str, position: int) -> tuple[Operand, int]:
    position = skip_space(text, position)
    operand, position = (
        read_reference(text, position) if text.startswith("${", position) else read_constant(text, position)
    )
    return operand, skip_space(text, position)


def hint_key(reference: Reference) -> str:
    """Return the key of a plain reference in `Hints`. An expression has a key for each of its paths."""
    return " ?? ".join(map(str, reference.paths))


def first_false(
    conditions: Iterable[str], environment: Environment, hints: Hints | None = None
) -> str | None:
    """Describe the first false condition and the values that it compared, or return None if all are true.

    The conditions after the false one are not evaluated. `hints` replaces those of the environment. With none
    at all, which is not the same as `{}`, every text is compared as text, as the runs that release 0.1.0
    began must go on doing.
    """
    environment = replace(
        environment, hints=environment.hints if hints is None else hints, work=environment.work or Work()
    )
    for text in conditions:
        condition = parse_condition(text)
        left = _evaluate(condition.left, environment)
        if condition.op is None or condition.right is None:
            if is_sealed(left):
                raise misused(f"the condition {text[:200]}")
            if not left:
                return f"{text} is {describe(left)}"
            continue
        right = _evaluate(condition.right, environment)
        if _compares_secret(left, condition.op, right):
            raise misused(f"the condition {text[:200]}")
        try:
            holds = _holds(condition, left, condition.op, right, environment)
        except Undecidable as error:
            reason = str(error) or f"{condition.op} does not apply to {describe(left)} and {describe(right)}"
            raise BadCondition(f"{text} cannot be decided: {reason}.") from None
        if not holds:
            return f"{text} is false ({describe(left)} {condition.op} {describe(right)})"
    return None


def _evaluate(operand: Operand, environment: Environment) -> Any:
    if isinstance(operand, Constant):
        return operand.value
    if operand.expression:
        return compute(operand, environment, environment.work or Work())
    return follow(operand, environment)


def _compares_secret(left: Any, op: str, right: Any) -> bool:
    if is_empty(left) or is_empty(right):
        return False
    return has_sealed([left, list(right) if op == "in" and isinstance(right, dict) else right])


def _holds(condition: Condition, left: Any, op: str, right: Any, environment: Environment) -> bool:
    hints, computes = environment.hints, any(side.expression for side in condition.references)
    if hints is None and op in ORDERINGS and isinstance(left, str) and isinstance(right, str):
        return bool(ORDERINGS[op](left, right))
    left_shape, right_shape = (
        hints.get(hint_key(side)) if hints and isinstance(side, Reference) and not side.expression else None
        for side in (condition.left, condition.right)
    )
    left, right = declare(left, left_shape), declare(right, right_shape)
    if computes and environment.work:
        environment.work.compare(left, right, searches=op == "in")
    return compare(left, op, right)


def json_equal(left: Any, right: Any) -> bool:
    """Compare two values as JSON does. Unlike in Python, true does not equal 1."""
    return equal(left, right)
