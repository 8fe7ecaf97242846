"""Between JSON and a tool's Python values, by its annotations or by the schemas that it was given."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_type_hints

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    create_model,
)
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from pydantic_core import PydanticSerializationError, to_jsonable_python

from sagaplan.errors import BadInput, ToolDefinitionError
from sagaplan.plan.jsondata import clean, shorten
from sagaplan.plan.policy import Schema
from sagaplan.plan.schemas import SchemaMismatch, SchemaValidator, schema_error
from sagaplan.tools.context import Context
from sagaplan.tools.files import File

Function = Callable[..., Any]


class BadResult(BadInput):
    code = "INVALID_RESULT"


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def hints_of(function: Function) -> dict[str, Any]:
    function = inspect.unwrap(function)
    target = function if inspect.isroutine(function) else getattr(function, "func", type(function).__call__)
    try:
        return get_type_hints(target, include_extras=True)
    except NameError as error:
        raise ToolDefinitionError(
            f"An annotation cannot be read: {error}. Define the type at module level, before the tool."
        ) from None


def context_parameter(function: Function) -> str | None:
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        raise ToolDefinitionError(
            f"{function!r:.60} has no signature to read. Wrap it in a function."
        ) from None
    hints = hints_of(function)
    for name in parameters:
        if hints.get(name) in (Context, Context | None) or (name == "ctx" and name not in hints):
            return name
    return None


def _unknown(value: Any) -> Any:
    if isinstance(value, File):
        return value.describe()
    raise BadResult(f"a {type(value).__name__} cannot be written as JSON")


def _explain(error: ValidationError) -> str:
    places = ((".".join(map(str, fault["loc"])), fault["msg"]) for fault in error.errors()[:5])
    return "; ".join(f"{place}: {message}" if place else message for place, message in places)


def _field_names(schema: Schema) -> set[str]:
    return {
        name for part in (schema, *schema.get("$defs", {}).values()) for name in part.get("properties", {})
    }


class Returns:
    """What a function gives back."""

    def __init__(self, annotation: Any = Any, schema: Schema | None = None) -> None:
        self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        self._shape = None if schema is None else SchemaValidator(schema)
        # A compensation gets the result back as its type, so aliases are used only if they can be read too.
        self._by_alias = _field_names(self._schema_of("validation")) <= _field_names(
            self._schema_of("serialization")
        )
        self.schema = schema or self._schema_of("serialization", self._by_alias) or None

    def _schema_of(self, mode: JsonSchemaMode, by_alias: bool = True) -> Schema:
        return self._adapter.json_schema(mode=mode, by_alias=by_alias, schema_generator=_Untitled)

    def dump(self, value: Any) -> Any:
        try:
            typed = self._adapter.validate_python(value)
            data = self._adapter.dump_python(
                typed, mode="json", by_alias=self._by_alias, fallback=_unknown, warnings="error"
            )
            if self._shape:
                self._shape.validate(data)
        except ValidationError as error:
            raise BadResult(f"it does not fit the declared type: {_explain(error)}") from None
        except SchemaMismatch as error:
            raise BadResult(f"it does not fit the output schema: {error}") from None
        except UnicodeDecodeError:
            raise BadResult("it holds bytes that are not text; return them as a File") from None
        except (PydanticSerializationError, ValueError, RecursionError) as error:
            raise BadResult(shorten(str(error), 300)) from None
        return clean(data)

    def load(self, data: Any) -> Any:
        """Give stored JSON its declared type. What no longer fits stays JSON: an undo must still run."""
        try:
            return self._adapter.validate_python(data, strict=False, by_name=True)
        except ValidationError:
            return data


class Parameters:
    """What a tool takes, given as a JSON Schema."""

    def __init__(self, schema: Schema) -> None:
        if fault := schema_error(schema):
            raise ToolDefinitionError(f"The input schema is not valid JSON Schema ({fault}).")
        self.schema = schema
        self._shape = SchemaValidator(schema)

    def complete(self, args: dict[str, Any]) -> dict[str, Any]:
        """Return the final arguments, defaults filled in, or raise Misfit."""
        final: dict[str, Any] = self._shape.coerce(args)
        for name, field in self.schema.get("properties", {}).items():
            if name not in final and isinstance(field, dict) and "default" in field:
                final = self._with_default(final, name, field["default"])
        return final

    def _with_default(self, args: dict[str, Any], name: str, default: Any) -> dict[str, Any]:
        # Real schemas have defaults that they themselves refuse, such as null for a string.
        filled = {**args, name: default}
        try:
            self._shape.validate(filled)
        except SchemaMismatch:
            return args
        return filled

    def keywords(self, args: dict[str, Any]) -> dict[str, Any]:
        copy: dict[str, Any] = clean(args)
        return copy


class TypedParameters(Parameters):
    """What a tool takes, read from its annotations."""

    def __init__(self, function: Function) -> None:
        self._model = _model_of(function)
        schema = self._model.model_json_schema(schema_generator=_Untitled)
        schema.pop("title", None)
        self.schema = schema
        self._shape = SchemaValidator(schema)

    def complete(self, args: dict[str, Any]) -> dict[str, Any]:
        given = self._shape.coerce(args)
        dumped = self._validate(given).model_dump(mode="json", by_alias=True, round_trip=True, warnings=False)
        final: dict[str, Any] = _filled(given, clean(dumped))
        return final

    def keywords(self, args: dict[str, Any]) -> dict[str, Any]:
        values = self._validate(clean(args))
        return {str(field.alias): getattr(values, name) for name, field in self._model.model_fields.items()}

    def _validate(self, args: dict[str, Any]) -> BaseModel:
        try:
            return self._model.model_validate(args, strict=False)
        except ValidationError as error:
            raise SchemaMismatch(_explain(error)) from None


def _filled(given: Any, dumped: Any) -> Any:
    """Add defaults but keep what was given, so that a validator is never applied to its own output."""
    if isinstance(given, dict) and isinstance(dumped, dict):
        return dumped | {key: _filled(value, dumped.get(key)) for key, value in given.items()}
    if isinstance(given, list) and isinstance(dumped, list) and len(given) == len(dumped):
        return list(map(_filled, given, dumped))
    return given


def _model_of(function: Function) -> type[BaseModel]:
    hints, hidden = hints_of(function), context_parameter(function)
    fields: dict[str, Any] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if name == hidden:
            continue
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ToolDefinitionError(
                f"The parameter {parameter} cannot be passed by name. Name each argument, or use tools.add."
            )
        default = ... if parameter.default is parameter.empty else parameter.default
        if default is not ... and not isinstance(default, FieldInfo):
            to_jsonable_python(default)
        # Aliased, so that an argument may be called `json`, `copy` or `_from`.
        fields[f"field_{len(fields)}"] = (Annotated[hints.get(name, Any), Field(alias=name)], default)
    return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)


UNDECLARABLE = (PydanticUserError, PydanticSerializationError)
"""What pydantic raises for a type or a default that has no JSON form."""
