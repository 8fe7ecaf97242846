"""No schema and no plan makes unbounded work, and a harmless one means what it always did."""

import re
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from sagaplan import Plan
from sagaplan.plan import limits
from sagaplan.plan.check import check_stored
from sagaplan.plan.check.inputs import bind_inputs
from sagaplan.plan.checked import CheckedPlan
from sagaplan.plan.effort import TooCostly
from sagaplan.plan.patterns import UnusablePattern, matches
from sagaplan.plan.problems import InvalidPlan
from sagaplan.plan.schemas import SchemaValidator
from tests.plan.shop import codes, tools
from tests.support.fixtures import SLOW, STUCK


def doubling(keyword, levels):
    """Definitions that each use the next one twice."""
    chain = {f"d{n}": {keyword: [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(levels)}
    return {"$defs": chain | {f"d{levels}": {"type": "string"}}}


def unevaluated(levels):
    schema = {"properties": {"a": True}}
    for _ in range(levels):
        schema = {"allOf": [schema], "unevaluatedProperties": False}
    return schema


NAMES = {"patternProperties": {SLOW: True}}
COSTLY = {
    "pattern": ({"pattern": SLOW}, STUCK),
    "under not": ({"not": {"pattern": SLOW}}, STUCK),
    "under another draft": (
        {"items": {"$schema": "http://json-schema.org/draft-07/schema#", "pattern": SLOW}},
        [STUCK],
    ),
    "patternProperties": (NAMES, {STUCK: 1}),
    "additionalProperties": ({"additionalProperties": False, **NAMES}, {STUCK: 1}),
    "unevaluatedProperties": ({"unevaluatedProperties": False, **NAMES}, {STUCK: 1}),
    "propertyNames": ({"propertyNames": {"pattern": SLOW}}, {STUCK: 1}),
    "many texts that are each quick": ({"items": {"pattern": SLOW}}, [STUCK[-15:]] * 20_000),
    "nested counts": ({"pattern": "((a{999}){999}){999}"}, "a"),
    "counts behind a comment": ({"pattern": "(?#[)((a{999}){999}){999}(?#])"}, "a"),
    "a long pattern": ({"pattern": "(a|b)" * 30_000}, "a"),
    "nested unevaluatedProperties": (unevaluated(20), {"a": 1}),
    "doubling references": (doubling("oneOf", 8) | {"items": {"$ref": "#/$defs/d0"}}, [1.5] * 100),
}


@pytest.mark.parametrize("name", COSTLY)
def test_a_costly_schema_refuses_the_value_and_names_the_limit(name, hurry):
    schema, value = COSTLY[name]
    with pytest.raises(TooCostly, match=r"limit|too intricate"):
        SchemaValidator(schema).validate(value)


@pytest.mark.parametrize("name", ["pattern", "patternProperties", "propertyNames"])
def test_the_check_and_a_runs_inputs_report_it_at_its_place(name, hurry):
    schema, value = COSTLY[name]
    schema = {"type": "object" if isinstance(value, dict) else "string", **schema}

    (problem,) = tools.check({"inputs": {"x": schema | {"default": value}}, "steps": []}).problems
    with pytest.raises(InvalidPlan) as refusal:
        bind_inputs(Plan(inputs={"x": schema}, steps=[]), {"x": value})

    assert (problem.code, problem.path) == ("LIMIT", "inputs.x.default")
    assert [(one.code, one.path) for one in refusal.value.problems] == [("LIMIT", "inputs.x")]


INTRICATE = "((a{999}){999}){999}"


@pytest.mark.parametrize(
    "pattern",
    [r"^.{100001,}$", r"\A[a-z]{100001}\Z", r"(?s)^a\w{100000,100002}?$", r"^[\s\S]{3000,}", r"^a{3000}a*b"],
)
def test_a_large_count_of_single_characters_just_works(pattern):
    for text in ("a" * 100_000, "a" * 100_001, "a" * 100_004, "a" * 100_001 + "b", "\n" + "a" * 100_001):
        assert matches(pattern, text) == bool(re.search(pattern, text))
    plan = {"steps": [{"id": "q", "ask": "Text?", "returns": {"type": "string", "pattern": pattern}}]}
    assert tools.check(plan).ok


@pytest.mark.parametrize(
    "pattern", ["a{100001}", "(?m)^[^b]{100001}", "^a*a{100001}b", "^(a|a){100001}b", r"\b[^b]{100001}"]
)
def test_a_large_count_that_could_be_slow_is_refused(pattern):
    with pytest.raises(TooCostly, match="too intricate"):
        matches(pattern, "a")


def test_an_intricate_pattern_is_reported_where_it_is_written_beside_other_problems():
    text = {"type": "string", "pattern": INTRICATE}
    steps = [
        {"id": "q", "ask": "Which?", "returns": {"type": "object", "patternProperties": {INTRICATE: text}}},
        {"id": "b", "steps": [{"id": "r", "receive": "it", "returns": {"properties": {"pattern": text}}}]},
        {"id": "c", "value": ["${q.name}", "${nobody}"]},
    ]
    problems = tools.check({"inputs": {"x": text | {"default": "a"}}, "steps": steps}).problems

    assert sorted(one.code for one in problems) == ["LIMIT"] * 5 + ["UNKNOWN_STEP"]
    assert {"inputs.x.pattern", "inputs.x.default"} < {one.path for one in problems}
    with pytest.raises(InvalidPlan, match="too intricate"):
        bind_inputs(Plan(inputs={"x": text}, steps=[]), {"x": "a"})
    assert check_stored(Plan.model_validate({"inputs": {"x": text}, "steps": steps[:2]}), tools.specs()).ok


@pytest.mark.parametrize("reading", [f"${{inputs.x.{STUCK}}}", f"${{len(inputs.x.{STUCK}) + 1}}"])
def test_a_reference_cannot_make_the_check_match_for_ever(reading, hurry):
    plan = {"inputs": {"x": {"type": "object", **NAMES}}, "steps": [], "result": reading}
    assert codes(tools.check(plan)) == ["LIMIT"]


def test_one_check_has_one_limit_however_many_patterns_it_meets(hurry):
    inputs = {f"x{n}": {"type": "string", "pattern": f"{SLOW}|{n}", "default": STUCK} for n in range(500)}
    assert codes(tools.check({"inputs": inputs, "steps": []})) == ["LIMIT"]


def test_a_check_stops_at_its_time_however_large_the_plan_is(monkeypatch):
    monkeypatch.setattr(limits, "CHECK_SECONDS", -1)
    numbers = {"type": "array", "items": {"minimum": 0}, "default": [1] * 100}
    (problem,) = tools.check({"inputs": {"x": numbers}, "steps": []}).problems
    assert "Applying the schemas takes more than the limit" in problem.message


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"allOf": [{"$ref": "#/$defs/a"}]}}, "$ref": "#/$defs/a"},
        doubling("allOf", 40) | {"$ref": "#/$defs/d0"},
    ],
)
def test_references_that_loop_or_double_do_not_refuse_a_fitting_value(schema):
    assert tools.check({"inputs": {"x": schema | {"default": "text"}}, "steps": []}).ok


