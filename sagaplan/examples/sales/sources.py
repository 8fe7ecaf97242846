"""Sales from SALES_DATA: a SQL database, a CSV file or an Excel workbook."""

import codecs
import csv
import io
import os
import re
import tempfile
import unicodedata
from calendar import monthrange
from collections.abc import Iterator, Sequence
from datetime import date
from decimal import Decimal
from itertools import product
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

from cells import read_amounts, read_dates

from sagaplan import ToolError

HERE = Path(__file__).resolve().parent
COLUMNS = "date,region,category,amount"
TOTAL = re.compile(r"((grand|sub)[ -]?)?totals?:?|sum|合计|总计|小计", re.IGNORECASE)
UNSEEN = re.compile(r"\x1b\[[\d;]*m|[\0\xad\u200b\u200e\u200f\u2060\ufeff]")
"""Colour codes and characters with no width, which would split one category in two."""

Rows = list[tuple[str, Sequence[object]]]
"""Each row's place, such as `sales.csv, line 7`, and its cells."""


class Sale(NamedTuple):
    day: date
    region: str
    category: str
    amount: Decimal


def read_sales() -> tuple[list[Sale], list[str]]:
    """Give the sales, and the places of the rows under the header that were totals or remarks."""
    names = [fold(name) for name in (os.environ.get("SALES_COLUMNS") or COLUMNS).split(",")]
    if len(set(names)) != 4 or len(names) != 4:
        raise bad(f"SALES_COLUMNS must name four columns, in the order {COLUMNS}.")
    found = {name: rows for name, table in tables(names).items() if (rows := from_header(table, names))}
    if not found:
        raise bad(f"No row of SALES_DATA names the columns {', '.join(names)}. Name yours in SALES_COLUMNS.")
    if len(found) > 1:
        raise bad(f"Several sheets hold sales: {', '.join(found)}. Choose one with SALES_SHEET.")
    kept, left_out = pick(found.popitem()[1], names)
    if not kept:
        raise bad("SALES_DATA has a header, but no sales.")
    days, regions, categories, amounts = ({place: row[at] for place, row in kept} for at in range(4))
    columns = read_dates(days), labels(regions), labels(categories), read_amounts(amounts)
    return list(map(Sale, *columns)), left_out


def from_header(rows: Rows, names: list[str]) -> Rows:
    for at, (_, row) in enumerate(rows):
        if set(names) <= {fold(cell) for cell in row}:
            return rows[at:]
    return []


def pick(rows: Rows, names: list[str]) -> tuple[Rows, list[str]]:
    header = [fold(cell) for cell in rows[0][1]]
    if twice := [name for name in names if header.count(name) > 1]:
        raise bad(f"{rows[0][0]}: two columns are called {twice[0]!r}. Rename one.")
    width = max(at for at, name in enumerate(header, 1) if name)
    kept: Rows = []
    left_out = []
    for place, row in rows[1:]:
        filled = [text for cell in row if (text := tidy(cell))]
        cells = [row[at] if at < len(row) else None for at in map(header.index, names)]
        if not filled or [fold(cell) for cell in cells] == names:
            continue
        remark = len(filled) == 1 and not tidy(cells[3]) and not filled[0][0].isdigit()
        total = any(map(TOTAL.fullmatch, filled)) and not re.search(r"\d", tidy(cells[0]))
        if remark or total:
            left_out.append(place)
        elif any(map(tidy, row[width:])):
            raise bad(
                f"{place} has more cells than the header. Name the column, or quote the cell that was split."
            )
        else:
            kept.append((place, cells))
    return kept, left_out


def labels(column: dict[str, object]) -> list[str]:
    """`Toys` and `toys ` are one category, spelt as it was first."""
    first: dict[str, str] = {}
    return [first.setdefault(fold(label), label or "(none)") for label in map(tidy, column.values())]


def tables(names: list[str]) -> dict[str, Rows]:
    source = os.environ.get("SALES_DATA") or str(sample())
    if "://" in source:
        return {"query": query(source)}
    path = HERE / Path(source).expanduser()
    try:
        with path.open("rb") as file:
            if (start := file.read(16)) == b"SQLite format 3\0":
                return {"query": query(f"sqlite:///{path}")}
            data = start + file.read()
    except OSError as error:
        raise bad(
            f"Cannot read {path}: {error.strerror}. Set SALES_DATA to a file or a database's URL."
        ) from None
    if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
        return dict(sheets(path.name, data))
    text = decode(path.name, data)
    # The delimiter is the one that shows the header.
    for line, mark in product(text.splitlines(), ",;\t|"):
        if set(names) <= {fold(cell.replace('"', "")) for cell in line.split(mark)}:
            return {path.name: lines(path.name, text, mark)}
    return {}


