"""Validates a run's inputs against what its plan declares."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sagaplan.errors import BadInput
from sagaplan.plan.check import types
from sagaplan.plan.check.overlap import TypeOverlap
from sagaplan.plan.check.secret_types import holds_secret, mentions_secret, secrets_of_input
from sagaplan.plan.check.types import Type
from sagaplan.plan.check.values import ValueChecker, within_effort
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.effort import TooCostly
from sagaplan.plan.expr.environment import INPUTS
from sagaplan.plan.expr.references import describe
from sagaplan.plan.jsondata import clean, clean_text
from sagaplan.plan.model import Plan
from sagaplan.plan.parts import source_of
from sagaplan.plan.policy import Schema
from sagaplan.plan.problems import InvalidPlan
from sagaplan.plan.schemas import schema_error
from sagaplan.plan.sealed import has_sealed
from sagaplan.plan.source import Place

_BOOLEAN_WORDS = {
    **dict.fromkeys(["true", "yes", "y", "on", "1"], True),
    **dict.fromkeys(["false", "no", "n", "off", "0"], False),
}
_LEADING_ZEROS = re.compile(r"\+?(-?)0*(?=[0-9])")


def bind_inputs(plan: Plan, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the inputs with their defaults, or raise InvalidPlan with every problem.

    An input with a sealed secret is taken as it is. `sagaplan.secrets.given` validates it.
    """
    diagnostics, bound = Diagnostics(), {}
    with within_effort(diagnostics, [dict(given), plan.inputs]):
        bound = _bound(declared_inputs(plan, Diagnostics(source_of(plan))), given, diagnostics)
    if diagnostics.count:
        raise InvalidPlan(diagnostics.problems(), "The run's input")
    return bound


def _bound(declared: dict[str, Schema], given: Mapping[str, Any], diagnostics: Diagnostics) -> dict[str, Any]:
    checker = ValueChecker(diagnostics, TypeOverlap())
    for name in given:
        if name not in declared:
            hint = diagnostics.hint(str(name), declared, "inputs")
            diagnostics.problem(
                "UNKNOWN_INPUT", (INPUTS, str(name)), f"The plan has no input {name!r}.{hint}"
            )
    bound = {}
    for name, schema in declared.items():
        wanted = input_type(schema)
        if name in given and has_sealed(given[name]):
            bound[name] = given[name]
        elif name in given:
            try:
                if holds_secret(secrets_of_input(schema)):
                    bound[name] = _secret_input(_as_json(given[name]), wanted, name, diagnostics)
                else:
                    bound[name] = checker.validate(_as_json(given[name]), wanted, (INPUTS, name))
            except TooCostly:
                raise
            except BadInput as error:
                diagnostics.problem("NOT_JSON", (INPUTS, name), error.message)
        elif "default" in schema:
            bound[name] = schema["default"]
        else:
            message = f"The plan needs the input {name!r}: {wanted.describe()}. Give it a value."
            diagnostics.problem("MISSING_INPUT", (INPUTS, name), message)
    return bound


def _secret_input(value: Any, wanted: Type, name: str, diagnostics: Diagnostics) -> Any:
    """Validate a value, and report its problems without quoting it."""
    private = Diagnostics()
    value = ValueChecker(private, TypeOverlap()).validate(value, wanted, (INPUTS, name))
    for problem in private.problems()[:1]:
        message = (
            f"The value does not fit the schema of {problem.path}, and is not shown because it is secret. "
            f"The input takes {wanted.describe()}; see its other rules in the plan."
        )
        diagnostics.problem(problem.code, (INPUTS, name), message)
    return value


def _as_json(value: Any) -> Any:
    cleaned = clean(value)
    try:
        json.dumps(value, allow_nan=False)
    except (ValueError, TypeError):
        raise BadInput("The value is not JSON. Give only finite numbers, and text for keys.") from None
    return json.loads(json.dumps(cleaned))


def input_type(schema: Schema) -> Type:
    """Return an input's type. A default of null makes the input nullable, whatever type it declares."""
    declared = types.of_schema(schema)
    return types.union([declared, types.NULL]) if schema.get("default", "") is None else declared


