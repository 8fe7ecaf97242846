"""What expressions give where they are not Python: missing steps, decimals, times and added functions."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel

from sagaplan.engine.commands import Evaluate
from sagaplan.engine.evaluation import TooLarge, evaluate
from sagaplan.engine.values import Value
from sagaplan.errors import SagaplanError
from sagaplan.plan import limits
from sagaplan.plan.check.comparison_hints import comparison_hints
from sagaplan.plan.checked import CheckedPlan
from sagaplan.plan.expr.conditions import first_false
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.expr.references import fill, parse_text
from sagaplan.plan.model import Plan
from tests.plan.test_comparisons import ORDER, Money, checked, shop
from tests.support.fixtures import step

LINES = [{"sku": sku, "price": price} for sku, price in [("b", "10.00"), ("a", "9.50"), ("c", "9.5")]]
RESULTS = {"o": ORDER | {"lines": LINES}, "u": ORDER | {"lines": LINES}}
NOW = datetime(2026, 3, 1, 20, 30, 5, 900, tzinfo=UTC).timestamp()


def value_of(text, **environment):
    """The value of a plan's result, or the code of its error. Only `o` has a schema."""
    plan = Plan(steps=checked().accepted().steps, result=text)
    hints = comparison_hints(plan, shop.specs()).get("")
    try:
        return fill(text, Environment(**{"results": RESULTS, "hints": hints, "now": NOW} | environment))
    except SagaplanError as error:
        return error.code


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("0.1 + 0.2", 0.3),
        ("[6 / 2, 1 / 3, -7.5 // 2, -7.5 % 2]", [3, 1 / 3, -4, 0.5]),
        ("[round(2.5), round(2.675, 2), round(1250, -2)]", [3, 2.68, 1300]),
        ("[true == 1, 1 in [true], 1 == 1.0]", [False, False, True]),
        ("true + 1", "BAD_EXPRESSION"),
        ("1 / 0", "BAD_EXPRESSION"),
        ("str([null, true, 'a'])", '[null, true, "a"]'),
        ("[{7: 'a'}, {7: 'a'}.get(7), 7 in {'7': 0}]", [{"7": "a"}, "a", True]),
        ("[u.get('nothing'), u.get('tip', 1)]", [None, None]),
        ("[l.nothing for l in u.lines]", "BAD_REFERENCE"),
        ("[{'items': 1}.items, {'items': 1}.items()]", [1, [["items", 1]]]),
        ("[(u.lines[*].sku)[0], u.lines[*].sku[0]]", ["b", ["b", "a", "c"]]),
        ("unique([1, 1.0, true, '1', {'a': 1, 'b': 2}, {'b': 2, 'a': 1}])", [1, True, "1", {"a": 1, "b": 2}]),
        ("flatten([[1, [2]], 3])", [1, [2], 3]),
        ("chunks(range(5), 2)", [[0, 1], [2, 3], [4]]),
        ("group_by([3, 2, 1], key=lambda n: n % 2)", [{"key": 1, "items": [3, 1]}, {"key": 0, "items": [2]}]),
        ("sorted([2, null, 1], key=lambda n: (n is None, n))", [1, 2, None]),
        ("sorted([2, null, 1])", "BAD_CONDITION"),
        ("sum(l.price for l in o.lines)", 29),
        ("str(sum(l.price for l in o.lines))", "29.00"),
        ("[o.balance + o.price, o.balance * 2, o.balance + ' EUR']", [109.5, 19, "9.50 EUR"]),
        ("o.balance + 0.000000000000000001 * 1 + number('1e-20')", "9.50000000000000000101"),
        ("[l.sku for l in o.lines if l.price < 9.75]", ["a", "c"]),
        ("[l.sku for l in sorted(o.lines, key=lambda l: (l.price, l.sku))]", ["a", "c", "b"]),
        ("[min(o.lines[*].price), max(l.price for l in o.lines)]", ["9.50", "10.00"]),
        ("[g.key for g in group_by(o.lines, key=lambda l: l.price)]", ["10.00", "9.50"]),
        ("[o.rates[k] + o.rates.get(k) for k in o.rates]", [200]),
        ("[l.price > 9.6 for l in o.lines[:2]]", [True, False]),
        ("not o.balance - o.balance", True),
        ("o.broken + 1", "BAD_EXPRESSION"),
        ("sum(l.price for l in u.lines)", "BAD_EXPRESSION"),
        ("sum(number(l.price) for l in u.lines)", 29),
        ("sorted(u.lines[*].price)", "BAD_CONDITION"),
        ("u.balance < u.price", "BAD_CONDITION"),
        ("sorted(['9', '10', 'x'])", ["10", "9", "x"]),
        ("min(o.opens, o.placed)", ORDER["placed"]),
        ("min(u.opens, u.placed)", "BAD_CONDITION"),
        ("sorted([o.local, o.opens])", "BAD_CONDITION"),
        ("[now(), today(), u.placed < now()]", ["2026-03-01T20:30:05Z", "2026-03-01", True]),
        ("add_time(today(), '-1d')", "2026-02-28"),
        ("add_time(today(), '1h')", "BAD_EXPRESSION"),
        ("add_time(u.placed, '-9h250ms')", "2026-02-28T23:59:59.75+09:00"),
        ("add_time(u.local, 90)", "2026-03-01T03:01:30"),
        ("[days_between('2026-03-31', u.due), days_between(u.due, u.placed)]", [-30, 0.375]),
        ("seconds_between(u.placed, u.opens)", 10_800),
        ("seconds_between(u.local, u.opens)", "BAD_CONDITION"),
        ("[gone.x ?? 0, (gone.x ?? 1) + len(u.lines), len(gone ?? []), len(gone) ?? -1]", [0, 4, 0, -1]),
        ("[gone.x is None, gone[u.code], u.tip ?? 1, gone.n ?? 0 < 1]", [True, None, None, True]),
        ("gone.x + 1", "BAD_EXPRESSION"),
    ],
)
def test_the_value_of_an_expression(source, expected):
    assert repr(value_of(f"${{{source}}}")) == repr(expected)


