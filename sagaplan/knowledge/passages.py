"""What a file is read into, and how long text is cut."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sagaplan.plan.jsondata import clean_text

# In bytes of UTF-8, so that a passage is about 250 English words or 500 Chinese characters.
_SIZE = 1500
_CUTS = [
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
    documents: list[Document]
    metadata: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def in_context(title: str, heading: str | None, text: str) -> str:
    """What is searched and embedded: a section called Mitigation says little without its document's name."""
    return "\n".join(filter(None, [title, heading, text]))


def storable(text: str) -> str:
    return clean_text(text).replace("\x00", " ")


def passages_of(text: str, heading: str | None = None, page: int | None = None) -> list[Passage]:
    """Cut at paragraphs where that is enough, then at sentences, lines, words and characters."""
    packed, size = [""], 0
    for piece in _pieces(storable(text), 0):
        length = len(piece.encode())
        if size + length > _SIZE:
            packed.append("")
            size = 0
        packed[-1] += piece
        size += length
    return [Passage(part.strip(), heading, page) for part in packed if part.strip()]


def _pieces(text: str, level: int) -> Iterator[str]:
    if len(text.encode()) <= _SIZE:
        yield text
    else:
        for part in _CUTS[level].split(text):
            yield from _pieces(part, level + 1)