def test_the_limit_grows_with_the_value(hurry):
    rows = {"uniqueItems": True, "items": {"properties": {"id": {"pattern": r"^\w+-\d+$"}}}}
    values = [{"id": f"row-{n}"} for n in range(3 * limits.SCHEMA_STEPS)]
    assert SchemaValidator(rows).errors(values) == []
    assert [error.validator for error in SchemaValidator(rows).errors([*values, values[7]])] == [
        "uniqueItems"
    ]


PIECES = (
    r"a b é 1 - . ^ $ | ( ) (?: (?= (?! (?<= (?<! (?# [ [^ ] { } {2} {,2} {e<=1} * + ? \w \W \d \s \S \b \1"
)
PATTERNS = st.lists(st.sampled_from([*PIECES.split(), "[:alpha:]", r"\p{L}"]), max_size=6).map("".join)


@given(st.lists(PATTERNS, min_size=10, max_size=10), st.lists(st.text("abé1-_ {}[:\n\x1c²", max_size=4)))
def test_a_pattern_means_what_it_means_to_python(patterns, texts):
    with warnings.catch_warnings(action="ignore"):
        for pattern in patterns:
            try:
                compiled = re.compile(pattern)
            except re.error:
                with pytest.raises(UnusablePattern):
                    matches(pattern, "")
            else:
                assert [matches(pattern, one) for one in texts] == [
                    bool(compiled.search(one)) for one in texts
                ]


