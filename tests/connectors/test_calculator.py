import pytest

from sagaplan import ToolError
from sagaplan.connectors import calculator_tools

calculate = calculator_tools().get("calculate")


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("0.1 + 0.2", 0.3),
        ("round(2.675, 2)", 2.68),
        ("round(1250, -2)", 1300),
        (" 2 * 3^2\n", 18),
        ("-7 // 2", -4),
        ("-7 % 3", 2),
        ("（１２ × 3）÷ 4", 9),
        ("mean([1, 2, 6]) + sum([]) + max(1, 2)", 5),
        ("sqrt(16) + ceil(0.2) + floor(-0.2) + abs(-1)", 5),
        ("2 ** 64 + 1", 18446744073709551617),
        ("1e-05 * 1_000", 0.01),
    ],
)
def test_arithmetic_is_decimal(expression, value):
    result = calculate(expression)
    assert (result, type(result)) == (value, type(value))


@pytest.mark.parametrize(
    "expression",
    [
        *("__import__('os').getcwd()", "open('x')", "(1).real", "'a' * 9", "[1] * 9", "True + 1", "x", ""),
        *("1 / 0", "9 ** 9 ** 9", "sqrt(-1)", "ln(0)", "max()", "mean([])", "abs(1, 2)", "round(1, 0.5)"),
        *("1,000 + 1", "5%", "3²", "1 # 2", "1\0", "1e999", "\ud800"),
        pytest.param("(" * 9000, id="deep"),
        pytest.param("1+" * 40_000 + "1", id="long"),
    ],
    ids=ascii,
)
def test_anything_else_is_refused(expression):
    with pytest.raises(ToolError) as caught:
        calculate(expression)
    assert caught.value.code == "BAD_EXPRESSION"
