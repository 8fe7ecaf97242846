"""Where a schema declares secrets: with `secret: true`, or as pydantic describes a `SecretStr`."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from sagaplan.plan.check import types
from sagaplan.plan.check.types import UNKNOWN, Option, Type, kind_of
from sagaplan.plan.policy import Schema
from sagaplan.plan.source import Place

_MAX_TYPES = 5_000
"""How many of a type's parts are searched for a secret. A recursive type may have no end of them."""
_MAPS = ("properties", "$defs", "definitions")
"""The keywords whose keys are names, and not keywords."""


def _declares_secret(schema: Schema) -> bool:
    return bool(schema.get("secret")) or (
        schema.get("format") == "password" and schema.get("writeOnly") is True
    )


def _is_secret(option: Option) -> bool:
    return any(_declares_secret(part) for part, _ in option.parts)


def is_secret(declared: Type) -> bool:
    """Whether a value of this type may itself be a secret."""
    return any(map(_is_secret, declared.options))


@lru_cache(maxsize=4096)
def holds_secret(declared: Type) -> bool:
    """Whether a value of this type may be a secret, or have one anywhere in it."""
    seen, waiting = {UNKNOWN}, [declared]
    while waiting and len(seen) < _MAX_TYPES:
        if (current := waiting.pop()) in seen:
            continue
        seen.add(current)
        if is_secret(current):
            return True
        for option in current.options:
            inner = [option.element(None)] if "array" in option.kinds else []
            if "object" in option.kinds:
                inner += [*map(option.field, option.names), option.members]
            waiting += filter(None, inner)
    return False


def mentions_secret(schema: Any) -> bool:
    """A quick test that is true of every schema that declares a secret, and of few others."""
    if isinstance(schema, dict):
        return _declares_secret(schema) or any(map(mentions_secret, schema.values()))
    return isinstance(schema, list) and any(map(mentions_secret, schema))


def secrets_of(schema: Schema | None) -> Type:
    """The type in which to look for a schema's secrets. It is `UNKNOWN` if there are none."""
    return types.of_schema(schema) if mentions_secret(schema) else UNKNOWN


def secrets_of_input(schema: Schema) -> Type:
    """In a plan's input, only `secret: true` makes a secret."""

    def without_write_only(part: Any) -> Any:
        if isinstance(part, dict):
            kept = (key for key in part if key != "writeOnly" or part[key] is not True)
            return {key: without_write_only(part[key]) for key in kept}
        return list(map(without_write_only, part)) if isinstance(part, list) else part

    return secrets_of(without_write_only(schema))


def inner_type(declared: Type, value: dict[str, Any] | list[Any], key: str | int) -> Type | None:
    """The type of one part of a list or an object. Of a tagged union, only the tagged member counts."""
    if isinstance(key, int):
        return declared.element(key)
    assert isinstance(value, dict)
    options = declared.having("object")
    if options[1:]:
        options = [option for option in options if _has_tags_of(option, value)] or options
    return Type(options).field(key)


def _has_tags_of(option: Option, value: dict[str, Any]) -> bool:
    fields = ((option.field(name), value[name]) for name in option.names if name in value)
    return all(
        field is None or any(one.values is None or given in one.values for one in field.options)
        for field, given in fields
    )


def replace_secrets(
    value: Any,
    declared: Type,
    replace: Callable[[Any, Place], Any],
    place: Place = (),
    *,
    misfits: bool = False,
) -> Any:
    """Copy a value, with `replace` applied to each part that is declared secret and is not null.

    With `misfits` it is also applied to what does not fit beside a secret, such as a misspelt field.
    """
    if value is None or not holds_secret(declared):
        return value
    fitting = declared.having(kind_of(value))
    if any(map(_is_secret, fitting)) or (is_secret(declared) and (isinstance(value, str) or not fitting)):
        return replace(value, place)
    if not fitting:
        return replace(value, place) if misfits else value
    if not isinstance(value, dict | list):
        return value
    copy: Any = value.copy()
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        if inner := inner_type(declared, value, key):
            copy[key] = replace_secrets(copy[key], inner, replace, (*place, key), misfits=misfits)
        elif misfits:
            copy[key] = replace(copy[key], (*place, key))
    return copy


def secrets_in(value: Any, declared: Type) -> dict[Place, Any]:
    """The parts of a value that are declared secret and are not null, by their places."""
    found: dict[Place, Any] = {}
    replace_secrets(value, declared, lambda part, place: found.setdefault(place, part))
    return found


def without_secret_defaults(schema: Schema) -> Schema:
    """A tool's schema is stored and shown to models, so it must not hold a default that has a secret."""
    if not mentions_secret(schema):
        return schema
    shared = {key: schema[key] for key in ("$defs", "definitions") if key in schema}

    def stripped(part: Any, *, names: bool = False) -> Any:
        if isinstance(part, list):
            return list(map(stripped, part))
        if not isinstance(part, dict):
            return part
        copy = {key: stripped(inner, names=not names and key in _MAPS) for key, inner in part.items()}
        if not names and "default" in part and secrets_in(part["default"], secrets_of(part | shared)):
            del copy["default"]
        return copy

    result: Schema = stripped(schema)
    return result
