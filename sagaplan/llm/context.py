"""Fits results into a prompt's token budget. They are marked as data, and every cut is marked too."""

import json
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

from sagaplan.plan.sealed import masked

_CHARACTERS_PER_ITEM = 40


def count_tokens(text: str) -> int:
    """Estimate tokens without a tokenizer: one for four ASCII characters, and one for a Chinese character."""
    size = len(text.encode(errors="replace"))
    ascii_size = len(text.encode("ascii", "ignore"))
    return (ascii_size + 3) // 4 + (size - ascii_size + 2) // 3


def compact(value: Any) -> str:
    """Serialize a value as JSON without spaces, and with its secrets masked."""
    return str(masked(json.dumps(value, ensure_ascii=False, separators=(",", ":"))))


def cut_text(text: str, tokens: int) -> str:
    """Shorten text to a token budget. The start and end are kept, because they matter most in a log."""
    keep = min(len(text), tokens * 4)
    if keep == len(text) and count_tokens(text) <= tokens:
        return text
    while keep and count_tokens(_cut_middle(text, keep)) > tokens:
        keep = keep * 9 // 10
    return _cut_middle(text, keep)


def _cut_middle(text: str, keep: int) -> str:
    if len(text) <= keep:
        return text
    tail = keep // 4
    return f"{text[: keep - tail]}[… {len(text) - keep:,} characters cut …]{text[len(text) - tail :]}"


def cut(value: Any, tokens: int) -> str:
    """Serialize a value as JSON within a token budget.

    Long lists and texts are shortened first, so that the structure of the value is preserved.
    """

    if _may_fit(value, tokens) and count_tokens(full_text := compact(value)) <= tokens:
        return full_text
    # Searching upward from a small width keeps the work proportional to the budget, and not to the size of
    # the value.
    best, fits, too_wide = None, 0, None
    while too_wide is None or too_wide - fits > max(1, fits // 16):
        width = fits * 2 + 1 if too_wide is None else (fits + too_wide) // 2
        if count_tokens(text := compact(_truncate(value, width))) <= tokens:
            best, fits = text, width
        else:
            too_wide = width
    return best or compact(cut_text(compact(_truncate(value, 1)), tokens * 3 // 4))


def _may_fit(value: Any, tokens: int) -> bool:
    """Return whether the whole value may fit, without serializing a value that may be huge."""
    left, pending = tokens * 4, [value]
    while pending and left >= 0:
        item = pending.pop()
        item = masked(item) if isinstance(item, str) else item
        left -= len(item) if isinstance(item, str | list | dict) else 1
        if left >= 0 and isinstance(item, list | dict):
            pending += item.values() if isinstance(item, dict) else item
    return left >= 0


def _truncate(value: Any, width: int) -> Any:
    """Shorten every text, list and object in the value to a length that grows with `width`."""
    if isinstance(value, str):
        return _cut_middle(masked(value), (width + 2) * _CHARACTERS_PER_ITEM)
    if isinstance(value, list):
        items = [_truncate(item, width) for item in value[:width]]
        return items if len(value) <= width else [*items, f"[… {len(value) - width:,} more items cut …]"]
    if isinstance(value, dict):
        fields = {key: _truncate(inner, width) for key, inner in islice(value.items(), width + 20)}
        left = len(value) - len(fields)
        return fields | {"…": f"[… {left:,} more fields cut …]"} if left else fields
    return value


def share(values: Sequence[Any], tokens: int) -> list[str]:
    """Cut several values to fit one budget. The tokens that small values do not use go to the large ones."""
    texts = [cut(value, tokens) for value in values]
    for done, index in enumerate(sorted(range(len(texts)), key=lambda index: count_tokens(texts[index]))):
        allowed = max(tokens // (len(texts) - done), 16)
        if count_tokens(texts[index]) > allowed:
            texts[index] = cut(values[index], allowed)
        tokens -= count_tokens(texts[index])
    return texts


def as_data(json_text: str) -> str:
    """Wrap JSON in <data> tags, escaping anything in it that could close the tags."""
    return "<data>" + re.sub(r"(?i)<(?=\s*/?\s*data)", r"\\u003c", json_text) + "</data>"
