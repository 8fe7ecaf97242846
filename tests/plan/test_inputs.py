"""Inputs are held to their declarations, and typed values are read by them."""

from typing import Any

import pytest

from sagaplan.errors import BadInput
from sagaplan.plan.check.inputs import bind_inputs, read_value
from sagaplan.plan.loader import from_text
from sagaplan.plan.model import Plan
from sagaplan.plan.problems import InvalidPlan
from tests.plan.shop import checked, codes, tools

PLAN = from_text(
    Plan,
    """\
inputs:
  version: {type: string, default: 1.10}
  count: {type: integer, minimum: 1}
  note: {type: string, default: null}
  name: {type: string}
steps: []
""",
).plan_or_raise()


def test_defaults_are_filled_in_and_given_text_is_only_data() -> None:
    bound = bind_inputs(PLAN, {"count": 2, "name": "${not.a.reference"})
    assert bound == {"version": "1.10", "count": 2, "note": None, "name": "${not.a.reference"}


def test_every_bad_input_is_reported_at_once() -> None:
    with pytest.raises(InvalidPlan, match="Did you mean 'name'") as raised:
        bind_inputs(PLAN, {"nmae": "x", "version": 2, "count": 0, "note": float("nan")})
    assert {one.path: one.code for one in raised.value.problems} == {
        "inputs.nmae": "UNKNOWN_INPUT",
        "inputs.version": "WRONG_TYPE",
        "inputs.count": "BAD_VALUE",
        "inputs.note": "NOT_JSON",
        "inputs.name": "MISSING_INPUT",
    }


@pytest.mark.parametrize(
    ("declared", "code"),
    [("{type: str}", "BAD_SCHEMA"), ("string", "BAD_VALUE"), ("{type: integer, default: x}", "WRONG_TYPE")],
)
def test_the_check_finds_a_bad_declaration(declared: str, code: str) -> None:
    assert codes(checked(f"inputs: {{a: {declared}}}\nsteps: []\nresult: ${{inputs.a}}")) == [code]


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        *[(text, "string", text) for text in ("007", "1.10", "true", "null", '"a"', "[1]", " a ", "")],
        *[(text, "integer", 7) for text in ("7", "007", " +7 ", "7.0")],
        ("-0.50", "number", -0.5),
        ("Yes", "boolean", True),
        ("0", "boolean", False),
        ('["a", 1]', "array", ["a", 1]),
        ("null", ["string", "null"], None),
        ("12", ["string", "null"], "12"),
        ("12", ["string", "integer"], 12),
        ("12", None, 12),
        ('{"a": true}', None, {"a": True}),
        *[(text, None, text) for text in ("007", "1.10", "no", "NaN", "1e999")],
    ],
)
def test_typed_text_is_read_as_its_declared_type(text: str, kind: Any, value: Any) -> None:
    read = read_value(text, kind and {"type": kind})
    assert (type(read), read) == (type(value), value)


@pytest.mark.parametrize(
    ("text", "kind"),
    [("1,000", "integer"), ("1.5", "integer"), ("NaN", "number"), ("maybe", "boolean"), ("a,b", "array")],
)
def test_text_that_is_not_of_the_type_is_refused(text: str, kind: str) -> None:
    with pytest.raises(BadInput, match=text):
        read_value(text, {"type": kind})


def test_an_argument_is_read_through_its_tools_schema() -> None:
    schema = tools.specs()["take"].input_schema
    assert read_value("1.10", schema, "speed") == "1.10"
    assert read_value('{"sku": "a", "count": 1}', schema, "line") == {"sku": "a", "count": 1}
