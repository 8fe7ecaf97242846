"""The keywords for which `jsonschema` takes unbounded time: it matches with `re`, and compares all pairs."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from jsonschema.exceptions import ValidationError

from sagaplan.plan.patterns import matches

Keyword = Callable[[Any, Any, Any, Any], Any]
Errors = Iterator[ValidationError]


def _pattern(validator: Any, pattern: str, instance: Any, schema: Any) -> Errors:
    if isinstance(instance, str) and not matches(pattern, instance):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: Any, instance: Any, schema: Any) -> Errors:
    for pattern, inner in patterns.items() if isinstance(instance, dict) else ():
        for name, field in instance.items():
            if matches(pattern, name):
                yield from validator.descend(field, inner, path=name, schema_path=pattern)


def _is_declared(name: str, schema: Any) -> bool:
    patterns = schema.get("patternProperties", ())
    return name in schema.get("properties", ()) or any(matches(pattern, name) for pattern in patterns)


def _additional_properties(validator: Any, allowed: Any, instance: Any, schema: Any) -> Errors:
    if not isinstance(instance, dict) or allowed is True:
        return
    extras = [name for name in instance if not _is_declared(name, schema)]
    if isinstance(allowed, dict):
        for name in extras:
            yield from validator.descend(instance[name], allowed, path=name)
    elif extras and not allowed and "patternProperties" in schema:
        names, patterns = (", ".join(map(repr, sorted(one))) for one in (extras, schema["patternProperties"]))
        yield ValidationError(
            f"{names} {'do' if extras[1:] else 'does'} not match any of the regexes: {patterns}"
        )
    elif extras and not allowed:
        yield ValidationError(f"Additional properties are not allowed ({_listed(sorted(extras))} unexpected)")


def _listed(extras: list[Any]) -> str:
    return f"{', '.join(map(repr, extras))} {'were' if extras[1:] else 'was'}"


def _fits(validator: Any, instance: Any, schema: Any) -> bool:
    return next(validator.descend(instance, schema), None) is None


def _applied(validator: Any, instance: Any, schema: Any) -> Iterator[tuple[Any, Any]]:
    """Yield a schema and those in it that describe this same value, each with its validator."""
    if not isinstance(schema, dict):
        return
    yield validator, schema
    for reference in (schema[key] for key in ("$ref", "$dynamicRef") if key in schema):
        # jsonschema has no public way to follow a reference.
        found = validator._resolver.lookup(reference)
        target = validator.evolve(schema=found.contents, _resolver=found.resolver)
        yield from _applied(target, instance, found.contents)
    members = (one for key in ("allOf", "anyOf", "oneOf") for one in schema.get(key, ()))
    inner = [one for one in members if _fits(validator, instance, one)]
    if "if" in schema:
        holds = _fits(validator, instance, schema["if"])
        inner += [schema["if"], schema.get("then")] if holds else [schema.get("else")]
    if isinstance(instance, dict):
        inner += [one for name, one in schema.get("dependentSchemas", {}).items() if name in instance]
    for one in inner:
        yield from _applied(validator, instance, one)


def _taken(validator: Any, schema: Any, keywords: Iterable[str], part: Any) -> bool:
    return any(_fits(validator, part, schema[key]) for key in keywords if key in schema)


def _unevaluated_properties(validator: Any, allowed: Any, instance: Any, schema: Any) -> Errors:
    if not isinstance(instance, dict):
        return
    left, keywords = list(instance), ("additionalProperties", "unevaluatedProperties")
    for own, part in _applied(validator, instance, schema):
        left = [
            one for one in left if not (_is_declared(one, part) or _taken(own, part, keywords, instance[one]))
        ]
    if left and allowed is False:
        yield ValidationError(f"Unevaluated properties are not allowed ({_listed(sorted(left))} unexpected)")
    elif left:
        fault = f"{_listed(left)} unevaluated and invalid"
        yield ValidationError(f"Unevaluated properties are not valid under the given schema ({fault})")


def _unevaluated_items(validator: Any, allowed: Any, instance: Any, schema: Any) -> Errors:
    if not isinstance(instance, list):
        return
    left, keywords = list(enumerate(instance)), ("contains", "unevaluatedItems")
    for own, part in _applied(validator, instance, schema):
        if "items" in part:
            return
        first = len(part.get("prefixItems", ()))
        left = [(at, item) for at, item in left if at >= first and not _taken(own, part, keywords, item)]
    if left:
        yield ValidationError(
            f"Unevaluated items are not allowed ({_listed([one for _, one in left])} unexpected)"
        )


def _unique_items(validator: Any, unique: Any, instance: Any, schema: Any) -> Errors:
    if unique and isinstance(instance, list) and len(set(map(_spelling, instance))) < len(instance):
        yield ValidationError(f"{instance!r} has non-unique elements")


def _spelling(value: Any) -> str:
    """A text that is the same for just those values that JSON Schema takes as equal, such as 1 and 1.0."""
    if isinstance(value, dict):
        return "{" + ",".join(sorted(f"{key!r}:{_spelling(inner)}" for key, inner in value.items())) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_spelling, value)) + "]"
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)


BOUNDED: dict[str, Keyword] = {
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "additionalProperties": _additional_properties,
    "unevaluatedProperties": _unevaluated_properties,
    "unevaluatedItems": _unevaluated_items,
    "uniqueItems": _unique_items,
}
