"""Validates values against JSON Schemas without using the network.

A part of a schema that cannot be applied allows any value. One that takes too long to apply allows none.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from typing import Any

from jsonschema import Draft7Validator, Draft202012Validator, validators
from jsonschema.exceptions import ValidationError, best_match
from jsonschema.protocols import Validator
from referencing import Registry
from referencing.jsonschema import DRAFT202012

from sagaplan.caching import cached_property
from sagaplan.plan import effort
from sagaplan.plan.effort import SchemaMismatch, TooCostly
from sagaplan.plan.jsondata import shorten
from sagaplan.plan.keywords import BOUNDED, Keyword
from sagaplan.plan.policy import Schema

__all__ = ["SchemaMismatch", "SchemaValidator", "explain", "schema_error"]

_MAX_REF_HOPS = 1_000
"""How many references are followed for one value before the reference is treated as unusable."""
_INVERTING_KEYWORDS = {"not", "oneOf", "if", "contains", "unevaluatedItems", "unevaluatedProperties"}
"""Keywords under which a subschema that allows too much can cause a valid value to be rejected."""
_MAX_ERRORS = 20_000
"""With this many errors in memory, each keyword stops at its first. The verdict is the same."""


@dataclass
class _ValidationState:
    """The state of one validation."""

    skipped_keywords: int = 0
    errors_held: int = 0
    hops: Counter[int] = field(default_factory=Counter)
    active_refs: set[tuple[int, int]] = field(default_factory=set)


_STATE: ContextVar[_ValidationState] = ContextVar("attempt")


def _skip_if_unusable(name: str, keyword: Keyword) -> Keyword:
    """Wrap a keyword so that it allows any value when it cannot be applied."""

    def apply(validator: Any, value: Any, instance: Any, schema: Any) -> list[ValidationError]:
        state = _STATE.get()
        skipped_before, held_before = state.skipped_keywords, state.errors_held
        try:
            errors = _collect(keyword(validator, value, instance, schema) or (), state)
        except TooCostly:
            raise
        # The cause may be a remote or dangling reference, a pattern that Python cannot compile, or a
        # malformed keyword.
        except Exception:
            state.skipped_keywords += 1
            errors = []
        if not errors or (state.skipped_keywords > skipped_before and name in _INVERTING_KEYWORDS):
            state.errors_held = held_before
            return []
        return errors

    return apply


def _collect(found: Iterable[ValidationError], state: _ValidationState) -> list[ValidationError]:
    errors = []
    for error in found:
        errors.append(error)
        if not error.relative_schema_path:
            state.errors_held += 1
            error.message = _cut(error.message)
            error.args = (error.message,)
        if state.errors_held > _MAX_ERRORS:
            error.context = error.context[:1]
            break
    return errors


def _with_loop_guard(keyword: Keyword) -> Keyword:
    """Wrap a reference keyword so that it raises on a loop, or after too many references."""

    def follow(validator: Any, value: Any, instance: Any, schema: Any) -> list[ValidationError]:
        state = _STATE.get()
        instance_id, hop = id(instance), (id(schema), id(instance))
        state.hops[instance_id] += 1
        outermost = state.hops[instance_id] == 1
        if hop in state.active_refs or state.hops[instance_id] > _MAX_REF_HOPS:
            raise RecursionError
        state.active_refs.add(hop)
        try:
            return list(keyword(validator, value, instance, schema))
        finally:
            state.active_refs.discard(hop)
            # Equal scalars in different places may be the same object, so their count is reset.
            if outermost and not isinstance(instance, dict | list):
                del state.hops[instance_id]

    return follow


def _exclusive(name: str, bound: str) -> Keyword:
    """Build `exclusiveMinimum` or `exclusiveMaximum`. In draft 4 it is a boolean flag on its bound."""

    def apply(validator: Any, value: Any, instance: Any, schema: Any) -> Any:
        if value is False or (value is True and bound not in schema):
            return None
        limit = schema[bound] if value is True else value
        return Draft202012Validator.VALIDATORS[name](validator, limit, instance, schema)

    return apply


def _items(validator: Any, value: Any, instance: Any, schema: Any) -> Any:
    draft = Draft7Validator if isinstance(value, list) else Draft202012Validator
    return draft.VALIDATORS["items"](validator, value, instance, schema)


def _enum(validator: Any, value: Any, instance: Any, schema: Any) -> Any:
    # jsonschema compares in Python, which for a long list is a hundred times slower.
    # To Python, 0 and 1 equal false and true.
    is_plain = isinstance(instance, str | int | float) and instance not in (0, 1)
    if is_plain and isinstance(value, list) and instance in value:
        return None
    return Draft202012Validator.VALIDATORS["enum"](validator, value, instance, schema)


def _type(validator: Any, value: Any, instance: Any, schema: Any) -> Any:
    # `nullable` is how OpenAPI allows null.
    if instance is None and schema.get("nullable") is True:
        return None
    return Draft202012Validator.VALIDATORS["type"](validator, value, instance, schema)


def _multi_draft_validator() -> Any:
    """Build one validator class for drafts 4 to 2020-12.

    Real schemas mix the drafts, whatever their `$schema` says.
    """
    keywords: dict[str, Keyword] = {
        **Draft7Validator.VALIDATORS,
        **Draft202012Validator.VALIDATORS,
        **BOUNDED,
        "enum": _enum,
        "items": _items,
        "type": _type,
        "exclusiveMinimum": _exclusive("exclusiveMinimum", "minimum"),
        "exclusiveMaximum": _exclusive("exclusiveMaximum", "maximum"),
    }
    for name in ("$ref", "$dynamicRef"):
        keywords[name] = _with_loop_guard(keywords[name])
    guarded = {name: _skip_if_unusable(name, keyword) for name, keyword in keywords.items()}
    extended = validators.extend(Draft202012Validator, guarded)  # type: ignore[no-untyped-call]
    evolve = extended.evolve

    def evolve_counted(validator: Any, **changes: Any) -> Any:
        effort.current().spend()
        return evolve(validator, **changes)

    # jsonschema calls this each time that it goes on to another schema, even one with no keyword.
    extended.evolve = evolve_counted
    return extended


_MultiDraftValidator = _multi_draft_validator()


@cache
def _metaschema_validator() -> Validator:
    meta = {key: value for key, value in Draft7Validator.META_SCHEMA.items() if key not in ("$id", "$schema")}
    known = meta["properties"]
    meta["properties"] = known | {
        "$defs": known["definitions"],
        "prefixItems": known["allOf"],
        "exclusiveMinimum": {"type": ["number", "boolean"]},
        "exclusiveMaximum": {"type": ["number", "boolean"]},
        "$schema": True,
    }
    bounded = validators.extend(Draft7Validator, {"uniqueItems": BOUNDED["uniqueItems"]})  # type: ignore[no-untyped-call]
    validator: Validator = bounded(meta, registry=Registry())
    return validator


def schema_error(schema: Any) -> str | None:
    """Return the reason why this is not a usable JSON Schema, or None if it is usable."""
    if not isinstance(schema, dict):
        return "a schema must be an object"
    try:
        error = best_match(islice(_metaschema_validator().iter_errors(schema), _MAX_ERRORS))
    except (RecursionError, TypeError):
        return "it nests too deeply or is not JSON"
    return None if error is None else f"at {error.json_path}: {shorten(error.message, 200)}"


def _without_schema_keyword(schema: Any) -> Any:
    """Remove every `$schema`, because jsonschema would switch to one of its own validators there."""
    if isinstance(schema, list):
        return [_without_schema_keyword(inner) for inner in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: inner if key in ("const", "enum") else _without_schema_keyword(inner)
        for key, inner in schema.items()
        if key != "$schema" or not isinstance(inner, str)
    }


class SchemaValidator:
    """Validates values against one JSON Schema, which is compiled once."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @cached_property
    def root(self) -> Schema:
        root: Schema = _without_schema_keyword(self.schema)
        return root

    @cached_property
    def _validator(self) -> Any:
        # The registry is empty because the default one fetches remote references.
        return _MultiDraftValidator(self.root, registry=Registry())

    @cached_property
    def _resolver(self) -> Any:
        resource = DRAFT202012.create_resource(self.root)
        registry: Registry[Any] = Registry().with_resource(uri := resource.id() or "", resource)
        # Without this, each look-up of an anchor or of a dangling reference reads the whole schema.
        with suppress(Exception):
            registry = registry.crawl()
        return registry.resolver(uri)

    def lookup(self, reference: Any) -> Any:
        """Return the schema that a `$ref` names, or True (any value) if it is not in this document."""
        try:
            return self._resolver.lookup(reference).contents
        except Exception:
            return True

    def errors(self, value: Any, part: Schema | None = None) -> list[ValidationError]:
        """Return the value's errors against the schema, or one `part` of `root`. Raises `TooCostly`."""
        token = _STATE.set(_ValidationState())
        try:
            with effort.limited() as budget:
                budget.allow_for(value)
                validator = self._validator if part is None else self._validator.evolve(schema=part)
                return list(validator.iter_errors(value))
        except TooCostly:
            raise
        except Exception:
            return []
        finally:
            _STATE.reset(token)

    def coerce(self, value: Any) -> Any:
        """Return the value with numbers converted to text where only text is valid.

        Raise SchemaMismatch if the value is still invalid.
        """
        # More than one round is needed only if there are more errors than are kept.
        while errors := self.errors(value):
            numbers = [list(cause.absolute_path) for error in errors for cause in _numbers_for_text(error)]
            if not numbers:
                raise _mismatch(errors)
            value = _stringify_at(value, numbers)
        return value

    def validate(self, value: Any) -> None:
        """Raise SchemaMismatch unless the value is valid as it is."""
        if errors := self.errors(value):
            raise _mismatch(errors)


