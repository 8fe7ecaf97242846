"""What a tool takes: making its arguments final, and getting its Python values back from them.

Arguments are validated once, and their JSON form is final. The function may run days later in another
process, so its values are rebuilt there, and used only if their JSON form is the final one.
"""

import dataclasses
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import PydanticUndefined, core_schema

from sagaplan.errors import ToolDefinitionError
from sagaplan.plan.check.secret_types import holds_secret, secrets_in, secrets_of, without_secret_defaults
from sagaplan.plan.check.types import Type
from sagaplan.plan.expr.conditions import json_equal
from sagaplan.plan.jsondata import clean
from sagaplan.plan.policy import Schema
from sagaplan.plan.schemas import SchemaMismatch, SchemaValidator, schema_error
from sagaplan.secrets import scrubbing
from sagaplan.tools.canonical import (
    Aliases,
    Default,
    Writer,
    agrees,
    default_paths,
    has_json_form,
    unmarked,
    without_defaults_at,
)
from sagaplan.tools.docstrings import split_docstring, with_descriptions
from sagaplan.tools.functions import Function, bound_keywords, context_parameter, hints_of, parameters_of
from sagaplan.tools.signature import UntitledSchema, explain
from sagaplan.tools.simple_types import is_simple

Json = dict[str, Any]


class NotRepeatable(SchemaMismatch):
    """No input makes the tool's validators give a final value again."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name}: validating it again gives another value.")
        self.name = name


@dataclasses.dataclass(frozen=True)
class Arguments:
    """The outcome of validating a call's arguments."""

    given: Json
    form: Json
    """The final arguments, with their defaults marked."""
    keywords: dict[str, Any]
    """The Python values to call the function with."""

    @property
    def final(self) -> Json:
        final: Json = unmarked(self.form)
        return final

    @property
    def defaults(self) -> list[str]:
        """The dotted paths of the defaults, outermost first."""
        return [".".join(path) for path in sorted(default_paths(self.form), key=len)]

    def without_secret_defaults(self, declared: Type) -> "Arguments":
        if not (secrets := secrets_in(self.final, declared)):
            return self
        return dataclasses.replace(self, form=without_defaults_at(self.form, secrets))

    def with_defaults_of(self, earlier: Json) -> Json:
        """The final arguments, but with each earlier one that differs from them only in its defaults."""
        return self.final | {
            name: value
            for name, value in earlier.items()
            if name in self.form and agrees(self.form[name], value, any_default=True)
        }


class Parameters:
    """What a tool takes, given as a JSON Schema."""

    is_simple = False
    """Whether validating small arguments is certain to be brief."""

    def __init__(self, function: Function, schema: Schema, *, known_valid: bool = False) -> None:
        if not known_valid and (fault := schema_error(schema)):
            raise ToolDefinitionError(f"The input schema is not valid JSON Schema ({fault}).")
        self._bound = bound_keywords(function)
        self._named = {one.name for one in parameters_of(function) if one.kind is not one.VAR_KEYWORD}
        self.schema = _without(schema, self._bound)
        self._shape = SchemaValidator(self.schema)

    def described(self, docstring: str) -> tuple[str, Schema]:
        """Return the tool's description and input schema, with each argument's description in the schema."""
        return docstring, self.schema

    def validate(self, args: Json) -> Arguments:
        """Make arguments final, or raise SchemaMismatch. A validator of the tool's may raise anything."""
        given = self._coerce(args)
        defaults = {
            name: field["default"]
            for name, field in self.schema.get("properties", {}).items()
            if name not in given and isinstance(field, dict) and "default" in field
        }
        # Real schemas have defaults that they themselves refuse, such as null for a string.
        valid: Json = {}
        for name, default in clean(defaults).items():
            if not self._shape.errors(given | valid | {name: default}):
                valid[name] = default
        form = given | {name: Default(default) for name, default in valid.items()}
        return Arguments(given, form, self._sent(given | valid, given))

    def complete(self, args: Json) -> Json:
        """Return the final arguments, without the secret defaults that only a call may see."""
        return self.validate(args).without_secret_defaults(secrets_of(self.schema)).final

    def keywords(self, final: Json, given: Json) -> dict[str, Any]:
        """Rebuild the Python values of arguments that `validate` made final, or raise SchemaMismatch."""
        self._shape.validate(final)
        added = {name: value for name, value in self.validate(final).keywords.items() if name not in final}
        return self._sent(final, given) | added

    def unvalidated_keywords(self, args: Json) -> dict[str, Any]:
        """The Python values of arguments as 0.1 stored them: filled in, but not yet through validators."""
        writer = Writer(Aliases())
        bound = {name: writer.write(value) for name, value in self._bound.items() if has_json_form(value)}
        free = {
            name: value for name, value in args.items() if name not in bound or not agrees(bound[name], value)
        }
        return self.validate(free).keywords

    def _sent(self, final: Json, given: Json) -> Json:
        """Leave out the defaults that the other side will supply.

        A function that names a parameter has no other way to learn the schema's default.
        """
        fields = self.schema.get("properties", {})

        def is_supplied(name: str) -> bool:
            field = fields.get(name)
            return (
                isinstance(field, dict) and "default" in field and json_equal(field["default"], final[name])
            )

        sent = (name for name in final if name in given or name in self._named or not is_supplied(name))
        return {name: clean(final[name]) for name in sent}

    def _coerce(self, args: Json) -> Json:
        if fixed := sorted(self._bound.keys() & args.keys()):
            raise SchemaMismatch(f"{fixed[0]}: the tool's author has fixed this argument. Leave it out.")
        given: Json = self._shape.coerce(args)
        return given


