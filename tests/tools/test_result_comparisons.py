"""An annotation is enough for a plan to compare a tool's results by value, or to refuse to."""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel, TypeAdapter

from sagaplan import Plan, SagaplanError
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.expr.references import fill
from tests.support.fixtures import step


@dataclass
class Line:
    price: Decimal


class Order(BaseModel):
    total: Decimal
    tip: Decimal | None
    lines: list[Line]
    rates: list[Decimal]


async def test_a_decimal_is_compared_by_value_wherever_it_is(tools, start):
    price = Decimal("9.50")

    @tools.read
    def bare() -> Decimal:
        return price

    @tools.read
    def order() -> Order:
        return Order(total=price, tip=price, lines=[Line(price)], rates=[price])

    paths = ["b", "o.total", "o.tip", "o.lines[0].price", "o.rates[0]"]
    result = [f"${{{path} == 9.5 and {path} < 10}}" for path in paths]
    run = await start(Plan(steps=[step("b", "bare"), step("o", "order")], result=result))
    assert (await run.result()).result == [True] * 5


def test_the_input_schema_by_which_a_changed_tool_is_known_is_pydantics_own(tools):
    @tools.read
    def double(amount: Decimal) -> Decimal:
        return amount * 2

    assert double.spec.input_schema["properties"]["amount"] == TypeAdapter(Decimal).json_schema()


@pytest.mark.parametrize("text", ["${a < b}", "${max(a, b)}", "${sorted([a, b])}"])
@pytest.mark.parametrize("hours", [(9 * 24, 10 * 24), (23, 24), (-2, -1), (0.5, 1), (364 * 24, 366 * 24)])
def test_durations_are_never_put_in_the_wrong_order(text, hours):
    a, b = (TypeAdapter(timedelta).dump_python(timedelta(hours=one), mode="json") for one in hours)
    with pytest.raises(SagaplanError, match="number of seconds") as refused:
        fill(text, Environment(results={"a": a, "b": b}, hints={}))
    assert refused.value.code == "BAD_CONDITION"
