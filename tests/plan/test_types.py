"""Types are followed through references, unions, optionals, lists, maps and `item`."""

import pytest

from tests.plan.shop import codes, tools, with_order


def taking(args: str, more: str = "") -> list[str]:
    return codes(with_order(f"id: a, tool: take, args: {{{args}}}{more}"))


@pytest.mark.parametrize(
    "args",
    [
        "text: '${o.note}'",
        "text: '${o.cents}'",
        "text: 'has ${o.lines}'",
        "text: '$${o.nope}'",
        "text: '${o.parent.parent.parent.lines[-1].sku}'",
        "text: '${o.payment.last4}', count: '${o.payment.days}'",
        "text: '${o.place[0]}', ratio: '${o.place[1]}', count: '${o.place[1]}'",
        """count: '${o.stock["odd key"].count}'""",
        "texts: '${o.stock[*].sku}', counts: '${o.lines[*].count}'",
        "texts: '${o.lines[*].count}'",
        "texts: ['${o.id}', b], lines: '${o.lines}', line: '${o.lines[0]}'",
        "line: {sku: '${o.id}', count: 2.0}",
        "totals: {a: '${o.cents}'}",
        "payment: '${o.payment}'",
        "payment: {kind: invoice, days: '${o.cents}'}",
        "count: '${o.id ?? 0}'",
        "speed: '${o.id}', maybe: null, free: {a: ['${o}']}",
    ],
)
def test_a_value_that_may_fit_is_accepted(args: str) -> None:
    assert taking(args) == []


@pytest.mark.parametrize(
    ("args", "code"),
    [
        ("count: seven", "WRONG_TYPE"),
        ("count: '7'", "WRONG_TYPE"),
        ("count: 1.5", "WRONG_TYPE"),
        ("count: true", "WRONG_TYPE"),
        ("text: null", "WRONG_TYPE"),
        ("flag: yes", "WRONG_TYPE"),
        ("count: -1", "BAD_VALUE"),
        ("speed: fsat", "BAD_VALUE"),
        ("counts: [1, 2, '${o.cents}']", "BAD_VALUE"),
        ("count: '${o.id}'", "WRONG_TYPE"),
        ("count: '${o.note}'", "WRONG_TYPE"),
        ("count: '${o.cents}0'", "WRONG_TYPE"),
        ("count: '${o.id ?? null}'", "WRONG_TYPE"),
        ("count: '${o.place[0]}'", "WRONG_TYPE"),
        ("text: '${o.paid}'", "WRONG_TYPE"),
        ("text: '${o.lines[*].sku}'", "WRONG_TYPE"),
        ("speed: '${o.status}'", "WRONG_TYPE"),
        ("counts: '${o.lines[*].sku}'", "WRONG_TYPE"),
        ("counts: ['${o.id}']", "WRONG_TYPE"),
        ("totals: '${o.stock}'", "WRONG_TYPE"),
        ("totals: {a: x}", "WRONG_TYPE"),
        ("line: '${o.payment}'", "WRONG_TYPE"),
        ("line: {sku: x}", "MISSING_ARGUMENT"),
        ("lines: [{sku: x, count: 1, colour: '${o.id}'}]", "UNKNOWN_ARGUMENT"),
        ("payment: {kind: invoice, days: x}", "WRONG_TYPE"),
        ("payment: {kind: card}", "MISSING_ARGUMENT"),
        ("free: '${o.parent.parent.nope}'", "UNKNOWN_FIELD"),
        ("free: '${o.payment.nope}'", "UNKNOWN_FIELD"),
        ("free: '${o.stock.any.nope}'", "UNKNOWN_FIELD"),
        ("free: '${o.lines.sku}'", "UNKNOWN_FIELD"),
        ("free: '${o.place[2]}'", "UNKNOWN_FIELD"),
        ("free: '${o.id[*]}'", "UNKNOWN_FIELD"),
        ("free: '${o.id ?? o.nope}'", "UNKNOWN_FIELD"),
    ],
)
def test_a_value_that_cannot_fit_is_refused(args: str, code: str) -> None:
    assert taking(args) == [code]


@pytest.mark.parametrize(
    ("args", "more", "expected"),
    [
        ("count: '${item.count}'", "for_each: '${o.lines}'", []),
        ("count: '${item.sku}'", "for_each: '${o.lines}'", ["WRONG_TYPE"]),
        ("count: '${item.nope}'", "for_each: '${o.stock[*]}'", ["UNKNOWN_FIELD"]),
        ("count: '${item}'", "for_each: [1, x, '${o.cents}']", ["WRONG_TYPE"]),
        ("speed: '${item}'", "for_each: [slow, quick]", ["WRONG_TYPE"]),
        ("text: 'a ${item.n}'", "for_each: [{n: [1]}, {m: 1}]", ["UNKNOWN_FIELD"]),
        ("count: '${item}'", """for_each: [1, x], when: '${item} != "x"'""", []),
    ],
)
def test_item_has_the_type_of_the_lists_elements(args: str, more: str, expected: list[str]) -> None:
    assert taking(args, f", {more}") == expected


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        ("wait: 1", "maybe: '${s}'", "text: '${s}'"),
        ("ask: x", "text: '${s}'", "count: '${s}'"),
        ("task: x, returns: {type: boolean}", "flag: '${s}'", "text: '${s}'"),
        ("task: x, returns: {type: string, enum: '${o.lines[*].sku}'}", "speed: '${s}'", "flag: '${s}'"),
        ("tool: find, args: {id: x}, for_each: [1]", "texts: '${s[*].id}'", "text: '${s.id}'"),
        ("tool: cached, args: {id: x}", "text: '${s.receipt}', count: '${s.cents}'", "text: '${s.nope}'"),
        ("tool: find, args: {id: x}, fallback: {tool: archive}", "text: '${s.receipt}'", "text: '${s.nope}'"),
        ("tool: ledger, fallback: {value: {n: true}}", "flag: '${s.n}', count: '${s}'", "flag: '${s}'"),
    ],
)
def test_each_kind_of_step_has_its_type_of_result(source: str, right: str, wrong: str) -> None:
    assert with_order(f"id: s, {source}", f"id: a, tool: take, args: {{{right}}}").problems == []
    assert len(with_order(f"id: s, {source}", f"id: a, tool: take, args: {{{wrong}}}").problems) == 1


def test_a_result_of_unknown_type_fits_anywhere() -> None:
    assert with_order("id: s, tool: anything", "id: a, tool: take, args: {count: '${s.a[3].b}'}").ok


@pytest.mark.parametrize("value", [1.1, 7, True])
def test_a_json_number_or_boolean_is_not_text(value: object) -> None:
    report = tools.check({"steps": [{"id": "a", "tool": "take", "args": {"text": value}}]})
    assert codes(report) == ["WRONG_TYPE"]
    assert "Put it in quotes" in report.problems[0].message