def _without(schema: Schema, names: Json) -> Schema:
    trimmed = dict(schema)
    if "properties" in schema:
        trimmed["properties"] = {key: one for key, one in schema["properties"].items() if key not in names}
    if "required" in schema:
        trimmed["required"] = [key for key in schema["required"] if key not in names]
    return trimmed


class _InputSchema(UntitledSchema):
    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        if has_json_form(schema.get("default")):
            return super().default_schema(schema)
        return self.generate_inner(schema["schema"])


@dataclasses.dataclass(frozen=True)
class _Parameter:
    name: str
    field: str
    """Its name in the model, where a parameter could not be called `json`, `copy` or `_from`."""
    python_has_default: bool
    required: bool


class TypedParameters(Parameters):
    """What a tool takes, read from its annotations."""

    def __init__(self, function: Function) -> None:
        self._bound = bound_keywords(function)
        self._model, self._parameters = _model_of(function)
        self._aliases = Aliases(self._model.__pydantic_core_schema__)
        self.schema = without_secret_defaults(self._model.model_json_schema(schema_generator=_InputSchema))
        self.schema.pop("title", None)
        self._secrets = secrets_of(self.schema)
        self.is_simple = is_simple(self._model.__pydantic_core_schema__, self.schema)
        self._shape = SchemaValidator(self.schema)

    def described(self, docstring: str) -> tuple[str, Schema]:
        fields = self.schema.get("properties", {})
        keys = {one.name: key for key, one in self._parameters.items() if key in fields}
        undescribed = [name for name, key in keys.items() if "description" not in fields[key]]
        rest, said = split_docstring(docstring, undescribed)
        return rest, with_descriptions(self.schema, {keys[name]: text for name, text in said.items()})

    def validate(self, args: Json) -> Arguments:
        given = self._coerce(self._under_aliases(args))
        values, form = self._validate(given)
        return Arguments(given, form, self._keywords(values, form))

    def keywords(self, final: Json, given: Json) -> dict[str, Any]:
        if unknown := sorted(final.keys() - self._parameters.keys()):
            raise SchemaMismatch(f"{unknown[0]}: there is no such parameter")
        source = {
            key: given.get(key, final[key]) for key in final if key in given or self._parameters[key].required
        }
        values, form = self._validate(source)
        for key in final:
            if key not in form or not agrees(form[key], final[key]):
                rebuilt = self._rebuild(source, key, form.get(key), final[key])
                _copy_fields_set(values[key], rebuilt)
                values[key] = rebuilt
        return self._keywords(values, final)

    def _rebuild(self, source: Json, key: str, form: Any, final: Any) -> Any:
        """The value of an argument that came out differently this time, as a default_factory's does."""
        for candidate in (_with_changed_defaults(source.get(key), form, final), final):
            # A validator may refuse its own output with any exception.
            with suppress(Exception):
                values, forms = self._validate(source | {key: candidate})
                if agrees(forms[key], final):
                    return values[key]
        raise NotRepeatable(key)

    def _validate(self, args: Json) -> tuple[dict[str, Any], Json]:
        """Return the value of each parameter, and their JSON form."""
        try:
            model = self._model.model_validate(
                clean(args), strict=False, by_name=self._aliases.has_paths or None
            )
        except ValidationError as error:
            raise SchemaMismatch(explain(error)) from None
        for field in model.model_fields_set:
            # Pydantic validates an Iterable only as it is read.
            if type(lazy := getattr(model, field)).__name__ == "ValidatorIterator":
                vars(model)[field] = list(lazy)
        values = {key: getattr(model, one.field) for key, one in self._parameters.items()}
        form = Writer(self._aliases, args, self._secrets).write(model)
        if holds_secret(self._secrets):
            # A default may be a secret that the call has not met before.
            scrubbing.note(list(secrets_in(unmarked(form), self._secrets).values()))
        return values, form

    def _keywords(self, values: dict[str, Any], final: Json) -> dict[str, Any]:
        return {
            one.name: values[key]
            for key, one in self._parameters.items()
            if key in final or not one.python_has_default
        }

    def _under_aliases(self, args: Json) -> Json:
        """Take an aliased parameter under any of its names. Plans that 0.1 accepted use the Python one."""
        renamed = {
            other: key
            for key, one in self._parameters.items()
            for other in (one.name, *self._aliases.keys(self._model, one.field)[:-1])
            if key not in args and other not in self._parameters
        }
        return {renamed.get(name, name): value for name, value in args.items()}


