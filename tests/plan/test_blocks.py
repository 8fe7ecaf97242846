"""The check holds blocks, loops, value and receive steps and locks to the rules that the engine relies on."""

# Each case of a table stays on one line.
# ruff: noqa: E501

from datetime import timedelta

import pytest
import yaml
from jsonschema import Draft202012Validator

from sagaplan import Plan
from sagaplan.cli.app import main
from sagaplan.plan.check import check
from sagaplan.plan.check.comparison_hints import comparison_hints
from sagaplan.plan.dry_run import describe_plan
from sagaplan.plan.editor_schema import plan_schema
from tests.plan import shop
from tests.plan.shop import NESTED, checked, codes, tools, with_order

WAIT = "{id: w, wait: 1}"
HOLD = "{id: h, tool: reserve, args: {sku: x}}"
MAIL = "{id: m, tool: email, args: {to: x}}"
URL = '''"${callback_url('r')}"'''


def test_a_plan_with_every_new_key_passes_and_fits_the_editors_schema():
    report = checked(NESTED)
    assert (report.problems, report.warnings) == ([], [])
    assert check(report.plan.document(), tools.specs()).accepted() == report.plan
    editor, document = Draft202012Validator(plan_schema(tools.specs())), yaml.safe_load(NESTED)
    assert list(editor.iter_errors(document)) == []
    document["steps"][2]["steps"][0]["tool"] = "reserv"
    assert not editor.is_valid(document)


