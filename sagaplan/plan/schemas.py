"""Holding values to JSON Schemas, with no network."""

from functools import cached_property
from typing import Any

from jsonschema import Draft7Validator, Draft202012Validator
from jsonschema.exceptions import SchemaError, ValidationError, best_match
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry

from sagaplan.errors import BadInput
from sagaplan.plan.jsondata import shorten
from sagaplan.plan.policy import Schema


class Misfit(BadInput):
    code = "INVALID_ARGUMENTS"


def schema_fault(schema: Any) -> str | None:
    """Say why this is no usable JSON Schema, if it is not."""
    if not isinstance(schema, dict):
        return "a schema must be an object"
    try:
        _dialect(schema).check_schema(schema)
    except SchemaError as error:
        return f"at {error.json_path}: {shorten(error.message, 200)}"
    return None


def _dialect(schema: Schema) -> type[Validator]:
    if "$schema" in schema:
        return validator_for(schema, default=Draft202012Validator)
    return (
        Draft202012Validator
        if Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(schema)
        else Draft7Validator
    )


class Shape:
    """A JSON Schema, compiled once."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @cached_property
    def _validator(self) -> Validator:
        # An empty registry, because the default one fetches remote references.
        return _dialect(self.schema)(self.schema, registry=Registry())

    def fit(self, value: Any) -> Any:
        """Return the value, with numbers written out where only text fits, or raise Misfit."""
        errors = list(self._validator.iter_errors(value))
        if errors:
            for error in errors:
                value = _write_numbers(value, error)
            self.hold(value)
        return value

    def hold(self, value: Any) -> None:
        """Raise Misfit unless the value fits as it is."""
        if errors := list(self._validator.iter_errors(value)):
            raise Misfit("; ".join(_explain(best_match([error])) for error in errors[:5]))


def _write_numbers(value: Any, error: ValidationError) -> Any:
    for inner in error.context or ():
        value = _write_numbers(value, inner)
    wants_text = error.validator == "type" and "string" in str(error.validator_value)
    if wants_text and type(error.instance) in (int, float):
        return _replace(value, list(error.absolute_path), str(error.instance))
    return value


def _replace(value: Any, path: list[Any], new: Any) -> Any:
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = _replace(value[path[0]], path[1:], new)
    return copy


def _explain(error: ValidationError) -> str:
    place = error.json_path.removeprefix("$").removeprefix(".")
    return f"{place}: {shorten(error.message, 200)}" if place else shorten(error.message, 200)
