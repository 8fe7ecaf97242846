"""The check warns of whatever a run would ignore, and still accepts the plan."""

import pytest

from sagaplan import Plan, Toolbox
from sagaplan.plan.check import check, check_parsed
from sagaplan.plan.check.ignored import KEYS
from sagaplan.plan.check.ignored_keywords import KEYWORDS
from sagaplan.plan.loader import from_text
from sagaplan.plan.parts import Document, Part
from sagaplan.plan.schemas import _MultiDraftValidator

tools = Toolbox("ignored")


@tools.read
def get(value=None): ...


@tools.read(approval=True)
def guarded(value=None): ...


def ignored(text):
    """Each warning's line and path, which are the same for a file and for the plan loaded from it."""
    report = check_parsed(from_text(Plan, text), tools.specs())
    assert report.problems == []
    assert check(from_text(Plan, text).plan, tools.specs()).warnings == report.warnings
    return [(one.line, one.path) for one in report.warnings if one.code == "IGNORED"]


def parts(model=Part):
    for inner in model.__subclasses__():
        if inner.__module__.startswith("sagaplan."):
            yield from [*parts(inner), inner]


def test_every_key_has_a_row_that_says_when_it_is_ignored():
    keys = {
        model: {field.alias or name for name, field in model.model_fields.items()}
        for model in parts()
        if model is not Document
    }
    assert {model: set(rows) for model, rows in KEYS.items()} == keys


def test_no_keyword_that_is_validated_counts_as_unknown():
    assert _MultiDraftValidator.VALIDATORS.keys() <= KEYWORDS.keys()


@pytest.mark.parametrize(
    ("keys", "place"),
    [
        ("wait: 1, retry: 2", "retry"),
        ("wait: 1, timeout: 2", "timeout"),
        ("wait: 1, fallback: {value: null}", "fallback"),
        ("wait: 1, every: 5s", "every"),
        ("tool: get, within: 5m", "within"),
        ("task: Think., retry: 2", "retry"),
        ("task: Think., retry: 9, fallback: {tool: get, args: {}}", "retry"),
        ("task: Think., retry: 2, timeout: 9, fallback: {tool: get, args: {}}", None),
        ("ask: Well., retry: 2", "retry"),
        ("ask: Well., fallback: {value: x}", "fallback"),
        ("ask: '${o.x}', timeout: 1d, fallback: {value: x}", "fallback"),
        ("ask: '${o.x}', fallback: {value: x}", None),
        ("ask: Well., roles: ['${o.manager}']", None),
        ("tool: get, retry: 2, timeout: 1, approval: false, fallback: {value: 1}", None),
        ("tool: get, approval: false, fallback: {tool: guarded}", "approval"),
        ("tool: get, until: '${s}', every: 10m", "every"),
        ("tool: get, until: '${s}', within: 1s", None),
        ("tool: get, description: 'For ${o.name}'", "description"),
        ("tool: get, description: 'Costs ${ or $${o}'", None),
        ("tool: get, args: {value: {'${o.key}': 1}}", 'args.value["${o.key}"]'),
        ("tool: get, fallback: {value: {'${o.key}': 1}}", 'fallback.value["${o.key}"]'),
        ("""tool: get, args: {value: '${o["${o.key}"]}'}""", "args.value"),
        ("""task: '${o ?? "${o.name}"}'""", "task"),
        ("""wait: 1, when: '${o.a} in ["${o.b}"]'""", "when"),
        ("wait: 1, for_each: '${o}', assert: ['${o}', '${item.a ?? 1} > 0']", "assert[1]"),
        ("tool: get, until: '${s.done ?? false}'", "until"),
        ("tool: get, for_each: '${o}', args: {value: '${o.a ?? item}'}", None),
        ("ask: Well., returns: {type: boolean, default: true}", "returns.default"),
        ("task: Think., returns: {name: {type: string}}", "returns.name"),
        ("task: Think., returns: {items: {type: string, minimum: 1}}", "returns.items.minimum"),
        ("task: Think., returns: {properties: {default: {type: '${o}', format: email, minimum: 1}}}", None),
    ],
)
def test_in_a_step(keys, place):
    found = ignored(f"steps:\n- {{id: o, tool: get}}\n- {{id: s, {keys}}}")
    assert found == ([(3, f"steps[1].{place}")] if place else [])


@pytest.mark.parametrize(
    ("schema", "place"),
    [
        ("{type: string, defualt: x}", "defualt"),
        ("{type: string, default: '${o.name}'}", "default"),
        ("{type: string, format: email}", "format"),
        ("{type: string, format: decimal, maximum: 5}", "maximum"),
        ("{properties: {a: {default: 1}}}", "properties.a.default"),
        ("{type: [integer, 'null'], minimum: 1, default: 2, description: A count, x-unit: kg}", None),
    ],
)
def test_in_an_input(schema, place):
    found = ignored(f"steps: [{{id: o, tool: get}}]\nresult: ${{inputs.a}}\ninputs:\n  a: {schema}")
    assert found == ([(4, f"inputs.a.{place}")] if place else [])


@pytest.mark.parametrize(
    ("keys", "place"),
    [
        ("goal: Refund ${o.id}", "goal"),
        ("reasoning: Because of ${o.id}", "reasoning"),
        ("max_parallel: 129", "max_parallel"),
        ("max_parallel: 128", None),
        ("result: ${inputs.a ?? 1}\ninputs: {a: {default: null}}", "result"),
        ("inputs: {a: {}}", "inputs.a"),
        ("inputs: {a: {}}\nresult: ${inputs}", None),
        ("inputs: {a: {}}\non_failure: replan", None),
        ("inputs: {a: {}}\nmatches: Refund ${a}", None),
    ],
)
def test_in_the_plan(keys, place):
    assert ignored(f"steps: [{{id: o, tool: get}}]\n{keys}") == ([(2, place)] if place else [])


def item_plan(items, keys):
    text = f"steps:\n- {{id: a, for_each: {items}, tool: greet, {keys}}}"
    box = Toolbox("items")
    box.read(name="greet")(greet)
    report = check_parsed(from_text(Plan, text), box.specs())
    return report.accepted().steps[0].for_each, [one.code for one in report.warnings]


def greet(name: str): ...


@pytest.mark.parametrize(
    ("items", "keys", "taken", "warnings"),
    [
        ("[{on: false}]", 'when: "${item.on}", args: {name: "is ${item.on}"}', [{"on": False}], []),
        ("[1, 2]", 'when: "${item} != 1", args: {name: "web-${item}"}', [1, 2], []),
        ("[007]", 'args: {name: "web-${item}"}', ["007"], []),
        ("[1]", 'when: "${item}", args: {name: "${item}"}', ["1"], ["AMBIGUOUS_NUMBER"]),
    ],
)
def test_an_item_becomes_text_only_where_it_must_and_never_unnoticed(items, keys, taken, warnings):
    assert item_plan(items, keys) == (taken, warnings)


@pytest.mark.parametrize("keys", ["for_each: [1], on_item_failure: skip", "fallback: {tool: get}"])
def test_under_continue_a_block_that_counts_on_being_undone(keys):
    box = Toolbox("writes")
    box.write(name="put", approval=False)(lambda: None)
    box.write(name="get", approval=False)(lambda: None)
    text = f"on_failure: continue\nsteps:\n- {{id: a, steps: [{{id: b, tool: put}}], {keys}}}"
    warnings = check_parsed(from_text(Plan, text), box.specs()).warnings
    assert ["is not compensated" in one.message for one in warnings] == [True]