@pytest.mark.parametrize(
    ("steps", "code", "path", "words"),
    [
        # Kinds and their keys.
        (f"id: a, value: 1, steps: [{WAIT}]", "BAD_STEP", "", "has value and steps"),
        ("id: a, steps: []", "BAD_STEP", ".steps", "at least one step"),
        ("id: a, wait: 1, keep: true", "BAD_STEP", ".keep", "steps or playbook"),
        ("id: a, wait: 1, result: 1", "BAD_STEP", ".result", "with steps"),
        ("id: a, tool: anything, inputs: {x: 1}", "BAD_STEP", ".inputs", "Write args"),
        (f"id: a, steps: [{WAIT}], input_schemas: {{x: {{}}}}", "BAD_STEP", ".input_schemas", "no key"),
        ("id: a, wait: 1, as: x", "BAD_STEP", ".as", "Add for_each"),
        ("id: a, wait: 1, for_each: [1], max_failures: 1", "BAD_STEP", ".max_failures", "skip"),
        ("id: a, tool: anything, max_rounds: 2", "BAD_STEP", ".max_rounds", "Add repeat_while"),
        ("id: a, tool: anything, for_each: [1], repeat_while: '${o}'", "BAD_STEP", ".repeat_while", "both"),
        ("id: a, tool: anything, until: '${a}', repeat_while: '${o}'", "BAD_STEP", ".repeat_while", "both"),
        ("id: a, wait: 1, repeat_while: '${o}'", "BAD_STEP", ".repeat_while", "has wait"),
        ("id: a, value: 1, approval: true", "BAD_STEP", ".approval", "has value"),
        ("id: a, receive: x, lock: x", "BAD_STEP", ".lock", "has receive"),
        ("id: a, receive: x, returns: {const: '${o.id}'}", "BAD_STEP", ".returns", "cannot contain a ref"),
        ("id: a, steps: [{id: b, wait: 1, reflect: true}]", "BAD_STEP", ".steps[0].reflect", "Put it on 'a'"),
        ("id: a, steps: [{id: b, wait: 1, aftr: o}]", "UNKNOWN_KEY", ".steps[0].aftr", "mean 'after'"),
        (f"id: a, steps: [{HOLD}], fallback: {{value: 1}}", "BAD_STEP", ".fallback", "is a write"),
        (f"id: a, tool: anything, fallback: {{value: 1, steps: [{WAIT}]}}", "BAD_STEP", ".fallback", "both"),
        ("id: a, tool: anything, fallback: {result: 1}", "BAD_STEP", ".fallback", "needs steps"),
        # Names.
        ("id: a, steps: [{id: o, wait: 1}]", "DUPLICATE_ID", ".steps[0].id", "id of a step"),
        ("id: a, for_each: [1], as: x, steps: [{id: x, wait: 1}]", "DUPLICATE_ID", ".steps[0].id", "variable"),
        ("id: a, for_each: [1], as: o, wait: 1", "DUPLICATE_ID", ".as", "id of a step"),
        ("id: a, for_each: [1], as: inputs, wait: 1", "BAD_ID", ".as", "reserved"),
        (f"id: a, steps: [{WAIT}], fallback: {{steps: [{WAIT}]}}", "DUPLICATE_ID", ".fallback.steps[0].id", "w"),
        ("id: a, for_each: '${x}', as: x, wait: 1", "UNKNOWN_STEP", ".for_each", "not in its for_each"),
        ("id: a, value: '${previous}'", "UNKNOWN_STEP", ".value", "repeat_while"),
        ("id: a, steps: [{id: b, value: '${a}'}]", "CYCLE", ".steps[0].value", "block around"),
        ("id: a, steps: [{id: b, wait: 1, after: a}]", "CYCLE", ".steps[0].after[0]", "block around"),
        (f"id: a, value: '${{w}}' | id: b, steps: [{WAIT}]", "UNKNOWN_STEP", ".value", "result:"),
        (f"id: a, wait: 1, after: w | id: b, steps: [{WAIT}]", "UNKNOWN_STEP", ".after[0]", "inside 'b'"),
        (f"id: a, steps: [{WAIT}], fallback: {{value: '${{w}}'}}", "UNKNOWN_STEP", ".fallback.value", "inside"),
        ("id: a, steps: [{id: c, value: '${b}'}] | id: b, value: '${a}'", "CYCLE", ".steps[0].value", "needs b"),
        ("id: a, tool: anything, repeat_while: '${o}' | id: previous, wait: 1", "DUPLICATE_ID", ".repeat_while", "id"),
        # Types.
        ("id: a, value: '${b.x.skew}' | id: b, value: {x: '${o.lines[0]}'}", "UNKNOWN_FIELD", ".value", "sku"),
        (f"id: a, value: '${{b.h.recipe}}' | id: b, steps: [{HOLD}]", "UNKNOWN_FIELD", ".value", "'receipt'"),
        (f"id: a, value: '${{b.h}}' | id: b, steps: [{HOLD}], result: '${{h}}'", "UNKNOWN_FIELD", ".value", "'h'"),
        (f"id: a, value: '${{b.h}}' | id: b, steps: [{HOLD}], repeat_while: '${{o}}'", "UNKNOWN_FIELD", ".value", "list"),
        ("id: a, tool: find, args: {id: x}, repeat_while: '${previous.payd}'", "UNKNOWN_FIELD", ".repeat_while", "paid"),
        ("id: a, for_each: '${o.lines}', as: l, steps: [{id: b, value: '${l.skew}'}]", "UNKNOWN_FIELD", ".steps[0].value", "sku"),
        (
            "id: a, for_each: '${[o]}', steps: [{id: b, for_each: '${item.lines}', value: '${item.cents}'}]",
            "UNKNOWN_FIELD", ".steps[0].value", "no field 'cents'",
        ),
        (
            "id: a, for_each: [x, [1]], as: s, steps: [{id: b, tool: reserve, args: {sku: '${s}'}}]",
            "WRONG_TYPE", ".for_each[1]", "For this item",
        ),
        ("id: a, steps: [{id: b, tool: charge, args: {cents: 1}}]", "UNMET_REQUIREMENT", ".steps[0].tool", "after: [o]"),
        ("id: a, value: '${failures(b)}' | id: b, for_each: [1], wait: 1", "BAD_STEP", ".value", "skip"),
        # Callbacks and locks.
        (f"id: a, value: {URL} | id: r, wait: 1", "BAD_STEP", ".value", "with receive"),
        (f"id: a, value: {URL} | id: r, receive: x, for_each: [1]", "BAD_STEP", ".value", "single address"),
        (f"id: a, ask: {URL} | id: r, receive: x", "BAD_STEP", ".ask", "value step"),
        (f"id: a, value: {URL} | id: b, steps: [{{id: r, receive: x}}]", "UNKNOWN_STEP", ".value", "inside 'b'"),
        (f"id: a, after: r, steps: [{{id: b, value: {URL}}}] | id: r, receive: x", "CYCLE", ".steps[0].value", "[a]"),
        ("id: a, lock: x, wait: 1, fallback: {steps: [{id: b, wait: 1, lock: y}]}", "BAD_STEP", ".fallback.steps[0].lock", "nest"),
        ("id: a, wait: 1, lock: '${o}'", "WRONG_TYPE", ".lock", "an object"),
        ("id: a, wait: 1, lock: []", "BAD_VALUE", ".lock", "needs a name"),
        (f"id: a, wait: 1, lock: {list(range(101))}", "LIMIT", ".lock", "100 names"),
    ],
)  # fmt: skip
def test_a_fault_is_reported_once_at_its_place(steps, code, path, words):
    [problem] = with_order(*steps.split(" | ")).problems
    assert (problem.code, problem.path, problem.line) == (code, f"steps[1]{path}", 3)
    assert words in problem.message


