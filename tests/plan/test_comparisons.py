"""Decimals and times are compared by value, and the check agrees with the run."""

import json
import random
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, WithJsonSchema

from sagaplan import Toolbox
from sagaplan.engine.commands import Evaluate
from sagaplan.engine.evaluation import evaluate
from sagaplan.engine.values import Value
from sagaplan.plan.check import check
from sagaplan.plan.check.comparison_hints import comparison_hints
from sagaplan.plan.checked import CheckedPlan
from sagaplan.plan.expr.comparison import ORDERINGS, compare
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.expr.references import resolve
from sagaplan.plan.expr.values import DECIMAL, TIME, Declared
from sagaplan.plan.policy import ToolSpec
from tests.support.fixtures import step

MONEY = {"type": "string", "format": "decimal"}
Money = Annotated[Decimal, WithJsonSchema(MONEY)]
BAD = "BAD_CONDITION"


class Line(BaseModel):
    sku: str
    price: Money


class Order(BaseModel):
    balance: Money
    price: Money
    tip: Money | None
    broken: Money
    placed: datetime
    opens: datetime
    local: datetime
    due: date
    closes: time
    code: str
    lines: list[Line]
    rates: dict[str, Money]
    parent: "Order | None"


ORDER = {
    "balance": "9.50",
    "price": "100.00",
    "tip": None,
    "broken": "NaN",
    "placed": "2026-03-01T09:00:00+09:00",
    "opens": "2026-03-01T03:00:00Z",
    "local": "2026-03-01T03:00:00",
    "due": "2026-03-01",
    "closes": "09:00:00+09:00",
    "code": "9",
    "lines": [{"sku": "007", "price": "9.50"}],
    "rates": {"a": "1E+2"},
    "parent": None,
}
RESULTS = {"o": ORDER | {"parent": ORDER}, "u": ORDER}

shop = Toolbox("shop")


@shop.read
def order() -> Order: ...


@shop.read
def untyped(): ...


def checked(*steps, **keys):
    return shop.check({"steps": [step("o", "order"), step("u", "untyped"), *steps], **keys})


def verdict(plan, results=RESULTS, *, inputs=None, released=False, own=None):
    """What the last step's conditions come to: True, False or the code of an error."""
    last, environment = plan.steps[-1], Environment(inputs or {}, results)
    hints = json.loads(json.dumps(comparison_hints(plan, shop.specs())))
    command = Evaluate(
        part="until" if own else "call",
        call=last.id,
        step=last.id,
        comparisons=None if released else hints[last.id],
        items=last.for_each and Value(data=resolve(last.for_each, environment)),
        index=0,
        own=own and Value(data=own),
    )
    outcome = evaluate(
        command,
        CheckedPlan(plan),
        environment,
        open_value=lambda value: value.data,
        pack_value=lambda data: Value(data=data),
    )
    return outcome.error.code if outcome.error else outcome.status == "done"


def guarded(condition, **keys):
    return {"id": "g", "wait": 0, "when": condition, **keys}


