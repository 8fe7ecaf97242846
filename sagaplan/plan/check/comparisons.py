"""Checks the syntax of a step's conditions and the types of their operands."""

from sagaplan.plan.check import types
from sagaplan.plan.check.operands import check_comparison
from sagaplan.plan.check.references import TypeScope
from sagaplan.plan.check.types import Type
from sagaplan.plan.expr.conditions import Operand, parse_condition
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
    check_comparison(text, left, condition.op, right, scope.diagnostics, place)


def _operand_type(operand: Operand, scope: TypeScope, place: Place) -> Type:
    if not isinstance(operand, Constant):
        return scope.type_of(operand, place)
    if isinstance(operand.value, str) and "${" in operand.value:
        message = "In a condition, quoted text is only text. Take the quotes off the reference."
        scope.diagnostics.problem("BAD_SYNTAX", place, message)
        return types.UNKNOWN
    return types.of_value(operand.value)