SCALARS = st.sampled_from([0, 1, 1.0, 2, 2.0, True, False, None, "a", "b"])
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=4,
)
SIMPLE = st.sampled_from([True, False, {"type": "string"}, {"enum": [1, False, 2, "a"]}])


def _schemas(inner):
    keywords = {
        "properties": st.fixed_dictionaries({"a": SIMPLE}),
        "patternProperties": st.fixed_dictionaries({"^[ab]": SIMPLE}),
        "prefixItems": st.lists(SIMPLE, min_size=1, max_size=2),
        "uniqueItems": st.booleans(),
        **dict.fromkeys(
            ["additionalProperties", "unevaluatedProperties", "unevaluatedItems", "contains"], SIMPLE
        ),
        **dict.fromkeys(["allOf", "anyOf"], st.lists(inner, min_size=1, max_size=2)),
    }
    names = st.lists(st.sampled_from(list(keywords)), max_size=3)
    return names.flatmap(lambda chosen: st.fixed_dictionaries({name: keywords[name] for name in chosen}))


@given(_schemas(_schemas(SIMPLE)), st.lists(VALUES, min_size=4, max_size=4))
def test_the_bounded_keywords_give_the_verdicts_of_the_library(schema, values):
    for value in values:
        assert (not SchemaValidator(schema).errors(value)) == Draft202012Validator(schema).is_valid(value)


FIRST = {"id": "t", "value": "x"}
OVER = {
    "in one text": {"steps": [FIRST, {"id": "b", "value": "${t}" * 21}]},
    "alternatives": {"steps": [FIRST, {"id": "b", "value": "${t" + " ?? t" * 20 + "}"}]},
    "conditions": {"steps": [FIRST, {"id": "b", "wait": 1, "when": ['${t} == "x"'] * 21}]},
    "in a block": {"steps": [FIRST, {"id": "b", "steps": [{"id": "c", "value": ["${t}"] * 21}]}]},
    "in the result": {"steps": [FIRST], "result": ["${t}"] * 21},
    "edges": {"steps": [{"id": f"s{n}", "wait": 1, "after": [f"s{m}" for m in range(n)]} for n in range(7)]},
}


@pytest.mark.parametrize("name", OVER)
def test_too_many_references_are_refused_but_a_stored_plan_keeps_them(name, monkeypatch):
    stored = tools.check(OVER[name]).accepted()
    monkeypatch.setattr(limits, "REFERENCES", 20)
    monkeypatch.setattr(limits, "EDGES", 20)

    (problem,) = tools.check(OVER[name]).problems
    assert problem.message == (limits.TOO_MANY_EDGES if name == "edges" else limits.TOO_MANY_REFERENCES)
    assert check_stored(stored, tools.specs()).ok


def test_text_that_only_looks_like_references_does_not_count(monkeypatch):
    monkeypatch.setattr(limits, "REFERENCES", 20)
    assert tools.check({"steps": [], "result": "$${HOME} ?? " * 100}).ok


def test_the_engine_goes_through_a_repeated_reference_once():
    plan = tools.check({"steps": [FIRST, {"id": "b", "value": "${t}" * 500}]}).accepted()
    step = CheckedPlan(plan).steps["b"]
    assert (len(step.references), list(step.alternatives())) == (1, [["t"]])
