"""Matching runs against a search. It is done here and not in SQL, where case depends on the database."""

import unicodedata
from collections.abc import Callable
from typing import Any

from sqlalchemy import Row


def _fold(text: str) -> str:
    """One spelling for all that differ only in case or in how a character is encoded."""
    if text.isascii():
        return text.lower()
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    # Turkish pairs I with a dotless i, and a dotted I with i, so all four count as one letter.
    return folded.replace("i\u0307", "i").replace("\u0131", "i")


def matcher(search: str) -> Callable[[Row[Any]], bool]:
    """A test of whether each word is in a run's id, its goal or its error's code."""
    words = _fold(search).split()

    def matches(run: Row[Any]) -> bool:
        text = _fold(f"{run.id} {run.goal or ''} {run.error['code'] if run.error else ''}")
        return all(word in text for word in words)

    return matches