def _with_changed_defaults(given: Any, form: Any, final: Any) -> Any:
    """What was given, plus each default that came out otherwise than in `final`."""
    if given is None:
        return final
    if isinstance(given, dict) and isinstance(form, dict) and isinstance(final, dict):
        changed = (key for key in final if key in form and not agrees(form[key], final[key]))
        return given | {key: _with_changed_defaults(given.get(key), form[key], final[key]) for key in changed}
    if isinstance(given, list) and isinstance(form, list) and isinstance(final, list):
        return list(map(_with_changed_defaults, given, form, final))
    return given


def _copy_fields_set(original: Any, rebuilt: Any) -> None:
    """Make each rebuilt model remember which fields were really given."""
    if type(original) is not type(rebuilt):
        return
    if isinstance(rebuilt, BaseModel):
        object.__setattr__(rebuilt, "__pydantic_fields_set__", set(original.model_fields_set))
    for pair in zip(_parts(original), _parts(rebuilt), strict=False):
        _copy_fields_set(*pair)


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, BaseModel):
        yield from vars(value).values()
    elif dataclasses.is_dataclass(value):
        yield from (getattr(value, field.name, None) for field in dataclasses.fields(value))
    elif isinstance(value, dict):
        yield from value.values()
    elif isinstance(value, list | tuple):
        yield from value


def _model_of(function: Function) -> tuple[type[BaseModel], dict[str, _Parameter]]:
    """A model of the function's parameters, and those parameters by the key that a plan gives."""
    hints, hidden = hints_of(function), context_parameter(function)
    fields: dict[str, Any] = {}
    parameters: dict[str, _Parameter] = {}
    for parameter in parameters_of(function):
        if parameter.name == hidden:
            continue
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ToolDefinitionError(
                f"The parameter {parameter} cannot be passed by name. Name each argument, or use tools.add."
            )
        hint = hints.get(parameter.name, Any)
        default: Any = PydanticUndefined if parameter.default is parameter.empty else parameter.default
        info = FieldInfo.from_annotated_attribute(hint, default)
        if (key := _key_of(parameter, info)) in parameters:
            raise ToolDefinitionError(f"Two parameters are given as {key!r}. Change the alias of one.")
        plain = parameter.default is not parameter.empty and not isinstance(default, FieldInfo)
        parameters[key] = _Parameter(parameter.name, f"field_{len(fields)}", plain, info.is_required())
        alias = Field(validation_alias=info.validation_alias or key)
        fields[parameters[key].field] = (Annotated[hint, alias], default)
    model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
    _give_factories_parameter_names(model, {one.field: one.name for one in parameters.values()})
    return model, parameters


def _give_factories_parameter_names(model: type[BaseModel], names: dict[str, str]) -> None:
    """A `default_factory` that takes the earlier values knows them by the names of the parameters."""

    def renaming(factory: Any) -> Callable[[Json], Any]:
        return lambda data: factory({names[field]: value for field, value in data.items()})

    if fields := [one for one in model.model_fields.values() if one.default_factory_takes_validated_data]:
        for field in fields:
            field.default_factory = renaming(field.default_factory)
        model.model_rebuild(force=True)


def _key_of(parameter: inspect.Parameter, info: FieldInfo) -> str:
    alias = info.validation_alias or parameter.name
    for choice in getattr(alias, "choices", [alias]):
        if len(path := getattr(choice, "path", [choice])) == 1:
            return str(path[0])
    raise ToolDefinitionError(
        f"The parameter {parameter.name!r} is read from a path, which a plan cannot give. Use a plain alias."
    )