def query(url: str) -> Rows:
    from sqlalchemy import NullPool, create_engine
    from sqlalchemy.exc import SQLAlchemyError

    sql = os.environ.get("SALES_QUERY") or "SELECT * FROM sales"
    try:
        with create_engine(url, poolclass=NullPool).connect() as db:
            result = db.exec_driver_sql(sql, execution_options={"no_parameters": True})
            return [(f"SALES_QUERY, row {at}", row) for at, row in enumerate([list(result.keys()), *result])]
    except (SQLAlchemyError, ImportError) as error:
        reason = str(getattr(error, "orig", error)).partition("\n")[0]
        raise ToolError(
            f"The database failed: {reason}. Check SALES_DATA and SALES_QUERY.", "BAD_DATA"
        ) from None


def sheets(name: str, data: bytes) -> Iterator[tuple[str, Rows]]:
    from openpyxl import load_workbook

    try:
        book = load_workbook(io.BytesIO(data), data_only=True)
    except (BadZipFile, KeyError, OSError):
        raise bad(f"{name} is not an Excel workbook, or is locked. Save it as .xlsx or CSV.") from None
    if (chosen := os.environ.get("SALES_SHEET")) and chosen not in book.sheetnames:
        raise bad(f"{name} has no sheet {chosen!r}. Set SALES_SHEET to one of: {', '.join(book.sheetnames)}.")
    for sheet in book.worksheets:
        if not chosen or sheet.title == chosen:
            rows = [list(row) for row in sheet.iter_rows(values_only=True)]
            # A label that is merged down several rows is stored only in the first. An amount counts once.
            for span in sheet.merged_cells.ranges:
                label = rows[span.min_row - 1][span.min_col - 1]
                if isinstance(label, date) or any(map(str.isalpha, tidy(label))):
                    for row in rows[span.min_row : span.max_row]:
                        row[span.min_col - 1] = label
            yield sheet.title, [(f"{name}, {sheet.title}, row {at}", row) for at, row in enumerate(rows, 1)]


def decode(name: str, data: bytes) -> str:
    encoding = os.environ.get("SALES_ENCODING") or "utf-8"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        raise bad(
            f"{name} is not {encoding} text. Set SALES_ENCODING, to cp1252 or gb18030 perhaps."
        ) from None


def lines(name: str, text: str, delimiter: str) -> Rows:
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        rows: Rows = [(f"{name}, line {reader.line_num}", row) for row in reader]
    except csv.Error as error:
        raise bad(f"{name}, line {reader.line_num}: {error}. Look for a quote that is not closed.") from None
    for place, row in rows:
        # Two stray quotes make one cell of all the sales between them.
        if any("\n" in cell and cell.count(delimiter) >= 3 for cell in map(str, row)):
            raise bad(f"{place}: a cell seems to hold whole lines. Look for a stray quote.")
    return rows


def sample() -> Path:
    """Two fictional years, in which each category moves by its own share."""
    path = HERE / "data" / "sales.csv"
    if not path.exists():
        moves = {"Garden": -0.3, "Toys": -0.2, "Books": -0.1, "Music": -0.02, "Kitchen": 0.1, "Sport": 0.25}
        rows = [
            f"{date(year, month, day)},{region},{category},"
            f"{size * (40 + month + at) * (1 + move * later):.2f}"
            for later, year in enumerate((2024, 2025))
            for month in range(1, 13)
            for day, region, size in (
                (1, "North", 9),
                (15, "South", 7),
                (monthrange(year, month)[1], "East", 4),
            )
            for at, (category, move) in enumerate(moves.items())
        ]
        path.parent.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
            draft.write("\n".join([COLUMNS, *rows, ""]))
        os.replace(draft.name, path)
    return path


def fold(cell: object) -> str:
    return unicodedata.normalize("NFKC", tidy(cell)).casefold().rstrip(".")


def tidy(cell: object) -> str:
    return "" if cell is None else " ".join(UNSEEN.sub("", str(cell)).split())


def bad(message: str) -> ToolError:
    return ToolError(message, "BAD_DATA")
