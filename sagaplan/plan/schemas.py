"""Holding values to JSON Schemas, with no network. A part that cannot be applied allows anything."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from jsonschema import Draft7Validator, Draft202012Validator, validators
from jsonschema.exceptions import ValidationError, best_match
from jsonschema.protocols import Validator
from referencing import Registry
from referencing.jsonschema import DRAFT202012

from sagaplan.errors import BadInput
from sagaplan.plan.jsondata import shorten
from sagaplan.plan.policy import Schema

Keyword = Callable[[Any, Any, Any, Any], Any]

_HOPS = 1_000
"""References followed for one value before the schema counts as a maze."""
_INVERTING = {"not", "oneOf", "if", "contains", "unevaluatedItems", "unevaluatedProperties"}
"""Keywords under which allowing too much can refuse a good value."""


class SchemaMismatch(BadInput):
    code = "INVALID_ARGUMENTS"


@dataclass
class _Attempt:
    """The state of one validation."""

    doubts: int = 0
    hops: Counter[int] = field(default_factory=Counter)
    following: set[tuple[int, int]] = field(default_factory=set)


_ATTEMPT: ContextVar[_Attempt] = ContextVar("attempt")


def _guarded(name: str, keyword: Keyword) -> Keyword:
    def apply(validator: Any, value: Any, instance: Any, schema: Any) -> list[ValidationError]:
        attempt = _ATTEMPT.get()
        doubts = attempt.doubts
        try:
            errors = list(keyword(validator, value, instance, schema) or ())
        # A remote or dangling reference, a pattern that Python cannot compile, a keyword of the wrong form.
        except Exception:
            attempt.doubts += 1
            return []
        return [] if attempt.doubts > doubts and name in _INVERTING else errors

    return apply


def _loop_free(keyword: Keyword) -> Keyword:
    def follow(validator: Any, value: Any, instance: Any, schema: Any) -> list[ValidationError]:
        attempt = _ATTEMPT.get()
        here, hop = id(instance), (id(schema), id(instance))
        attempt.hops[here] += 1
        outermost = attempt.hops[here] == 1
        if hop in attempt.following or attempt.hops[here] > _HOPS:
            raise RecursionError
        attempt.following.add(hop)
        try:
            return list(keyword(validator, value, instance, schema))
        finally:
            attempt.following.discard(hop)
            # Equal scalars in different places may be one object.
            if outermost and not isinstance(instance, dict | list):
                del attempt.hops[here]

    return follow


def _exclusive(name: str, bound: str) -> Keyword:
    """In parsed 4 the keyword is a flag on its bound."""

    def apply(validator: Any, value: Any, instance: Any, schema: Any) -> Any:
        if value is False or (value is True and bound not in schema):
            return None
        limit = schema[bound] if value is True else value
        return Draft202012Validator.VALIDATORS[name](validator, limit, instance, schema)

    return apply


def _items(validator: Any, value: Any, instance: Any, schema: Any) -> Any:
    parsed = Draft7Validator if isinstance(value, list) else Draft202012Validator
    return parsed.VALIDATORS["items"](validator, value, instance, schema)


def _type(validator: Any, value: Any, instance: Any, schema: Any) -> Any:
    # OpenAPI's way to allow null.
    if instance is None and schema.get("nullable") is True:
        return None
    return Draft202012Validator.VALIDATORS["type"](validator, value, instance, schema)


def _blend() -> Any:
    """One validator for drafts 4 to 2020-12: real schemas mix them, whatever their `$schema` says."""
    keywords: dict[str, Keyword] = {
        **Draft7Validator.VALIDATORS,
        **Draft202012Validator.VALIDATORS,
        "items": _items,
        "type": _type,
        "exclusiveMinimum": _exclusive("exclusiveMinimum", "minimum"),
        "exclusiveMaximum": _exclusive("exclusiveMaximum", "maximum"),
    }
    for name in ("$ref", "$dynamicRef"):
        keywords[name] = _loop_free(keywords[name])
    guarded = {name: _guarded(name, keyword) for name, keyword in keywords.items()}
    return validators.extend(Draft202012Validator, guarded)  # type: ignore[no-untyped-call]


_Blend = _blend()


@cache
def _meta() -> Validator:
    meta = {key: value for key, value in Draft7Validator.META_SCHEMA.items() if key not in ("$id", "$schema")}
    known = meta["properties"]
    meta["properties"] = known | {
        "$defs": known["definitions"],
        "prefixItems": known["allOf"],
        "exclusiveMinimum": {"type": ["number", "boolean"]},
        "exclusiveMaximum": {"type": ["number", "boolean"]},
        "$schema": True,
    }
    return Draft7Validator(meta, registry=Registry())


def schema_fault(schema: Any) -> str | None:
    """Say why this is no usable JSON Schema, if it is not."""
    if not isinstance(schema, dict):
        return "a schema must be an object"
    try:
        error = best_match(_meta().iter_errors(schema))
    except (RecursionError, TypeError):
        return "it nests too deeply or is not JSON"
    return None if error is None else f"at {error.json_path}: {shorten(error.message, 200)}"


def _undeclared(schema: Any) -> Any:
    """Drop each `$schema`, at which jsonschema would change to a stock validator."""
    if isinstance(schema, list):
        return [_undeclared(inner) for inner in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: inner if key in ("const", "enum") else _undeclared(inner)
        for key, inner in schema.items()
        if key != "$schema" or not isinstance(inner, str)
    }


class SchemaValidator:
    """A JSON Schema, compiled once."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @cached_property
    def root(self) -> Schema:
        root: Schema = _undeclared(self.schema)
        return root

    @cached_property
    def _validator(self) -> Any:
        # An empty registry, because the default one fetches remote references.
        return _Blend(self.root, registry=Registry())

    def lookup(self, reference: Any) -> Any:
        """The schema that a `$ref` names, or True (anything) when it names none in this document."""
        try:
            resolver = Registry().resolver_with_root(DRAFT202012.create_resource(self.root))
            return resolver.lookup(reference).contents
        except Exception:
            return True

    def errors(self, value: Any, part: Schema | None = None) -> list[ValidationError]:
        """How a value misses the schema, or one part of `root`."""
        token = _ATTEMPT.set(_Attempt())
        try:
            validator = self._validator if part is None else self._validator.evolve(schema=part)
            return list(validator.iter_errors(value))
        except Exception:
            return []
        finally:
            _ATTEMPT.reset(token)

    def fit(self, value: Any) -> Any:
        """Return the value, with numbers written out where only text fits, or raise Misfit."""
        errors = self.errors(value)
        if not errors:
            return value
        numbers = [list(one.absolute_path) for error in errors for one in _numbers_for_text(error)]
        value = _write_out(value, numbers)
        self.hold(value)
        return value

    def hold(self, value: Any) -> None:
        """Raise Misfit unless the value fits as it is."""
        if errors := self.errors(value):
            raise SchemaMismatch("; ".join(map(explain, errors[:5])))


def _numbers_for_text(error: ValidationError) -> Iterator[ValidationError]:
    for inner in error.context or ():
        yield from _numbers_for_text(inner)
    wants_text = (error.validator == "type" and "string" in str(error.validator_value)) or (
        error.validator == "enum" and str(error.instance) in error.validator_value  # type: ignore[operator]
    )
    if wants_text and type(error.instance) in (int, float):
        yield error


def _write_out(value: Any, paths: list[list[Any]]) -> Any:
    if not paths:
        return value
    if not isinstance(value, dict | list):
        return str(value)
    inner: dict[Any, list[list[Any]]] = {}
    for first, *rest in paths:
        inner.setdefault(first, []).append(rest)
    copy = value.copy()
    for key, rests in inner.items():
        copy[key] = _write_out(value[key], rests)
    return copy


def explain(error: ValidationError) -> str:
    error = best_match([error])
    place = error.json_path.removeprefix("$").removeprefix(".")
    # The message starts with the value and ends with the fault, so a long one loses its middle.
    message = error.message if len(error.message) <= 300 else f"{error.message[:100]}…{error.message[-200:]}"
    return f"{place}: {message}" if place else message
