"""Describes a result that is too large to show by its type, its size and a sample."""

import json
from collections import defaultdict
from itertools import islice
from typing import Any

from sagaplan.llm.context import compact, count_tokens, cut, cut_text
from sagaplan.plan.policy import Schema
from sagaplan.plan.sealed import masked
from sagaplan.planner.type_notation import Document, Notation

_SAMPLES = 3
_MANY = 10
"""A list with more items than this is sampled. A shorter one is kept, and the lists inside it are sampled."""
_MAX_FIELDS = 60
"""An object with more keys than this is taken for a map."""
_MAX_CHOICES, _CHOICE_CHARACTERS = 8, 30
_MAX_DEPTH = 6
_KINDS = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


def size_in_tokens(value: Any) -> int:
    return count_tokens(compact(value))


def outline(value: Any, tokens: int) -> dict[str, Any]:
    """Return a value's type, size and sample. The sample takes at most `tokens`."""
    written = Notation().result(Document(_schema_of([value], _MAX_DEPTH)), "")
    return {
        "type": cut_text(written, max(100, tokens // 4)),
        "size": _size(value),
        "sample": json.loads(cut(_sampled(value), tokens)),
    }


def _size(value: Any) -> str:
    characters = f"{len(compact(value)):,} characters"
    return f"{len(value):,} items, {characters}" if isinstance(value, list) else characters


def _sampled(value: Any) -> Any:
    """Keep the first few members of each long list and map. Text is kept, since it can only be read."""
    if isinstance(value, list):
        if len(value) <= _MANY:
            return list(map(_sampled, value))
        return [*map(_sampled, value[:_SAMPLES]), f"[… {len(value) - _SAMPLES:,} more items cut …]"]
    if isinstance(value, dict):
        count = len(value) if len(value) <= _MAX_FIELDS else _SAMPLES
        fields = {key: _sampled(inner) for key, inner in islice(value.items(), count)}
        return fields | ({"…": f"[… {len(value) - count:,} more fields cut …]"} if len(value) > count else {})
    return value


def _schema_of(values: list[Any], depth: int) -> Schema:
    """Infer the type that all these values have.

    Every value is read, so that a null, a missing field or a status shows although no sample has it.
    """
    by_kind: dict[type, list[Any]] = defaultdict(list)
    for value in values if depth else ():
        by_kind[type(value)].append(value)
    choices: list[Schema] = []
    for kind, members in by_kind.items():
        if kind is list:
            choices.append({"items": _schema_of([item for one in members for item in one], depth - 1)})
        elif kind is dict:
            choices.append(_schema_of_objects(members, depth - 1))
        elif kind is str and (texts := _few_texts(members)):
            choices.append({"enum": texts})
        elif kind is not int or float not in by_kind:
            choices.append({"type": _KINDS[kind]})
    return {"anyOf": choices} if choices else {}


def _schema_of_objects(objects: list[dict[str, Any]], depth: int) -> Schema:
    fields: dict[str, list[Any]] = defaultdict(list)
    for one in objects:
        for key, value in one.items():
            fields[key].append(value)
    if len(fields) > _MAX_FIELDS:
        members = [value for values in fields.values() for value in values]
        return {"type": "object", "additionalProperties": _schema_of(members, depth)}
    return {
        "properties": {masked(key): _schema_of(values, depth) for key, values in fields.items()},
        "required": [masked(key) for key, values in fields.items() if len(values) == len(objects)],
    }


def _few_texts(texts: list[str]) -> list[str]:
    """Return the distinct texts if many values share a few short ones, as a status does."""
    distinct = set(texts)
    are_few = len(texts) > 2 * _MAX_CHOICES >= 2 * len(distinct)
    return sorted(distinct) if are_few and max(map(len, distinct)) <= _CHOICE_CHARACTERS else []
