"""Whatever text or data comes in, the answer is a result or a located problem."""

import json
from typing import Any

from hypothesis import given, settings
from hypothesis import strategies as st

from sagaplan.plan.check import check
from sagaplan.plan.expr.conditions import Condition, parse_condition
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.expr.references import Constant, Path, Reference, Wildcard, parse_text, resolve
from sagaplan.plan.loader import from_text
from sagaplan.plan.model import Plan
from tests.plan.promises import hold_parsers, hold_plan_text, hold_report
from tests.plan.shop import EVERYTHING, tools

SPECS = tools.specs()
PIECES = [*'${}[]".*?-, \\\n0a订', "${", "$${", "??", "null", "true", "==", "<=", " in ", "1e999", "\ud800"]

near_syntax = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)
words = st.sampled_from(["order", "find", "take", "${order}", "${item.sku}", "${order.lines}", "object", "#"])
keys = st.sampled_from(
    ["id", "tool", "args", "value", "type", "$ref", "enum", "items", "properties", "steps"]
)
constants = st.none() | st.booleans() | st.integers() | st.text(max_size=5)
anything = st.recursive(
    constants | st.floats() | words | near_syntax,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys | st.integers(), inner, max_size=3),
    max_leaves=6,
)
segments = st.text(max_size=4) | st.integers(-99, 99) | st.just(Wildcard.ALL)
paths = st.builds(Path, st.sampled_from(["a", "订单", "x-1"]), st.lists(segments, max_size=4).map(tuple))
references = st.builds(
    Reference, st.lists(paths, min_size=1, max_size=3).map(tuple), st.none() | constants.map(Constant)
)


def written(reference: Reference) -> str:
    default = [json.dumps(reference.default.value)] if reference.default else []
    return f"${{{' ?? '.join([*map(str, reference.paths), *default])}}}"


@settings(max_examples=300)
@given(near_syntax | st.text())
def test_any_text_parses_or_gives_a_located_problem(text: str) -> None:
    hold_parsers(text)


@given(references, st.sampled_from(["==", "!=", "<", "<=", ">", ">=", "in"]), constants)
def test_references_and_conditions_read_back_as_written(reference: Reference, op: str, value: Any) -> None:
    assert parse_text(f"a {written(reference)}") == ("a ", reference)
    condition = parse_condition(f"{written(reference)} {op} {json.dumps(value)}")
    assert condition == Condition(reference, op, Constant(value))


@given(near_syntax)
def test_escaped_text_and_results_are_never_read_as_references(text: str) -> None:
    assert resolve(text.replace("${", "$${"), Environment()) == text
    assert resolve("${a}", Environment(results={"a": text})) == text


@settings(max_examples=200)
@given(st.data())
def test_the_check_never_raises_whatever_replaces_a_part_of_a_plan(data: st.DataObject) -> None:
    holder: Any = {"plan": from_text(Plan, EVERYTHING).plan_or_raise().document()}
    part, key = holder, "plan"
    while isinstance(part[key], dict | list) and part[key] and data.draw(st.sampled_from([1, 1, 1, 1, 1, 0])):
        part = part[key]
        choices = list(part) if isinstance(part, dict) else range(len(part))
        key = data.draw(st.sampled_from([*choices, *["steps"] * 10 * ("steps" in choices)]))
    part[key] = data.draw(anything)
    hold_report(check(holder["plan"], SPECS), SPECS)


@given(st.integers(0, len(EVERYTHING)), st.integers(0, 20), near_syntax | st.text(max_size=5))
def test_the_loader_never_raises_whatever_is_typed_into_a_file(at: int, cut: int, typed: str) -> None:
    hold_plan_text(EVERYTHING[:at] + typed + EVERYTHING[at + cut :], SPECS)
