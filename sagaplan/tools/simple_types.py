"""Tells the parameters whose validation is certain to be brief, so that it needs no thread."""

from collections.abc import Iterator, Mapping
from typing import Any

from sagaplan.plan.policy import Schema

_SCALARS = {"any", "none", "bool", "int", "float", "str", "literal"}
_CONTAINERS = {"list", "dict", "nullable", "default", "model", "model-fields", "model-field"}
_RUNS_USER_CODE = ("default_factory", "custom_init", "post_init", "serialization")
_MAY_BE_SLOW = ("pattern", "patternProperties", "uniqueItems", "oneOf", "allOf")


def is_simple(core_schema: Mapping[str, Any], json_schema: Schema) -> bool:
    """Whether validating takes one pass over the value, and runs none of the user's code.

    A field that is named like a keyword is taken for one, which only costs a thread.
    """
    kinds = {part["type"] for part in _objects(core_schema) if isinstance(part.get("type"), str)}
    return kinds <= _SCALARS | _CONTAINERS and not any(
        part.get(keyword)
        for part in _objects([core_schema, json_schema])
        for keyword in (*_RUNS_USER_CODE, *_MAY_BE_SLOW)
    )


def _objects(value: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(value, Mapping):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from _objects(inner)