def _mismatch(errors: list[ValidationError]) -> SchemaMismatch:
    return SchemaMismatch("; ".join(map(explain, errors[:5])))


def _numbers_for_text(error: ValidationError) -> Iterator[ValidationError]:
    """Yield the errors that are about a number given where text is expected."""
    for inner in error.context or ():
        yield from _numbers_for_text(inner)
    wants_text = (error.validator == "type" and "string" in str(error.validator_value)) or (
        error.validator == "enum" and str(error.instance) in error.validator_value  # type: ignore[operator]
    )
    if wants_text and type(error.instance) in (int, float):
        yield error


def _stringify_at(value: Any, paths: list[list[Any]]) -> Any:
    """Return a copy of the value in which the numbers at these paths are converted to text."""
    if not paths:
        return value
    if not isinstance(value, dict | list):
        return str(value)
    inner: dict[Any, list[list[Any]]] = {}
    for first, *rest in paths:
        inner.setdefault(first, []).append(rest)
    copy = value.copy()
    for key, rests in inner.items():
        copy[key] = _stringify_at(value[key], rests)
    return copy


def explain(error: ValidationError) -> str:
    """Format a validation error as one message that starts with the path of the invalid value."""
    error = best_match([error])
    place = error.json_path.removeprefix("$").removeprefix(".")
    return f"{place}: {_cut(error.message)}" if place else _cut(error.message)


def _cut(message: str) -> str:
    """A message starts with the value and ends with the reason, so a long one is cut in the middle."""
    return message if len(message) <= 300 else f"{message[:100]}…{message[-200:]}"