def test_the_clock_failures_and_callbacks_come_from_the_environment():
    given = {"timezone": "Asia/Tokyo", "failures": {"o": [{"index": 3}]}, "callback_urls": {"s": "address"}}
    found = value_of("${[now(), today(), failures(o)[0].index, callback_url('s')]}", **given)
    assert found == ["2026-03-02T05:30:05+09:00", "2026-03-02", 3, "address"]


def test_a_step_may_be_named_like_a_function_a_keyword_or_a_number():
    results = {"sum": [1, 2], "not": {"n": 10}, "true": [100], "2": {"n": 1000}, "a-b": 10_000}
    assert value_of("${sum(sum) + not.n + true[0] + 2.n + a-b}", results=results) == 11_113


@pytest.mark.parametrize(
    ("source", "names", "alternatives"),
    [
        ("(a.x ?? 0) + b.y", "ab", ["b"]),
        ("len(a ?? [])", "a", []),
        ("len(a ?? b) + len(c)", "abc", ["ab", "c"]),
        ("(a + b) ?? c", "abc", ["ac", "bc"]),
        ("a.ok or b.ok", "ab", ["a", "b"]),
        ("[x + c for x in a for a in x if a > b]", "abc", ["a", "b", "c"]),
        ("sorted(a, key=lambda x: x) + x", "ax", ["a", "x"]),
        ("[failures(a), callback_url('b')]", "a", ["a"]),
    ],
)
def test_an_expression_says_which_steps_it_reads_and_which_it_cannot_do_without(source, names, alternatives):
    (reference,) = parse_text(f"${{{source}}}")
    assert (reference.names, reference.alternatives) == (list(names), list(map(list, alternatives)))


def test_in_a_result_what_cannot_be_computed_for_want_of_a_step_is_null():
    environment = Environment(results={"a": 1})
    assert fill(["${len(gone)}", "${a + 1}"], environment, partial=True) == [None, 2]
    with pytest.raises(SagaplanError, match="has no length"):
        fill("${len(a)}", environment, partial=True)


def test_a_condition_is_one_expression_or_compares_two():
    conditions = ["${1 < a < 3 and not gone}", "${a / 20} == 0.1", '${now()} < "1970-01-01T00:00-01:00"']
    assert first_false([*conditions, "${a > 2}"], Environment(results={"a": 2}), {}) == "${a > 2} is false"


def test_the_workflow_leaves_more_than_a_little_work_to_an_activity():
    def outcome(size, **limit):
        return evaluate(
            Evaluate(part="result"),
            CheckedPlan(Plan(steps=[], result=f"${{len(range({size}))}}")),
            Environment(),
            open_value=lambda value: value.data,
            pack_value=lambda data: Value(data=data),
            **limit,
        )

    assert outcome(100, limit=limits.INLINE_BYTES).value.data == 100
    with pytest.raises(TooLarge):
        outcome(10_000, limit=limits.INLINE_BYTES)
    assert (outcome(10_000).value.data, outcome(10**9).error.code) == (10_000, "LIMIT")


class Invoice(BaseModel):
    id: int
    amount: Money


@pytest.mark.parametrize("count", [12, 3000], ids=["in the workflow", "in an activity"])
async def test_a_run_computes_its_list_its_arguments_and_its_result(tools, start, count):
    reminded = []

    @tools.read
    def invoices() -> list[Invoice]:
        return [Invoice(id=n, amount=f"{n}.10") for n in range(count)]

    @tools.write(approval=False)
    def remind(id: int, fee: Decimal) -> None:
        reminded.append((id, fee))

    largest = "${sorted(all, key=lambda i: i.amount)[-2:]}"
    steps = [
        step("all", "invoices"),
        step("never", "invoices", when="${len(all) < 3}"),
        step("mail", "remind", {"id": "${item.id}", "fee": "${item.amount * 3}"}, for_each=largest),
        step("skipped", "remind", {"id": "${len(never)}", "fee": 1}),
    ]
    result = ["${max(all[*].amount)}", "${len(never)}", "${len(never ?? []) + len(mail)}"]
    view = await (await start(steps, plan={"result": result})).result()

    assert sorted(reminded) == [(n, Decimal(f"{n}.10") * 3) for n in (count - 2, count - 1)]
    assert view.result == [f"{count - 1}.10", None, 2]