@pytest.mark.parametrize(
    "steps",
    [
        "id: previous, value: 1 | id: a, value: '${previous + 1}'",
        f"id: a, steps: [{WAIT}] | id: b, steps: [{WAIT}]",
        "id: a, steps: [{id: b, tool: charge, args: {cents: 1}, after: o}]",
        "id: a, steps: [{id: b, tool: cached, args: {id: x}}] | id: c, tool: charge, args: {cents: 1}, after: a",
        f"id: a, steps: [{HOLD}], fallback: {{tool: anything}}",
        f"id: a, tool: reserve, args: {{sku: x}}, fallback: {{steps: [{HOLD}]}}",
        "id: r, receive: x | id: a, value: '${r.anything[0]}'",
    ],
)  # fmt: skip
def test_what_the_engine_can_run_passes(steps):
    assert with_order(*steps.split(" | ")).problems == []


@pytest.mark.parametrize(
    ("step", "code", "path"),
    [
        (f"id: a, steps: [{WAIT}], retry: 2", "IGNORED", ".retry"),
        ("id: a, steps: [{id: b, wait: 1, timeout: 1}]", "IGNORED", ".steps[0].timeout"),
        ("id: a, wait: 1, on_item_failure: fail", "IGNORED", ".on_item_failure"),
        ("id: a, value: {version: 1.10}", "AMBIGUOUS_NUMBER", ".value.version"),
        (f"id: a, steps: [{MAIL}]", "EARLY_IRREVERSIBLE_WRITE", ""),
        (
            f"id: a, after: o, steps: [{MAIL}, {{id: b, tool: anything, after: m}}], fallback: {{tool: anything}}",
            "UNUSABLE_FALLBACK", ".steps[0]",
        ),
    ],
)  # fmt: skip
def test_warnings_reach_into_blocks(step, code, path):
    report = with_order(step)
    assert report.ok
    assert [(one.code, one.path) for one in report.warnings] == [(code, f"steps[1]{path}")]


def test_inner_steps_are_read_as_root_steps_are():
    inner = "{id: 1, tool: reserve, args: {sku: 1.10}, lock: 007}, {id: 2, tool: find, args: {id: '${v}'}}"
    plan = with_order(f"id: a, for_each: [1.20], as: v, wait: 1, fallback: {{steps: [{inner}]}}").accepted()
    first = plan.steps[1].fallback.steps[0]
    assert (first.id, first.args, first.lock, plan.steps[1].for_each) == (
        "1",
        {"sku": "1.10"},
        "007",
        ["1.20"],
    )
    block = {"id": "a", "steps": [{"id": "b", "wait": timedelta(minutes=1)}]}
    assert check({"steps": [block]}, {}).accepted().steps[0].steps[0].wait == 60


