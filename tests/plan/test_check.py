"""The check refuses what is surely wrong, all at once, and nothing else."""

from datetime import timedelta

import pytest

from sagaplan import Plan
from sagaplan.plan.check import check
from sagaplan.plan.policy import Actor
from sagaplan.plan.problems import InvalidPlan
from tests.plan.shop import EVERYTHING, MORE, checked, codes, tools, with_order


@pytest.mark.parametrize("text", [EVERYTHING, *MORE], ids=range(len(MORE) + 1))
def test_sound_plans_pass_without_warnings(text: str) -> None:
    report = checked(text)
    assert (report.problems, report.warnings) == ([], [])


def test_faults_of_form_and_of_meaning_come_together_each_with_its_line() -> None:
    report = checked(
        """\
goall: x
steps:
  - id: a
    tool: fnd
    depends_on: [b]
  - id: b
    tool: find
    timeout: soon
    args:
      idd: 1
  - id: b
    tool: take
    tool: take
    args: {count: "${c.cents}"}
  - just text
result: ${nobody}
"""
    )
    assert [(one.line, one.code, one.path) for one in report.problems] == [
        (1, "UNKNOWN_KEY", "goall"),
        (4, "UNKNOWN_TOOL", "steps[0].tool"),
        (5, "UNKNOWN_KEY", "steps[0].depends_on"),
        (8, "BAD_VALUE", "steps[1].timeout"),
        (9, "MISSING_ARGUMENT", "steps[1].args"),
        (10, "UNKNOWN_ARGUMENT", "steps[1].args.idd"),
        (11, "DUPLICATE_ID", "steps[2].id"),
        (13, "DUPLICATE_KEY", "steps[2].tool"),
        (14, "UNKNOWN_STEP", "steps[2].args.count"),
        (15, "BAD_VALUE", "steps[3]"),
        (16, "UNKNOWN_STEP", "result"),
    ]
    with pytest.raises(InvalidPlan, match="has 11 problems") as raised:
        report.accepted()
    for meant in ("goal", "find", "after", "id"):
        assert f"Did you mean '{meant}'?" in raised.value.message


