"""Checks the syntax of a step's conditions and the types of their operands."""

from sagaplan.plan.check import types
from sagaplan.plan.check.references import TypeScope
from sagaplan.plan.check.types import NUMBERS, Type
from sagaplan.plan.expr.conditions import Operand, json_equal, parse_condition
from sagaplan.plan.expr.references import Constant, ExpressionSyntaxError
from sagaplan.plan.source import Place


def check_condition(text: str, scope: TypeScope, place: Place) -> None:
    try:
        condition = parse_condition(text)
    except ExpressionSyntaxError as error:
        scope.diagnostics.problem(error.code, place, error.message)
        return
    left = _operand_type(condition.left, scope, place)
    if condition.op is None or condition.right is None:
        return
    right = _operand_type(condition.right, scope, place)
    if not left.options or not right.options:
        return
    if not _can_compare(left, condition.op, right):
        message = f"In {text[:200]}, {condition.op} cannot compare {left.describe()} with {right.describe()}."
        scope.diagnostics.problem("WRONG_TYPE", place, message)
    elif condition.op in ("==", "!=") and (reason := _why_never_equal(left, right)):
        outcome = "false" if condition.op == "==" else "true"
        scope.diagnostics.warn("CONSTANT_CONDITION", place, f"{text[:200]} is always {outcome}: {reason}.")


def _operand_type(operand: Operand, scope: TypeScope, place: Place) -> Type:
    if not isinstance(operand, Constant):
        return scope.type_of(operand, place)
    if isinstance(operand.value, str) and "${" in operand.value:
        message = "In a condition, quoted text is only text. Take the quotes off the reference."
        scope.diagnostics.problem("BAD_SYNTAX", place, message)
        return types.UNKNOWN
    return types.of_value(operand.value)


def _can_compare(left: Type, op: str, right: Type) -> bool:
    if op in ("==", "!="):
        # Comparing with null is allowed even for a value that is never null, because it does no harm.
        return _share_a_kind(left, right) or {"null"} in (left.kinds, right.kinds)
    if op == "in":
        element = right.element()
        within = "string" in left.kinds and bool(right.kinds & {"string", "object"})
        return within or (element is not None and _share_a_kind(left, element))
    return "string" in left.kinds & right.kinds or bool(left.kinds & NUMBERS and right.kinds & NUMBERS)


def _share_a_kind(left: Type, right: Type) -> bool:
    return bool(left.kinds & right.kinds or (left.kinds & NUMBERS and right.kinds & NUMBERS))


def _why_never_equal(left: Type, right: Type) -> str | None:
    """Return a reason if both sides have a fixed set of values and the two sets have none in common."""
    if any(option.values is None for option in (*left.options, *right.options)):
        return None
    left_values, right_values = (
        [value for option in side.options for value in option.values or ()] for side in (left, right)
    )
    if len(left_values) * len(right_values) > 10_000 or any(
        json_equal(value, other) for value in left_values for other in right_values
    ):
        return None
    return f"the value is one of {types.format_values(max(left_values, right_values, key=len))}"
