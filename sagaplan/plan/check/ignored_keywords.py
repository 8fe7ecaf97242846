"""Finds the keywords that have no effect in a schema that a plan declares."""

from collections.abc import Iterator
from typing import Any

from sagaplan.plan.check.ignored_references import Finding
from sagaplan.plan.check.shapes import FORMATS
from sagaplan.plan.check.types import KINDS
from sagaplan.plan.problems import did_you_mean
from sagaplan.plan.source import Place

_KEYWORDS_BY_KIND = {
    "string": "minLength maxLength pattern",
    "number": "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
    "array": "items prefixItems additionalItems unevaluatedItems contains minContains maxContains "
    "minItems maxItems uniqueItems",
    "object": "properties patternProperties additionalProperties unevaluatedProperties propertyNames "
    "required dependencies dependentRequired dependentSchemas minProperties maxProperties",
    None: "type enum const nullable allOf anyOf oneOf not if then else format default definitions "
    "title description examples example deprecated readOnly writeOnly discriminator contentMediaType "
    "contentEncoding $schema $id $ref $defs $anchor $dynamicRef $dynamicAnchor $comment",
}
KEYWORDS = {word: kind for kind, words in _KEYWORDS_BY_KIND.items() for word in words.split()}
"""Each keyword that is validated or is a note for people, with the kind of value that it is limited to."""

HOLD_SCHEMAS = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "propertyNames"),
    *(
        "additionalProperties",
        "unevaluatedProperties",
        "allOf",
        "anyOf",
        "oneOf",
        "not",
        "if",
        "then",
        "else",
    ),
}
HOLD_SCHEMAS_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}


def in_schema(schema: Any, *, of_input: bool, place: Place = ()) -> Iterator[Finding]:
    if isinstance(schema, list):
        for index, inner in enumerate(schema):
            yield from in_schema(inner, of_input=of_input, place=(*place, index))
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if message := _why_ignored(schema, key, of_input=of_input, at_top=not place):
            yield (*place, key), message
        elif key in HOLD_SCHEMAS:
            yield from in_schema(value, of_input=of_input, place=(*place, key))
        elif key in HOLD_SCHEMAS_BY_NAME and isinstance(value, dict):
            for name, inner in value.items():
                yield from in_schema(inner, of_input=of_input, place=(*place, key, name))


def _why_ignored(schema: dict[str, Any], key: str, *, of_input: bool, at_top: bool) -> str | None:
    if key == "secret":
        return (
            None if of_input else "Only an input can be secret, so this value is stored and shown as it is."
        )
    if key not in KEYWORDS:
        return None if key.startswith("x-") else _unknown(key[:100], of_input)
    if key == "default" and not (of_input and at_top):
        return "This default is never filled in, because only an input as a whole takes one. Remove it."
    if key == "format" and of_input and str(schema[key]) not in FORMATS:
        return "An input's format is not validated. Use pattern or enum to refuse other values."
    declared = schema.get("type")
    names = [str(name) for name in (declared if isinstance(declared, list) else [declared])]
    kinds = {"number" if name == "integer" else name for name in names}
    if (kind := KEYWORDS[key]) and kinds <= KINDS.keys() and kind not in kinds:
        return f"{key} applies only to {KINDS[kind]}, which this is not. Change the type, or remove {key}."
    return None


def _unknown(key: str, of_input: bool) -> str:
    if of_input and key == "optional":
        hint = " To make an input optional, give it a default, which may be null."
    else:
        hint = did_you_mean(key, KEYWORDS) or " Remove it. The fields of an object go under properties."
    return f"JSON Schema has no keyword {key!r}, so it is ignored.{hint}"
