"""Fitting results into a prompt, as data, with every cut marked."""

import json
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

_CHARACTERS_AN_ITEM = 40


def count_tokens(text: str) -> int:
    """An estimate that needs no tokenizer: a token for four ASCII characters, and for one Chinese one."""
    size = len(text.encode(errors="replace"))
    plain = len(text.encode("ascii", "ignore"))
    return (plain + 3) // 4 + (size - plain + 2) // 3


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def cut_text(text: str, tokens: int) -> str:
    """Keep the start and the end, where logs have their news."""
    keep = min(len(text), tokens * 4)
    if keep == len(text) and count_tokens(text) <= tokens:
        return text
    while keep and count_tokens(_ends(text, keep)) > tokens:
        keep = keep * 9 // 10
    return _ends(text, keep)


def _ends(text: str, keep: int) -> str:
    if len(text) <= keep:
        return text
    tail = keep // 4
    return f"{text[: keep - tail]}[… {len(text) - keep:,} characters cut …]{text[len(text) - tail :]}"


def cut(value: Any, tokens: int) -> str:
    """Write a value as JSON within a budget. Long lists and texts give way first, so the shape survives."""

    if _is_light(value, tokens) and count_tokens(whole := compact(value)) <= tokens:
        return whole
    # Widening from below keeps the work in line with the budget, not with the size of the value.
    best, fits, too_wide = None, 0, None
    while too_wide is None or too_wide - fits > max(1, fits // 16):
        width = fits * 2 + 1 if too_wide is None else (fits + too_wide) // 2
        if count_tokens(text := compact(_narrow(value, width))) <= tokens:
            best, fits = text, width
        else:
            too_wide = width
    return best or compact(cut_text(compact(_narrow(value, 1)), tokens * 3 // 4))


def _is_light(value: Any, tokens: int) -> bool:
    """Whether the whole may fit, found without writing out a value that may be huge."""
    left, pending = tokens * 4, [value]
    while pending and left >= 0:
        one = pending.pop()
        left -= len(one) if isinstance(one, str | list | dict) else 1
        if left >= 0 and isinstance(one, list | dict):
            pending += one.values() if isinstance(one, dict) else one
    return left >= 0


def _narrow(value: Any, width: int) -> Any:
    if isinstance(value, str):
        return _ends(value, (width + 2) * _CHARACTERS_AN_ITEM)
    if isinstance(value, list):
        items = [_narrow(item, width) for item in value[:width]]
        return items if len(value) <= width else [*items, f"[… {len(value) - width:,} more items cut …]"]
    if isinstance(value, dict):
        fields = {key: _narrow(inner, width) for key, inner in islice(value.items(), width + 20)}
        left = len(value) - len(fields)
        return fields | {"…": f"[… {left:,} more fields cut …]"} if left else fields
    return value


def share(values: Sequence[Any], tokens: int) -> list[str]:
    """Cut several values to one budget. What the small ones leave goes to the large ones."""
    texts = [cut(value, tokens) for value in values]
    for place, index in enumerate(sorted(range(len(texts)), key=lambda index: count_tokens(texts[index]))):
        allowed = max(tokens // (len(texts) - place), 16)
        if count_tokens(texts[index]) > allowed:
            texts[index] = cut(values[index], allowed)
        tokens -= count_tokens(texts[index])
    return texts


def as_data(json_text: str) -> str:
    """Fence JSON so that nothing in it can close the fence."""
    return "<data>" + re.sub(r"(?i)<(?=\s*/?\s*data)", r"\\u003c", json_text) + "</data>"