def declared_inputs(plan: Plan, diagnostics: Diagnostics) -> dict[str, Schema]:
    """Check the plan's input schemas, and return them with unquoted text restored to how it was written."""
    return declared_schemas(plan.inputs, (INPUTS,), diagnostics)


def declared_schemas(
    schemas: Mapping[str, Schema], where: Place, diagnostics: Diagnostics
) -> dict[str, Schema]:
    declared = {}
    for name, schema in schemas.items():
        place = (*where, name)
        schema = declared_schema(schema, place, diagnostics)
        if error := schema_error(schema):
            message = (
                f"An input is declared by a JSON Schema, such as {{type: string}}. This is not one ({error})."
            )
            diagnostics.problem("BAD_SCHEMA", place, message)
            schema = {key: value for key, value in schema.items() if key == "default"}
        elif "default" in schema:
            default = ValueChecker(diagnostics, TypeOverlap()).validate(
                schema["default"], input_type(schema), (*place, "default")
            )
            schema = schema | {"default": default}
        declared[name] = schema
    return declared


def declared_schema(schema: Any, place: Place, diagnostics: Diagnostics) -> Any:
    """Return a schema from a plan, with unquoted scalars restored to text where they must be text.

    This applies to the `enum` and `const` of a text value, and to titles, descriptions and patterns.
    """
    if not isinstance(schema, dict):
        return schema

    def original_text(value: Any, *keys: str | int) -> Any:
        return diagnostics.source.original_text((*place, *keys), value) or value

    result = {}
    is_text = schema.get("type") in ("string", ["string", "null"])
    for key, value in schema.items():
        if key in ("title", "description", "pattern") or (is_text and key == "const"):
            value = original_text(value, key)
        elif is_text and key == "enum" and isinstance(value, list):
            value = [original_text(choice, key, index) for index, choice in enumerate(value)]
        result[key] = declared_schema(value, (*place, key), diagnostics)
    return result


def read_value(text: str, schema: Schema | None, field: str | None = None) -> Any:
    """Parse a value from a command line as its declared type, or raise BadInput.

    If `field` is given, the schema describes an object, such as a tool's input, and the value is for that
    field. The text is returned unchanged if only text is valid. If the type is unknown, valid JSON is parsed
    as JSON.
    """
    text = clean_text(text)
    wanted = input_type(schema or {})
    if field is not None:
        wanted = wanted.field(field) or types.UNKNOWN
    candidates = [value for value in _interpretations(text, wanted) if types.kind_of(value) in wanted.kinds]
    for value in candidates:
        if any(not option.errors(value) for option in wanted.having(types.kind_of(value))):
            return value
    if candidates:
        return candidates[0]
    form = ' Write it as JSON, as in ["a", "b"] or {"a": 1}.' if wanted.kinds & {"array", "object"} else ""
    got = "" if mentions_secret(schema) else f", but got {describe(text)}"
    raise BadInput(f"Expected {wanted.describe()}{got}.{form}", code="WRONG_TYPE")


def _interpretations(text: str, wanted: Type) -> list[Any]:
    """Return the values that the text could mean, with the most likely first."""
    candidates: list[Any] = []
    may_be_text = "string" in wanted.kinds
    source = text.strip()
    if not may_be_text and (padding := _LEADING_ZEROS.match(source)):
        source = padding.group(1) + source[padding.end() :]
    with suppress(ValueError, RecursionError, BadInput):
        value = _as_json(json.loads(source))
        # Parsing can lose information: 1.10 would lose a digit, and "x" would lose its quotes.
        lossy = isinstance(value, str) or (isinstance(value, int | float) and json.dumps(value) != source)
        if not (may_be_text and lossy):
            as_integer = isinstance(value, float) and value.is_integer() and "number" not in wanted.kinds
            candidates.append(int(value) if as_integer else value)
    candidates.append(text)
    if source.lower() in _BOOLEAN_WORDS:
        candidates.append(_BOOLEAN_WORDS[source.lower()])
    return candidates
