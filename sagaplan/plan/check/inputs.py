"""A run's inputs, held to what its plan declares."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sagaplan.errors import BadInput
from sagaplan.plan.check import types
from sagaplan.plan.check.overlap import Overlap
from sagaplan.plan.check.types import Type
from sagaplan.plan.check.values import Values
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.expr.environment import INPUTS
from sagaplan.plan.expr.references import describe
from sagaplan.plan.jsondata import clean, clean_text
from sagaplan.plan.model import Plan
from sagaplan.plan.parts import source_of
from sagaplan.plan.policy import Schema
from sagaplan.plan.problems import InvalidPlan
from sagaplan.plan.schemas import schema_fault
from sagaplan.plan.source import Place

_FLAGS = {
    **dict.fromkeys(["true", "yes", "y", "on", "1"], True),
    **dict.fromkeys(["false", "no", "n", "off", "0"], False),
}
_PADDED = re.compile(r"\+?(-?)0*(?=[0-9])")


def bind_inputs(plan: Plan, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the inputs with their defaults, or raise InvalidPlan with every problem."""
    declared = declared_inputs(plan, Diagnostics(source_of(plan)))
    diagnostics = Diagnostics()
    values = Values(diagnostics, Overlap())
    for name in given:
        if name not in declared:
            hint = diagnostics.hint(str(name), declared, "inputs")
            diagnostics.problem(
                "UNKNOWN_INPUT", (INPUTS, str(name)), f"The plan has no input {name!r}.{hint}"
            )
    bound = {}
    for name, schema in declared.items():
        wanted = input_type(schema)
        if name in given:
            try:
                bound[name] = values.hold(_json(given[name]), wanted, (INPUTS, name))
            except BadInput as error:
                diagnostics.problem("NOT_JSON", (INPUTS, name), error.message)
        elif "default" in schema:
            bound[name] = schema["default"]
        else:
            message = f"The plan needs the input {name!r}: {wanted.describe()}. Give it a value."
            diagnostics.problem("MISSING_INPUT", (INPUTS, name), message)
    if diagnostics.count:
        raise InvalidPlan(diagnostics.problems(), "The run's input")
    return bound


def _json(value: Any) -> Any:
    cleaned = clean(value)
    try:
        json.dumps(value, allow_nan=False)
    except (ValueError, TypeError):
        raise BadInput("The value is not JSON. Give only finite numbers, and text for keys.") from None
    return json.loads(json.dumps(cleaned))


def input_type(schema: Schema) -> Type:
    """A default of null makes an input optional, whatever its type."""
    declared = types.of_schema(schema)
    return types.union([declared, types.NULL]) if schema.get("default", "") is None else declared


def declared_inputs(plan: Plan, diagnostics: Diagnostics) -> dict[str, Schema]:
    """Check what a plan says of its inputs, and return it with unquoted text as it was typed."""
    declared = {}
    for name, schema in plan.inputs.items():
        place = (INPUTS, name)
        schema = declared_schema(schema, place, diagnostics)
        if fault := schema_fault(schema):
            message = (
                f"An input is declared by a JSON Schema, such as {{type: string}}. This is not one ({fault})."
            )
            diagnostics.problem("BAD_SCHEMA", place, message)
            schema = {key: value for key, value in schema.items() if key == "default"}
        elif "default" in schema:
            default = Values(diagnostics, Overlap()).hold(
                schema["default"], input_type(schema), (*place, "default")
            )
            schema = schema | {"default": default}
        declared[name] = schema
    return declared


def declared_schema(schema: Any, place: Place, diagnostics: Diagnostics) -> Any:
    """A schema written in a plan, with the unquoted choices of a text value as they were typed."""
    if not isinstance(schema, dict):
        return schema

    def typed(value: Any, *keys: str | int) -> Any:
        return diagnostics.source.spelling((*place, *keys), value) or value

    result = {}
    is_text = schema.get("type") in ("string", ["string", "null"])
    for key, value in schema.items():
        if key in ("title", "description", "pattern") or (is_text and key == "const"):
            value = typed(value, key)
        elif is_text and key == "enum" and isinstance(value, list):
            value = [typed(choice, key, index) for index, choice in enumerate(value)]
        result[key] = declared_schema(value, (*place, key), diagnostics)
    return result


def read_value(text: str, schema: Schema | None, field: str | None = None) -> Any:
    """Read a value typed on a command line as its declared type, or raise BadInput.

    With `field`, the schema is an object's, such as a tool's input schema, and the value is that field's.
    Text stays as typed wherever text is all that fits. Of unknown type, JSON is read as JSON.
    """
    text = clean_text(text)
    wanted = input_type(schema or {})
    if field is not None:
        wanted = wanted.field(field) or types.UNKNOWN
    readings = [value for value in _readings(text, wanted) if types.kind_of(value) in wanted.kinds]
    for value in readings:
        if any(not option.errors(value) for option in wanted.having(types.kind_of(value))):
            return value
    if readings:
        return readings[0]
    form = ' Write it as JSON, as in ["a", "b"] or {"a": 1}.' if wanted.kinds & {"array", "object"} else ""
    raise BadInput(f"Expected {wanted.describe()}, but got {describe(text)}.{form}", code="WRONG_TYPE")


def _readings(text: str, wanted: Type) -> list[Any]:
    """What the text could mean, the likeliest first."""
    readings: list[Any] = []
    may_be_text = "string" in wanted.kinds
    source = text.strip()
    if not may_be_text and (padding := _PADDED.match(source)):
        source = padding.group(1) + source[padding.end() :]
    with suppress(ValueError, RecursionError, BadInput):
        value = _json(json.loads(source))
        # 1.10 would lose a digit as a number, and "x" its quotes as JSON.
        lossy = isinstance(value, str) or (isinstance(value, int | float) and json.dumps(value) != source)
        if not (may_be_text and lossy):
            whole = isinstance(value, float) and value.is_integer() and "number" not in wanted.kinds
            readings.append(int(value) if whole else value)
    readings.append(text)
    if source.lower() in _FLAGS:
        readings.append(_FLAGS[source.lower()])
    return readings
