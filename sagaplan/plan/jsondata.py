"""Helpers for plain JSON data, which is the only kind of value that a run stores."""

import json
import math
from hashlib import sha256
from typing import Any

from sagaplan.errors import BadInput
from sagaplan.plan import limits


class OverLimit(BadInput):
    code = "LIMIT"


def clean(value: Any, depth: int = limits.RESULT_NESTING) -> Any:
    """Copy JSON-like data into a form that every JSON parser accepts.

    NaN and infinity become null, and a lone surrogate becomes U+FFFD.
    """
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    if depth == 0:
        raise OverLimit(f"The value nests deeper than the limit of {limits.RESULT_NESTING}. Flatten it.")
    if isinstance(value, dict):
        return {clean_text(str(key)): clean(inner, depth - 1) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [clean(inner, depth - 1) for inner in value]
    raise BadInput(f"A {type(value).__name__} is not JSON. Use text, numbers, booleans, lists and objects.")


def clean_text(text: str) -> str:
    """Replace each lone surrogate with U+FFFD, so that the text can be encoded as UTF-8."""
    return str(text) if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def encode(value: Any, limit: int = limits.RESULT_BYTES) -> bytes:
    """Serialize a value as compact UTF-8 JSON. Raise OverLimit if that is more than `limit` bytes."""
    try:
        data = json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode()
    except ValueError as error:
        raise BadInput(f"The value cannot be written as JSON: {error}") from None
    if len(data) > limit:
        raise OverLimit(
            f"The value is {len(data):,} bytes as JSON, over the limit of {limit:,}. "
            "Pass a path or an id in its place."
        )
    return data


def decode(data: bytes | str) -> Any:
    """Parse what `encode` wrote. Other threads get their turns meanwhile, which the hook is there for."""
    return json.loads(data, object_hook=lambda fields: fields)


def digest(value: Any) -> str:
    """Return a hash that is the same for equal values, whatever the order of their keys."""
    return sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… ({len(text) - limit:,} more characters)"
