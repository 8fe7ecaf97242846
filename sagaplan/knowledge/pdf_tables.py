"""Finds the tables in a PDF's page.

A PDF does not mark them. The page's layout shows which lines have columns. Its text, which is in the order of
reading, shows whether those are read across as rows are, or downwards as a newspaper's columns are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sagaplan.knowledge.text_tables import Table, cells_between_gaps, is_header, is_regular

_MAX_ROW_LINES = 12
_MARGIN_CHARACTERS = 120
"""A running head or foot may stand between a table and the edge of its page."""


@dataclass(frozen=True)
class _Row:
    start: int
    end: int
    cells: list[str]
    """Those of its first line."""


class PageTables:
    """Reads a document's pages in order, because a table may go on from one to the next."""

    def __init__(self) -> None:
        self._open: tuple[str, list[str]] | None = None
        """The header of the table with which the last page ended, as text and as cells."""

    def read(self, text: str, layout: str) -> tuple[str, list[Table]]:
        """Return the page's text, with the header put back on a table that goes on, and its tables."""
        before, self._open = self._open, None
        tables, added = [], 0
        for rows in _runs(_rows(text, layout)):
            if before and _goes_on(rows, before[1]):
                (header, cells), start = before, rows[0].start
                text, added = text[:start] + header + text[start:], len(header)
                edges = [start + added, *(row.end + added for row in rows)]
            elif is_header(cells := rows[0].cells) and is_regular([row.cells for row in rows]):
                start, edges = rows[0].start + added, [row.end + added for row in rows]
            else:
                continue
            before = None
            tables.append(Table(start, edges))
            if len(text) - edges[-1] <= _MARGIN_CHARACTERS:
                self._open = text[start : edges[0]], cells
        return text, tables


def _goes_on(rows: Sequence[_Row], header: list[str]) -> bool:
    """Whether the page begins with rows of this width, and with figures where a header would have words."""
    first = rows[0]
    if first.start > _MARGIN_CHARACTERS or len(first.cells) != len(header):
        return False
    return any(_has_digit(cell) > _has_digit(label) for cell, label in zip(first.cells, header, strict=True))


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _runs(rows: Iterator[_Row]) -> list[list[_Row]]:
    runs: list[list[_Row]] = []
    for row in rows:
        if runs and runs[-1][-1].end == row.start:
            runs[-1].append(row)
        else:
            runs.append([row])
    return runs


def _rows(text: str, layout: str) -> Iterator[_Row]:
    """Yield each group of the layout's lines that has columns, and is also one stretch of the text."""
    places = [at for at, character in enumerate(text) if not character.isspace()] + [len(text)]
    letters = "".join(text.split())
    lines = [line for line in layout.split("\n") if line.strip()]
    squeezed = ["".join(line.split()) for line in lines]
    at = done = 0
    while at < len(lines):
        cells, end = cells_between_gaps(lines[at]), at + 1
        # Cells that wrap put the row's letters in another order, so its first cell is looked for too.
        starts = [letters.find(one, done) for one in ("".join(cells[0].split()), squeezed[at])]
        for start in starts if cells[1:] else ():
            if start >= 0 and (count := _lines_in_row(squeezed[at : at + _MAX_ROW_LINES], letters, start)):
                end, done = at + count, start + sum(map(len, squeezed[at : at + count]))
                # What is left of the last cell stands to the right of the first.
                first_column = lines[at].index(cells[0]) + len(cells[0])
                while (
                    end < len(lines)
                    and not lines[end][:first_column].strip()
                    and not cells_between_gaps(lines[end])[1:]
                    and letters.startswith(squeezed[end], done)
                ):
                    end, done = end + 1, done + len(squeezed[end])
                yield _Row(places[start], places[done], cells)
                break
        at = end


def _lines_in_row(lines: Sequence[str], letters: str, start: int) -> int:
    """How many of the lines it takes to make up a stretch of the text from `start`. Zero if none do."""
    joined = ""
    for count, line in enumerate(lines, 1):
        joined += line
        if sorted(joined) == sorted(letters[start : start + len(joined)]):
            return count
    return 0
