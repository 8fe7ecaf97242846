"""Finds the tables in plain text, Markdown, reStructuredText and inline HTML."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile

_MAX_HEADER_LINES = 8
_MAX_LABEL_LENGTH = 80
_RULE = re.compile(r"[\s>]*+[-=:+|\s\u2500-\u257f]+")
_STROKE = re.compile("[-=─━═]+")
_BAR = re.compile("[|│┃║]")
_GAP = re.compile(r"\s{2,}")
_DIRECTIVE = re.compile(r"\s*\.\. (list|csv)-table::")
_HTML_TAG = re.compile(r"<(/?)(table|thead|tr)\b[^<>]*>\s*", re.I)


@dataclass(frozen=True)
class Table:
    """Where a table is in a text."""

    start: int
    edges: Sequence[int]
    """Where the header ends, and then where each row does."""


def find_tables(text: str) -> list[Table]:
    """Return the tables in the order of their starts. One may lie inside another."""
    return sorted([*_html_tables(text), *_tables_of_lines(text)], key=lambda table: table.start)


def cells_between_gaps(line: str) -> list[str]:
    return _GAP.split(line.strip())


def is_header(cells: Sequence[str]) -> bool:
    """Whether cells read as labels, and not as a sentence, an item of a list or a line of a log."""
    labels = [cell for cell in cells if any(map(str.isalpha, cell))]
    is_brief = all(len(cell) <= _MAX_LABEL_LENGTH for cell in cells)
    return len(labels) >= 2 and is_brief and not cells[0][:1].isdigit()


def is_regular(rows: Sequence[Sequence[str]]) -> bool:
    """Whether there are some rows, and most are as wide as the first. The others may have empty cells."""
    return len(rows) >= 3 and Counter(map(len, rows))[len(rows[0])] > 0.7 * len(rows)


def _html_tables(text: str) -> Iterator[Table]:
    depth = start = 0
    edges: list[int] = []
    for tag in _HTML_TAG.finditer(text):
        closes, name = bool(tag[1]), tag[2].lower()
        if name == "table" and not closes:
            if (depth := depth + 1) == 1:
                start, edges = tag.start(), []
        elif name == "table" and depth:
            if (depth := depth - 1) == 0 and edges[1:]:
                yield Table(start, [*edges[1:], tag.end()])
        elif depth == 1 and name == "tr" and not closes:
            edges.append(tag.start())
        elif depth == 1 and name == "thead" and closes:
            # However many rows it has, they are one header.
            edges = [start]


def _tables_of_lines(text: str) -> Iterator[Table]:
    lines = re.findall(r".*\n|.+", text)
    offsets = [0, *accumulate(map(len, lines))]
    at = 0
    while at < len(lines):
        edges = _directive(lines, at) or _ruled(lines, at) or _delimited(lines, at)
        if edges[1:]:
            yield Table(offsets[at], [offsets[edge] for edge in edges])
        at = edges[-1] if edges else at + 1


# Each of the next three gives the edges, as numbers of lines, of a table that begins at the line `at`. One
# edge alone says that there is no table before that line.


def _directive(lines: Sequence[str], at: int) -> list[int]:
    """reStructuredText's `list-table` and `csv-table`."""
    if not (directive := _DIRECTIVE.match(lines[at])):
        return []
    end = at + 1
    while end < len(lines) and (not lines[end].strip() or _indent(lines[end]) > _indent(lines[at])):
        end += 1
    filled = [number for number in range(at + 1, end) if lines[number].strip()]
    options = list(takewhile(lambda number: lines[number - 1].strip(), filled))
    content = filled[len(options) :]
    rows = [number for number in content if _indent(lines[number]) == _indent(lines[content[0]])]
    said = "".join(lines[at : at + 1 + len(options)])
    stated = re.search(r":header-rows:\s*(\d)", said)
    in_header = int(stated[1]) if stated else int(directive[1] == "list" or ":header:" not in said)
    return [*rows[in_header:], end]


def _ruled(lines: Sequence[str], at: int) -> list[int]:
    """A table with a line drawn under its header, and perhaps above it and between its rows."""
    has_top = _is_rule(lines[at])
    if not (has_top or _BAR.search(lines[at]) or cells_between_gaps(lines[at])[1:]):
        return []
    near = range(at + 1, min(at + (_MAX_HEADER_LINES if has_top else 2), len(lines)))
    rules = [line for line in takewhile(lambda line: lines[line].strip(), near) if _is_rule(lines[line])]
    if not rules:
        return []
    under = next((line for line in rules if "+=" in lines[line]), rules[0])
    has_bars = bool(_BAR.search(lines[under - 1]))
    # Only reStructuredText's simple table, which a third rule closes, may hold empty lines.
    is_open = has_top and not has_bars and lines[at].lstrip().startswith("=")
    end = under + 1
    while end < len(lines) and (is_open or lines[end].strip()):
        if has_bars and not (_BAR.search(lines[end]) or _is_rule(lines[end])):
            break
        end += 1
        if is_open and lines[end - 1].strip() == lines[at].strip():
            break
    body = range(under + 1, end)
    if sum(_is_rule(lines[line]) for line in body) > 2:
        starts = [line for line in body if _is_rule(lines[line - 1])]
    else:
        # A row goes on in the lines whose first column is empty.
        first_column = None if has_bars else len(lines[under]) - len(lines[under].split(None, 1)[-1])
        starts = [line for line in body if lines[line][: first_column or None].strip()]
    return [under + 1, *(line for line in starts if line > under + 1 and not _is_rule(lines[line])), end]


def _delimited(lines: Sequence[str], at: int) -> list[int]:
    """A table whose cells are only kept apart, by bars, tabs, gaps, semicolons or commas."""
    for separator in "|\t ;,":
        if not is_header(header := _cells(lines[at], separator)):
            continue
        if len(header) == 2 and separator in ";," and f"{separator} " in lines[at]:
            # Two clauses, or two arguments.
            continue
        rows = [header]
        for line in range(at + 1, len(lines)):
            cells = _cells(lines[line], separator)
            if len(cells) < 2 or (separator in ";," and len(cells) != len(header)):
                break
            if len(rows) == _MAX_HEADER_LINES and not is_regular(rows):
                break
            rows.append(cells)
        if is_regular(rows):
            return list(range(at + 1, at + len(rows) + 1))
    return []


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return cells_between_gaps(line)
    if separator in ";," and '"' in line:
        try:
            return next(csv.reader([line.strip()], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return []
    return line.strip().split(separator)


def _is_rule(line: str) -> bool:
    """Whether a line is drawn across columns. One that underlines a heading is a single stroke."""
    if not _RULE.fullmatch(line):
        return False
    return len(_STROKE.findall(line)) >= (1 if "|" in line or "+" in line else 2)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