@pytest.mark.parametrize(
    ("condition", "expected", "as_released"),
    [
        ("${o.balance} >= ${o.price}", False, True),
        ("${o.balance} < 10", True, BAD),
        ("9.5 == ${o.balance}", True, False),
        ('${o.balance} != "9.5"', False, True),
        ("${o.balance} < ${u.price}", True, False),
        ("${o.parent.parent} == null", True, True),
        ("${o.parent.lines[-1].price} < 10", True, BAD),
        ("${o.price} == ${o.rates.a}", True, False),
        ("${o.balance} in [1, 9.5]", True, False),
        ("9.5 in ${o.lines[*].price}", True, False),
        ("100 in ${o.rates[*]}", True, False),
        ('${o.balance} in {"9.5": 1}', True, False),
        ('${o.rates} == {"a": 100}', True, False),
        ('${o.lines} == [{"sku": "007", "price": "9.5"}]', True, False),
        ('${o.lines} == [{"sku": "7", "price": "9.50"}]', False, False),
        ("${o.parent} == ${u}", True, True),
        ("${o.tip} == 0", False, False),
        ("${o.tip} > 0", BAD, BAD),
        ('${o.balance} == "none"', False, False),
        ('${o.balance} < "none"', BAD, True),
        ('${o.balance} < "Infinity"', True, True),
        ("${o.broken} > ${o.price}", BAD, True),
        ("${o.broken} != 0", BAD, True),
        ('${o.broken} != "NaN"', False, False),
        ('${o.price} != "NaN"', True, True),
        ("${o.placed} > ${o.opens}", False, True),
        ('${o.placed} == "2026-03-01T00:00Z"', True, False),
        ('${o.opens} < "2026-03-01T03:00:00.000000001Z"', True, False),
        ('${o.opens} > "0001-01-01T00:00:00+23:59"', True, True),
        ("${o.local} < ${o.opens}", BAD, True),
        ("${o.local} != ${o.opens}", BAD, True),
        ('${o.local} == "2026-03-01 03:00"', True, False),
        ("${o.placed} > ${o.due}", True, True),
        ('${o.due} == "2026-03-01T00:00:00-05:00"', True, False),
        ('${o.due} < "2026-13-01"', BAD, True),
        ('${o.closes} < "03:00Z"', True, False),
        ("${o.closes} < ${o.opens}", BAD, True),
        ("${o.price} < ${o.opens}", BAD, True),
        ('"2026-03" in ${o.placed}', True, True),
        ('${o.code} < "10"', BAD, False),
        ('${o.code} > "8"', True, True),
        ('${o.code} < "a"', True, True),
        ('${o.code} == "9.0"', False, False),
        ("${u.balance} >= ${u.price}", BAD, True),
        ("${u.balance} < 10", BAD, BAD),
        ("${u.placed} > ${u.opens}", BAD, True),
        ("${u.local} < ${u.opens}", BAD, True),
        ('${u.opens} > "2026-01-01T00:00:00"', True, True),
    ],
)
def test_a_comparison_goes_by_value_except_in_a_run_that_the_release_began(condition, expected, as_released):
    plan = checked(guarded(condition)).accepted()
    assert (verdict(plan), verdict(plan, released=True)) == (expected, as_released)


@pytest.mark.parametrize(
    ("source", "result"),
    [
        ({"ask": "How much?", "returns": MONEY}, "9.50"),
        ({"task": "Add it up.", "returns": {"anyOf": [MONEY, {"type": "null"}]}}, "9.50"),
        ({"ask": "How much?", "returns": {"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*$"}}, "9"),
        ({"ask": "How much?", "returns": {"type": "number", "format": "decimal"}}, 9.5),
        ({"tool": "untyped", "fallback": {"value": "${o.balance}"}}, "9.50"),
    ],
)
def test_a_steps_result_is_declared_by_its_returns_or_its_fallback(source, result):
    plan = checked({"id": "s", **source}, guarded('${s} < "10"')).accepted()
    assert verdict(plan, {"s": result}) is True


@pytest.mark.parametrize(
    "steps",
    [
        [guarded("${item.price} < 10", for_each="${o.lines}")],
        [guarded("${item} < 10", for_each="${o.lines[*].price}")],
        [guarded("${item.p} < 10", for_each=[{"p": "${o.balance}", "n": n} for n in range(100)])],
        [guarded("${inputs.limit} < 10")],
        [step("s", "untyped"), guarded("${s.total ?? o.balance} < 10")],
        [step("s", "order"), guarded('${s.price ?? "0"} < 10')],
        [step("f", "untyped", fallback={"tool": "order"}), guarded("${f.balance} < 10")],
        [step("each", "order", for_each=[1]), guarded("${each[0].balance} < 10")],
        [{"id": "g", "wait": 0, "assert": "${o.balance} < 10"}],
    ],
)
def test_a_declaration_follows_its_value(steps):
    plan = checked(*steps, inputs={"limit": MONEY}).accepted()
    assert verdict(plan, RESULTS | {"f": ORDER, "each": [ORDER]}, inputs={"limit": "9.50"}) is True