def waits(count, stem):
    return [{"id": f"{stem}{index}", "wait": 1} for index in range(count)]


@pytest.mark.parametrize("over", [0, 1])
def test_limits_count_what_is_inside_blocks(over):
    deep = waits(1, "w")
    for level in range(5 + over):
        deep = [{"id": f"b{level}", "steps": deep}]
    many = [{"id": "a", "steps": waits(500, "a")}, {"id": "b", "steps": waits(498 + over, "b")}]
    inner = {"id": "b", "for_each": [0] * (100 + over), "wait": 1}
    for steps in (deep, many, [{"id": "a", "for_each": [0] * 100, "steps": [inner]}]):
        assert codes(check({"steps": steps}, {})) == ["LIMIT"] * over


def test_a_long_chain_of_values_keeps_its_type_in_any_order():
    chain = [{"id": f"v{index}", "value": f"${{v{index + 1}}}"} for index in range(998)]
    steps = [{"id": "end", "value": "${v0.b}"}, *chain, {"id": "v998", "value": {"a": 1}}]
    assert codes(check({"steps": steps}, {})) == ["UNKNOWN_FIELD"]


def test_decimals_are_followed_into_blocks_and_out_of_them():
    plan = checked("""
        inputs: {prices: {type: array, items: {type: string, format: decimal}}}
        steps:
          - id: each
            for_each: ${inputs.prices}
            as: price
            steps:
              - {id: kept, value: {price: "${price}"}, when: "${price} > 1"}
            result: ${kept.price * 2}
          - id: rounds
            steps: [{id: first, value: "${inputs.prices[0]}"}]
            repeat_while: ${previous.first} > 1
        result: ${max(rounds[*].first)}
    """).accepted()
    decimal = {"reads": ["decimal"]}
    hints = comparison_hints(plan, {})
    assert {name: list(found.values()) for name, found in hints.items()} == {
        "each.kept": [decimal],
        "each": [decimal],
        "rounds": [decimal],
        "": [{"items": decimal}],
    }


def test_the_dry_run_counts_what_is_inside_blocks():
    inner = [{"id": "h", "tool": "reserve", "args": {"sku": "x"}}]
    inner.append({"id": "m", "tool": "email", "args": {"to": "${h.receipt}"}})
    block = {"id": "a", "for_each": [1, 2, 3, 4], "max_parallel": 2, "steps": inner}
    shape = describe_plan(Plan.model_validate({"steps": [block]}), tools.specs(), {"reserve": 1, "email": 2})
    assert (shape.worst_calls, shape.worst_compensations, shape.no_return) == (8, 4, ["a.m"])
    assert (shape.worst_seconds, shape.expected_seconds) == (2 * (10 + 10), 2 * (1 + 2))


def test_the_command_shows_and_draws_inner_steps(tmp_path, capsys):
    (path := tmp_path / "plan.yaml").write_text(NESTED)

    def shown(*options):
        with pytest.raises(SystemExit, match="0"):
            main(["check", str(path), "--tools", shop.__file__, *options])
        return capsys.readouterr().out

    text = shown()
    for words in (
        "for each of ${lines} as line, 5 at a time",
        "failed items are left out, up to 3 of them",
        '| hold: WRITE reserve(sku="${line.sku}")',
        '| spare: WRITE reserve(sku="spare")',
        "up to 20 rounds",
        "A rollback leaves what has finished in: each.",
        "waiting for callbacks",
    ):
        assert words in text
    chart = shown("--mermaid")
    assert chart.count("subgraph ") == chart.count(" end\n") == 2
    assert "s2s0 --> s2s1" in chart
