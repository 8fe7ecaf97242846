"""What a tool gives back: between its Python values and JSON."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import tee
from typing import Any

from pydantic import PydanticUserError, SecretStr, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue
from pydantic_core import PydanticSerializationError, core_schema, to_jsonable_python

from sagaplan.errors import BadInput
from sagaplan.plan import limits
from sagaplan.plan.check.secret_types import secrets_of
from sagaplan.plan.jsondata import clean, shorten
from sagaplan.plan.policy import Schema
from sagaplan.plan.schemas import SchemaMismatch, SchemaValidator
from sagaplan.plan.sealed import MASK, has_mask
from sagaplan.secrets.vault import SECRET_CLASSES, Vault
from sagaplan.tools.files import File


class BadResult(BadInput):
    code = "INVALID_RESULT"


class UntitledSchema(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _ResultSchema(UntitledSchema):
    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        """Some versions of pydantic describe a Decimal as any text, which a plan would compare as text."""
        return super().decimal_schema(schema) | {"format": "decimal"}


def _unknown(value: Any) -> Any:
    if isinstance(value, File):
        return value.describe()
    raise BadResult(f"a {type(value).__name__} cannot be written as JSON")


def explain(error: ValidationError) -> str:
    places = ((".".join(map(str, fault["loc"])), fault["msg"]) for fault in error.errors()[:5])
    return "; ".join(f"{place}: {message}" if place else message for place, message in places)


def _field_names(schema: Schema) -> set[str]:
    return {
        name for part in (schema, *schema.get("$defs", {}).values()) for name in part.get("properties", {})
    }


def _with_secrets_sealed(data: Any, kept: Any, vault: Vault) -> Any:
    """`kept` is the same value as `data`, but has the secrets themselves where `data` has asterisks."""
    if isinstance(kept, SECRET_CLASSES):
        return vault.seal(kept) if data == MASK else data
    if isinstance(data, dict) and isinstance(kept, dict) and len(data) == len(kept):
        pairs = zip(data.items(), kept.values(), strict=True)
        return {key: _with_secrets_sealed(inner, other, vault) for (key, inner), other in pairs}
    if isinstance(data, list) and isinstance(kept, Iterable) and has_mask(data):
        if isinstance(kept, set | frozenset):
            # A set has no order to match the two by.
            return to_jsonable_python(vault.seal_objects(list(kept)))
        if len(items := list(kept)) == len(data):
            return [_with_secrets_sealed(*pair, vault) for pair in zip(data, items, strict=True)]
    return data


def _is_plain_type(schema: Mapping[str, Any]) -> bool:
    """Whether a pydantic core schema writes JSON data as it is."""
    inner = (schema[key] for key in ("items_schema", "keys_schema", "values_schema") if key in schema)
    is_plain = schema["type"] in ("any", "list", "dict", "str", "int") and "serialization" not in schema
    return is_plain and all(map(_is_plain_type, inner))


def _is_plain(value: Any, depth: int = limits.RESULT_NESTING) -> bool:
    """Whether a value is JSON data, with no subclass of its types in it."""
    if type(value) is dict:
        if not all(type(key) is str and key.isascii() for key in value):
            return False
        value = value.values()
    elif type(value) is not list:
        return value is None or type(value) in (str, int, float, bool)
    return depth > 0 and all(_is_plain(inner, depth - 1) for inner in value)


class Returns:
    """What a function gives back."""

    def __init__(self, annotation: Any = Any, schema: Schema | None = None) -> None:
        self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        self._writes_plainly = _is_plain_type(self._adapter.core_schema)
        self._shape = None if schema is None else SchemaValidator(schema)
        # A compensation gets the result back as its type, so aliases are used only if they can be read too.
        self._by_alias = _field_names(self._schema_of("validation")) <= _field_names(
            self._schema_of("serialization")
        )
        self.schema = schema or self._schema_of("serialization", self._by_alias) or None
        self.secrets = secrets_of(self.schema)

    def _schema_of(self, mode: JsonSchemaMode, by_alias: bool = True) -> Schema:
        return self._adapter.json_schema(mode=mode, by_alias=by_alias, schema_generator=_ResultSchema)

    def dump(self, value: Any, vault: Vault | None = None) -> Any:
        """The JSON of a result, with its secrets sealed. Without a vault, they are masked and so lost."""
        try:
            typed = again = self._adapter.validate_python(value)
            if isinstance(typed, Iterator):
                typed, again = tee(typed)
            # Pydantic would only copy plain data, and stops every other thread while it does.
            if self._writes_plainly and _is_plain(typed):
                data = typed
            else:
                data = self._adapter.dump_python(
                    typed, mode="json", by_alias=self._by_alias, fallback=_unknown, warnings="error"
                )
            if self._shape:
                self._shape.validate(data)
                data = vault.seal_declared(data, self.secrets) if vault else data
            # Pydantic writes a secret as asterisks, except in Python mode, which shows what they stand for.
            if vault and has_mask(data):
                kept = self._adapter.dump_python(again, by_alias=self._by_alias, warnings=False)
                data = _with_secrets_sealed(data, kept, vault)
        except ValidationError as error:
            raise BadResult(f"it does not fit the declared type: {explain(error)}") from None
        except SchemaMismatch as error:
            raise BadResult(f"it does not fit the output schema: {error}") from None
        except UnicodeDecodeError:
            raise BadResult("it contains bytes that are not text; return them as a File") from None
        except (PydanticSerializationError, ValueError, RecursionError) as error:
            raise BadResult(shorten(str(error), 300)) from None
        return clean(data)

    def load(self, data: Any, vault: Vault | None = None) -> Any:
        """Give stored JSON its declared type. What no longer fits stays JSON: an undo must still run."""
        if vault:
            data = vault.open_recorded(
                data, self.secrets, lambda one: SecretStr(one) if isinstance(one, str) else one
            )
        try:
            return self._adapter.validate_python(data, strict=False, by_name=True)
        except ValidationError:
            return data


UNDECLARABLE = (PydanticUserError, PydanticSerializationError)
"""What pydantic raises for a type that has no JSON form."""