@pytest.mark.parametrize("call", [{"tool": "order"}, {"tool": "untyped", "fallback": {"tool": "order"}}])
def test_until_compares_the_latest_result_of_one_item(call):
    plan = checked({"id": "g", "until": "${g.balance} < 10", "for_each": [1], **call}).accepted()
    assert verdict(plan, own=ORDER) is True


@pytest.mark.parametrize(
    ("condition", "found"),
    [
        ("${o.price} > 5", []),
        ("${o.tip} in [1, 2]", []),
        ('${o.placed} > "2026-01-01T00:00:00"', []),
        ("${inputs.size} == 1.5", []),
        ("${inputs.size} == 2", ["CONSTANT_CONDITION"]),
        ("${o.code} > 5", ["WRONG_TYPE"]),
        ("${o.placed} > 5", ["WRONG_TYPE"]),
        ('${o.placed} > "tomorrow"', [BAD]),
        ("${o.tip} > ${o.placed}", [BAD]),
        ('"9" < "10"', [BAD]),
    ],
)
def test_the_check_knows_what_can_be_compared(condition, found):
    report = checked(guarded(condition), inputs={"size": MONEY | {"enum": ["1.50"]}}, result="${inputs}")
    assert [one.code for one in (*report.problems, *report.warnings)] == found


def test_the_order_is_that_of_pythons_own_values():
    rng = random.Random(0)

    def moment():
        zone = timezone(timedelta(minutes=15 * rng.randint(-48, 56)))
        since = timedelta(hours=rng.randint(-2, 2), microseconds=rng.choice([0, 1, 500_000]))
        return (datetime(2028, 3, 1, tzinfo=UTC) + since).astimezone(zone)

    def number():
        return Decimal(rng.randint(-20, 20) * 10 ** rng.randint(0, 2)).scaleb(rng.randint(-9, 2))

    for make, write, read in [(moment, datetime.isoformat, TIME), (number, str, DECIMAL)] * 500:
        left, right = make(), make()
        for op, holds in (*ORDERINGS.items(), ("==", lambda one, other: one == other)):
            assert compare(Declared(write(left), [read]), op, write(right)) == holds(left, right)


def test_hints_stay_small_whatever_the_schema():
    fields = {f"field{n}": inner for n in range(20) for inner in [MONEY if n % 2 else {"$ref": "#"}]}
    specs = {"t": ToolSpec(name="t", input_schema={}, output_schema={"type": "object", "properties": fields})}
    steps = [step("o", "t"), *(guarded("${o} == ${o.field0}", id=f"g{n}") for n in range(200))]
    steps += [guarded("${o} != null", id="present"), guarded("${o.field1} > 1", id="last")]

    hints = comparison_hints(check({"steps": steps}, specs).accepted(), specs)

    assert (hints["present"], hints["last"]) == ({}, {"o.field1": {"reads": ["decimal"]}})
    assert len(json.dumps(hints)) < 400_000


@pytest.mark.parametrize("lines", [1, 5000], ids=["in the workflow", "in an activity"])
async def test_a_guard_on_a_decimal_or_a_time_holds_in_a_real_run(tools, start, lines):
    paid = []

    @tools.read
    def find() -> Order:
        return Order(**ORDER | {"broken": "1", "lines": ORDER["lines"] * lines})

    @tools.write(approval=False)
    def pay(why: str) -> None:
        paid.append(why)

    guards = {
        "rich": "${o.balance} >= ${o.price}",
        "late": "${o.placed} > ${o.opens}",
        "cheap": "${o.balance} < 10",
        "unclear": '${o.code} > "10"',
    }
    steps = [step("o", "find"), *(step(why, "pay", {"why": why}, when=when) for why, when in guards.items())]
    view = await (await start(steps, on_failure="continue")).result()

    assert (paid, view.error.step, view.error.code) == (["cheap"], "unclear", BAD)
