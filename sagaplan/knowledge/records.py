"""Reads JSON Lines. Each line is a record, whose fields are searched separately and returned together."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from sagaplan.errors import BadInput
from sagaplan.knowledge.encoding import decode_document
from sagaplan.knowledge.passages import Content, Document, sanitize, split_passages
from sagaplan.plan.jsondata import clean

_SHORT_FIELD_BYTES = 60
_MAX_TITLE_LENGTH = 200


def read_records(data: bytes, name: str) -> Content:
    # `splitlines` would also split at U+2028, which may appear inside a JSON string.
    lines = enumerate(decode_document(data, name).split("\n"), 1)
    records = {
        number: _parse_record(line, f"{name}, line {number}") for number, line in lines if line.strip()
    }
    ids = {number: _id_of(record) for number, record in records.items()}
    id_counts = Counter(ids.values())
    documents = [
        _document(record, key if (key := ids[number]) and id_counts[key] == 1 else f"line {number}")
        for number, record in records.items()
    ]
    return Content(documents)


def flatten_fields(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every scalar value with its dotted name. The items of a list share the list's name."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from flatten_fields(inner, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        for inner in value:
            yield from flatten_fields(inner, name)
    elif value is not None and value != "":
        yield sanitize(name)[:_MAX_TITLE_LENGTH], value


def _parse_record(line: str, location: str) -> dict[str, Any]:
    try:
        record = clean(json.loads(line.strip(), object_pairs_hook=_reject_duplicate_keys))
    except json.JSONDecodeError as error:
        reason = f"{error.msg.removesuffix(' at')} at column {error.colno}"
    except (ValueError, RecursionError, BadInput) as error:
        reason = str(error).rstrip(".")
    else:
        if isinstance(record, dict):
            return record
        reason = "it is not in braces"
    raise BadInput(f"{location}: this is not a JSON record ({reason}). Write one JSON object on each line.")


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError(f"it has {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} twice")
    return record


def _id_of(record: dict[str, Any]) -> str | None:
    """Return the record's `id`, or else its first field with a name like `case_id`."""
    for name in ["id", *(name for name in record if name.lower().rsplit("_")[-1] == "id")]:
        if type(record.get(name)) in (str, int):
            return sanitize(str(record[name]))[:_MAX_TITLE_LENGTH]
    return None


def _document(record: dict[str, Any], key: str) -> Document:
    """Turn a record into passages.

    The short fields are joined into one passage, and also form the title of the other passages. On its own, a
    value such as `pump` would not match any query well.
    """
    values: dict[str, list[str]] = {}
    for name, value in flatten_fields(record):
        values.setdefault(name, []).append(value if isinstance(value, str) else json.dumps(value))
    texts = {name: "; ".join(parts) for name, parts in values.items()}
    short = {name: text for name, text in texts.items() if len(text.encode()) <= _SHORT_FIELD_BYTES}
    passages = [
        passage for name in texts if name not in short for passage in split_passages(texts[name], name)
    ]
    passages += split_passages("\n".join(f"{name}: {text}" for name, text in short.items()))
    return Document(passages, sanitize(", ".join(short.values()))[:_MAX_TITLE_LENGTH], key, record)