@pytest.mark.parametrize(
    ("step", "code", "words"),
    [
        ("id: a", "BAD_STEP", "has none"),
        ("id: a, wait: 1, ask: x", "BAD_STEP", "has wait and ask"),
        ("wait: 1", "MISSING_KEY", "needs 'id'"),
        ("id: a b, wait: 1", "BAD_ID", "no spaces"),
        (f"id: {'a' * 101}, wait: 1", "BAD_ID", "100"),
        ("id: item, wait: 1", "BAD_ID", "reserved"),
        ("id: inputs, wait: 1", "BAD_ID", "reserved"),
        ("id: a, tool: FIND", "UNKNOWN_TOOL", "Did you mean 'find'?"),
        ("id: a, tool: [find]", "BAD_VALUE", "must be text"),
        ("id: a, tool: find, args: [x]", "BAD_VALUE", "arguments by name"),
        ("id: a, tool: anything, args: {x: 1}", "UNKNOWN_ARGUMENT", "no arguments"),
        ("id: a, wait: 1, args: {x: 1}", "BAD_STEP", "args belongs to a step with tool"),
        ("id: a, task: x, roles: [r]", "BAD_STEP", "roles belongs to a step with ask"),
        ("id: a, tool: anything, every: 1s", "BAD_STEP", "Add until"),
        ("id: a, tool: reserve, args: {sku: x}, until: '${a}'", "BAD_STEP", "is a write"),
        ("id: a, tool: secret, until: '${a}'", "BAD_STEP", "needs approval"),
        ("id: a, tool: anything, approval: true, until: '${a}'", "BAD_STEP", "approval: true"),
        ("id: a, ask: x, approval: true", "BAD_STEP", "already waits"),
        ("id: a, ask: ' '", "BAD_VALUE", "empty"),
        ("id: a, task: x, tools: [reserve]", "BAD_STEP", "is a write"),
        ("id: a, task: x, tools: [secret]", "BAD_STEP", "needs approval"),
        ("id: a, task: x, tools: [nope]", "UNKNOWN_TOOL", "'nope'"),
        ("id: a, task: x, retry: 5000", "BAD_VALUE", "1000"),
        ("id: a, task: x, returns: {type: text}", "BAD_SCHEMA", "type"),
        ("id: a, task: x, returns: {enum: '${o.id}'}", "WRONG_TYPE", "enum takes a list"),
        ("id: a, ask: '${o.nope}'", "UNKNOWN_FIELD", "no field 'nope'"),
        ("id: a, wait: 1, after: [p]", "UNKNOWN_STEP", "'p'"),
        ("id: a, wait: 1, after: ['${o}']", "UNKNOWN_STEP", "takes step ids"),
        ("id: a, wait: 1, after: [a]", "CYCLE", "a needs a"),
        ("id: a, wait: 1, when: '${a}'", "CYCLE", "only until"),
        ("id: a, wait: 1, when: '${item}'", "UNKNOWN_STEP", "for_each"),
        ("id: a, wait: 1, for_each: '${item}'", "UNKNOWN_STEP", "not in for_each itself"),
        ("id: a, wait: 1, for_each: '${o}'", "WRONG_TYPE", "Did you mean ${o.lines}?"),
        ("id: a, wait: 1, for_each: o.lines", "WRONG_TYPE", "this is text"),
        ("id: a, wait: 1, when: '${inputs.x}'", "UNKNOWN_INPUT", "no input 'x'"),
        ("id: a, wait: 1, when: '${o.cents} = 1'", "BAD_SYNTAX", "character 12"),
        ("id: a, wait: 1, when: '${o.id} == open'", "BAD_SYNTAX", "double quotes"),
        ("""id: a, wait: 1, when: '"${o.id}" == "x"'""", "BAD_SYNTAX", "Take the quotes off"),
        ("id: a, wait: 1, when: '${o.id} > 1'", "WRONG_TYPE", "cannot compare text"),
        ("""id: a, wait: 1, when: '${o.paid} == "true"'""", "WRONG_TYPE", "cannot compare"),
        ("""id: a, wait: 1, when: '${o.cents} in ["a"]'""", "WRONG_TYPE", "cannot compare"),
        ("id: a, tool: find, args: {id: '${o.id +}'}", "BAD_SYNTAX", "Expected a value"),
        ("id: a, tool: find, args: {id: x}, timeout: 6", "LOOSENED_POLICY", "allows 5s"),
        ("id: a, tool: find, args: {id: x}, retry: 3", "LOOSENED_POLICY", "attempts to 2"),
        ("id: a, tool: secret, approval: false", "LOOSENED_POLICY", "needs approval"),
        ("id: a, tool: charge, args: {cents: 1}", "UNMET_REQUIREMENT", "Add after: [o]"),
        ("id: a, tool: reserve, args: {sku: x}, fallback: {value: null}", "BAD_STEP", "is a write"),
        ("id: a, tool: anything, fallback: {}", "BAD_VALUE", "a tool or a value"),
        ("id: a, tool: anything, fallback: {tool: anything, value: 1}", "BAD_STEP", "not both"),
        ("id: a, tool: anything, fallback: {args: {}}", "BAD_STEP", "needs a tool"),
        ("id: a, tool: anything, fallback: {tool: nope}", "UNKNOWN_TOOL", "'nope'"),
        ("id: a, tool: anything, fallback: {tool: find}", "MISSING_ARGUMENT", "the fallback 'find'"),
        ("id: a, tool: anything, fallback: {value: '${p}'}", "UNKNOWN_STEP", "'p'"),
        ("id: a, tool: anything, fallback: {tool: charge, args: {cents: 1}}", "UNMET_REQUIREMENT", "'find'"),
    ],
)
def test_a_fault_is_reported_once_with_its_cause(step: str, code: str, words: str) -> None:
    report = with_order(step)
    assert codes(report) == [code]
    assert words in report.problems[0].message


@pytest.mark.parametrize(
    "step",
    [
        "id: 订单-1, wait: 0",
        "id: plan, wait: 1, approval: true",
        "id: a, tool: find, args: {id: x}, timeout: 5, retry: '2', approval: false",
        "id: a, tool: find, args: {id: '${item}'}, for_each: [x], until: '${a.paid}'",
        "id: a, wait: 1, when: ['${o.note} != null', '${o.id} != null', '${o.note} > \"a\"', true]",
        "id: a, wait: 1, when: ['\"x\" in ${o.stock}', '${o.id} in ${o.lines[*].sku}', '${o.cents} < 1.5']",
        "id: a, task: x, returns: {type: object, properties: {sku: {enum: ['${o.id}', b]}, n: '${o.stock}'}}",
        "id: a, tool: anything, args: null, after: null, task: null",
    ],
)
def test_what_may_be_right_is_accepted(step: str) -> None:
    assert with_order(step).problems == []


