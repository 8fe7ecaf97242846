"""The documents and passages that a file is read into, and the splitting of long text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from sagaplan.knowledge.terms import MARKS
from sagaplan.knowledge.text_tables import Table, find_tables
from sagaplan.plan.jsondata import clean_text

# The size is counted in UTF-8, so that a passage is about 250 English words or 500 Chinese characters.
_MAX_PASSAGE_BYTES = 1500
_SPLIT_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(?<=\n\n)",
        r"(?<=[.!?]\s)|(?<=[。！？।۔។။])",
        r"(?<=\n)",
        r"(?<=[\s，、；,;])",
        rf"(?=[^{MARKS}])",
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


def split_passages(
    text: str, heading: str | None = None, page: int | None = None, tables: Sequence[Table] = ()
) -> list[Passage]:
    """Split text at paragraphs, and where those are too long at sentences, lines, words and characters.

    A table is split between rows. `tables` adds those that the text alone does not show.
    """
    text = sanitize(text)
    parts = [text] if fits(text) else _packed(_pieces_around(text, [*find_tables(text), *tables]))
    return [Passage(part.strip(), heading, page) for part in parts if part.strip()]


def fits(text: str) -> bool:
    return len(text.encode()) <= _MAX_PASSAGE_BYTES


def _packed(pieces: Iterator[str], most: int = _MAX_PASSAGE_BYTES) -> list[str]:
    packed, size = [""], 0
    for piece in pieces:
        length = len(piece.encode())
        if size and size + length > most:
            packed.append("")
            size = 0
        packed[-1] += piece
        size += length
    return packed


def _pieces_around(text: str, tables: Sequence[Table]) -> Iterator[str]:
    done = 0
    for table in sorted(tables, key=lambda table: table.start):
        header = text[table.start : table.edges[0]]
        if table.start >= done and fits(header) and not _is_in_short_paragraph(text, table):
            yield from _pieces(text[done : table.start], 0)
            room = _MAX_PASSAGE_BYTES - len(header.encode())
            rows = (piece for start, end in pairwise(table.edges) for piece in _pieces(text[start:end], 0))
            yield from (header + part for part in _packed(rows, room))
            done = table.edges[-1]
    yield from _pieces(text[done:], 0)


def _is_in_short_paragraph(text: str, table: Table) -> bool:
    """Whether the table stays whole anyway, together with the lines that introduce it."""
    before = text[max(table.start - _MAX_PASSAGE_BYTES, 0) : table.start].rpartition("\n\n")[2]
    after = text[table.start : table.start + _MAX_PASSAGE_BYTES].partition("\n\n")[0]
    return table.start + len(after) + 1 >= table.edges[-1] and fits(f"{before}{after}\n\n")


def _pieces(text: str, level: int) -> Iterator[str]:
    if fits(text):
        yield text
    else:
        for part in _SPLIT_PATTERNS[level].split(text):
            yield from _pieces(part, level + 1)
