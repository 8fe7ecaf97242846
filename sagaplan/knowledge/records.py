"""JSON Lines: one record a line, whose fields are searched apart and returned together."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from sagaplan.errors import BadInput
from sagaplan.knowledge.encoding import decode_document
from sagaplan.knowledge.passages import Content, Document, passages_of, storable
from sagaplan.plan.jsondata import clean

_SHORT_BYTES = 60
_LONGEST_TITLE = 200


def read_records(data: bytes, name: str) -> Content:
    # Not splitlines: U+2028 may stand inside a JSON string.
    lines = enumerate(decode_document(data, name).split("\n"), 1)
    records = {number: _record(line, f"{name}, line {number}") for number, line in lines if line.strip()}
    ids = {number: _id_of(record) for number, record in records.items()}
    uses = Counter(ids.values())
    documents = [
        _document(record, key if (key := ids[number]) and uses[key] == 1 else f"line {number}")
        for number, record in records.items()
    ]
    return Content(documents)


def fields_of(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Give every plain value with its dotted name. The items of a list share the list's name."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from fields_of(inner, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        for inner in value:
            yield from fields_of(inner, name)
    elif value is not None and value != "":
        yield storable(name)[:_LONGEST_TITLE], value


def _record(line: str, place: str) -> dict[str, Any]:
    try:
        record = clean(json.loads(line.strip(), object_pairs_hook=_without_repeats))
    except json.JSONDecodeError as error:
        fault = f"{error.msg.removesuffix(' at')} at column {error.colno}"
    except (ValueError, RecursionError, BadInput) as error:
        fault = str(error).rstrip(".")
    else:
        if isinstance(record, dict):
            return record
        fault = "it is not in braces"
    raise BadInput(f"{place}: this is not a JSON record ({fault}). Write one JSON object on each line.")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError(f"it has {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} twice")
    return record


def _id_of(record: dict[str, Any]) -> str | None:
    """Take `id`, or else the first field named like `case_id`."""
    for name in ["id", *(name for name in record if name.lower().rsplit("_")[-1] == "id")]:
        if type(record.get(name)) in (str, int):
            return storable(str(record[name]))[:_LONGEST_TITLE]
    return None


def _document(record: dict[str, Any], key: str) -> Document:
    """Short fields make one passage, and a title for the others: `pump` alone would match nothing well."""
    values: dict[str, list[str]] = {}
    for name, value in fields_of(record):
        values.setdefault(name, []).append(value if isinstance(value, str) else json.dumps(value))
    texts = {name: "; ".join(parts) for name, parts in values.items()}
    short = {name: text for name, text in texts.items() if len(text.encode()) <= _SHORT_BYTES}
    passages = [passage for name in texts if name not in short for passage in passages_of(texts[name], name)]
    passages += passages_of("\n".join(f"{name}: {text}" for name, text in short.items()))
    return Document(passages, storable(", ".join(short.values()))[:_LONGEST_TITLE], key, record)