def test_the_id_plan_is_reserved_under_review() -> None:
    assert codes(with_order("id: plan, wait: 1", review=True)) == ["BAD_ID"]


@pytest.mark.parametrize(
    "step", ["tool: ledger", "task: x, tools: [ledger]", "tool: anything, fallback: {tool: ledger}"]
)
def test_roles_are_checked_wherever_a_tool_is_named(step: str) -> None:
    assert codes(with_order(f"id: a, {step}", actor=Actor(name="kim"))) == ["FORBIDDEN"]
    assert with_order(f"id: a, {step}", actor=Actor(roles=("finance",))).ok
    assert with_order(f"id: a, {step}").ok


def test_a_requirement_is_met_through_any_steps_between() -> None:
    assert with_order("id: b, tool: charge, args: {cents: 1}, after: a", "id: a, wait: 1, when: '${o}'").ok


def test_each_cycle_is_reported_and_what_only_follows_one_is_not() -> None:
    links = {"x": "a", "a": "b", "b": "c", "c": "a", "d": "e", "e": "d"}
    report = with_order(*(f"id: {one}, wait: 1, after: {other}" for one, other in links.items()))
    assert codes(report) == ["CYCLE", "CYCLE"]
    assert "a needs b needs c needs a" in report.problems[0].message


def test_a_tools_own_fallback_that_cannot_be_used_only_warns() -> None:
    plan = {"steps": [{"id": "a", "tool": "cached", "args": {"id": "x"}}]}
    report = check(plan, {"cached": tools.specs()["cached"]})
    assert report.ok
    assert [one.code for one in report.warnings] == ["UNUSABLE_FALLBACK"]


@pytest.mark.parametrize(
    ("steps", "warnings"),
    [
        (["id: a, tool: email, args: {to: x}"], ["EARLY_IRREVERSIBLE_WRITE"]),
        (["id: a, tool: email, args: {to: x}, after: o", "id: b, tool: anything, after: a"], []),
        (["id: a, tool: email, args: {to: x}, after: o", "id: b, wait: 1"], []),
        (["id: a, tool: reserve, args: {sku: x}"], []),
        (
            ["id: a, tool: anything, when: '${o.paid}'", "id: b, tool: reserve, args: {sku: x}, after: a"],
            ["UNCONDITIONAL_WRITE"],
        ),
        (["id: a, tool: anything, when: '${o}'", "id: b, tool: reserve, args: {sku: '${a}'}, after: a"], []),
        (["""id: a, wait: 1, when: '${o.status} == "shiped"'"""], ["CONSTANT_CONDITION"]),
        (["id: a, tool: take, args: {free: 1.10}"], ["AMBIGUOUS_NUMBER"]),
    ],
)
def test_likely_slips_are_warned_of(steps: list[str], warnings: list[str]) -> None:
    report = with_order(*steps)
    assert report.ok
    assert [one.code for one in report.warnings] == warnings


@pytest.mark.parametrize(
    "value", [float("nan"), "\ud800", {1}, timedelta(1), b"x", object(), 10**400], ids=range(7)
)
def test_a_plan_built_in_python_must_be_json(value: object) -> None:
    plan = Plan.model_validate({"steps": [{"id": "a", "tool": "take", "args": {"flag": value}}]})
    assert [(one.code, one.path) for one in tools.check(plan).problems] == [
        ("NOT_JSON", "steps[0].args.flag")
    ]


def test_python_data_may_hold_timedeltas_but_only_text_for_keys() -> None:
    assert tools.check({"steps": [{"id": "a", "wait": timedelta(minutes=1)}]}).accepted().steps[0].wait == 60
    assert codes(tools.check({"steps": [{"id": "a", "tool": "take", "args": {1: 2}}]})) == ["NOT_JSON"]


def test_a_fallback_of_null_survives_being_written_out() -> None:
    plan = with_order("id: a, tool: anything, fallback: {value: null}").accepted()
    assert plan.document()["steps"][1]["fallback"] == {"value": None}
    assert tools.check(plan).plan == tools.check(plan.model_dump()).plan == plan
