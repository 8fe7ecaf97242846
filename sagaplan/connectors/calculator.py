"""A calculator tool that uses decimals. The expression is parsed and evaluated, never run as code."""

import ast
import decimal
import operator
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated

from pydantic import Field

from sagaplan.errors import ToolError
from sagaplan.plan.problems import did_you_mean
from sagaplan.tools.toolbox import Toolbox

_DIGITS = 50
_CONTEXT = decimal.Context(prec=_DIGITS, Emax=300, Emin=-300, rounding=decimal.ROUND_HALF_UP)
_SYMBOLS = str.maketrans({"^": "**", "×": "*", "÷": "/", "−": "-", "\n": " "})


def _floor(number: Decimal) -> Decimal:
    return number.to_integral_value(decimal.ROUND_FLOOR)


_OPERATORS: dict[type[ast.AST], Callable[..., Decimal]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    # Decimal's own // and % round towards zero.
    ast.FloorDiv: lambda left, right: _floor(left / right),
    ast.Mod: lambda left, right: (left % right + right) % right,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Decimal]] = {
    "abs": abs,
    "ceil": lambda number: -_floor(-number),
    "exp": lambda number: number.exp(),
    "floor": _floor,
    "ln": lambda number: number.ln(),
    "log10": lambda number: number.log10(),
    "max": lambda *numbers: max(numbers),
    "mean": lambda *numbers: sum(numbers, Decimal()) / len(numbers),
    "min": lambda *numbers: min(numbers),
    "round": lambda number, places=0: number.quantize(Decimal(1).scaleb(-places)),
    "sqrt": lambda number: number.sqrt(),
    "sum": lambda *numbers: sum(numbers, Decimal()),
}


def calculator_tools() -> Toolbox:
    """Declare `calculate`."""
    tools = Toolbox("calculator")

    @tools.read(inline=True, timeout=5)
    def calculate(expression: Annotated[str, Field(max_length=100_000)]) -> int | float:
        """Work out arithmetic, such as "round(1200 * 1.08 / 12, 2)", and give the number.

        It knows + - * / // % ^ and abs, ceil, exp, floor, ln, log10, max, mean, min, round, sqrt and sum.
        A function takes numbers or a list of them.
        """
        number = _evaluate(expression)
        is_integer = number == number.to_integral_value() and number.adjusted() < _DIGITS
        return int(number) if is_integer else float(number)

    return tools


def _evaluate(expression: str) -> Decimal:
    # Full-width digits and signs are read as plain ones, but x² must not become x2.
    text = "".join(
        unicodedata.normalize("NFKC", char) if unicodedata.east_asian_width(char) == "F" else char
        for char in expression
    )
    try:
        if "#" in text:
            raise SyntaxError
        source = text.translate(_SYMBOLS).strip()
        with decimal.localcontext(_CONTEXT):
            number = _value(ast.parse(source, mode="eval").body, source.encode())
        if number.is_finite():
            return number
        reason = "has no finite value"
    except ZeroDivisionError:
        reason = "divides by zero"
    except ArithmeticError:
        reason = "is undefined or out of range"
    except (RecursionError, MemoryError):
        reason = "nests too deeply; give sum a list"
    except TypeError:
        reason = "gives a function the wrong number of values"
    except (SyntaxError, ValueError):
        reason = "is not arithmetic; write plain numbers, with no units or thousands separators"
    raise ToolError(f"{expression!r:.200} {reason}.", "BAD_EXPRESSION")


def _value(node: ast.expr, source: bytes) -> Decimal:
    match node:
        case ast.Constant(value=number) if type(number) in (int, float):
            # The number is read from the source text, because the float has already lost digits.
            return +Decimal(source[node.col_offset : node.end_col_offset].decode())
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(operand, source))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(left, source), _value(right, source))
        case ast.Call(ast.Name(name), arguments, []):
            if name not in _FUNCTIONS:
                hint = did_you_mean(name, _FUNCTIONS) or f" There are: {', '.join(_FUNCTIONS)}."
                raise ToolError(f"No function is named {name!r}.{hint}", "BAD_EXPRESSION")
            operands = (
                item for arg in arguments for item in (arg.elts if isinstance(arg, ast.List) else [arg])
            )
            return _FUNCTIONS[name](*(_value(operand, source) for operand in operands))
        case _:
            raise SyntaxError
