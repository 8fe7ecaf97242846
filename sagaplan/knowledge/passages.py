"""The documents and passages that a file is read into, and the splitting of long text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sagaplan.plan.jsondata import clean_text

# The size is counted in UTF-8, so that a passage is about 250 English words or 500 Chinese characters.
_MAX_PASSAGE_BYTES = 1500
_SPLIT_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(?<=\n\n)",
        r"(?<=[.!?]\s)|(?<=[。！？])",
        r"(?<=\n)",
        r"(?<=[\s，、；,;])",
        r"(?s)(?<=.)",
    )
]


@dataclass(frozen=True)
class Passage:
    text: str
    heading: str | None = None
    page: int | None = None


@dataclass(frozen=True)
class Document:
    """A whole file, or one record of a JSON Lines file."""

    passages: list[Passage]
    title: str = ""
    key: str | None = None
    record: dict[str, Any] | None = None


@dataclass(frozen=True)
class Content:
    """Everything that was read from one file."""

    documents: list[Document]
    metadata: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def with_context(title: str, heading: str | None, text: str) -> str:
    """Return the text that is searched and embedded: the passage with its title and heading.

    A section called Mitigation says little without the name of its document.
    """
    return "\n".join(filter(None, [title, heading, text]))


def sanitize(text: str) -> str:
    """Replace the characters that a database cannot store."""
    return clean_text(text).replace("\x00", " ")


def split_passages(text: str, heading: str | None = None, page: int | None = None) -> list[Passage]:
    """Split text at paragraphs, and where those are too long at sentences, lines, words and characters."""
    packed, size = [""], 0
    for piece in _pieces(sanitize(text), 0):
        length = len(piece.encode())
        if size + length > _MAX_PASSAGE_BYTES:
            packed.append("")
            size = 0
        packed[-1] += piece
        size += length
    return [Passage(part.strip(), heading, page) for part in packed if part.strip()]


def _pieces(text: str, level: int) -> Iterator[str]:
    if len(text.encode()) <= _MAX_PASSAGE_BYTES:
        yield text
    else:
        for part in _SPLIT_PATTERNS[level].split(text):
            yield from _pieces(part, level + 1)
