"""Read the people to onboard from a CSV file. The tools named `it.*` come from sagaplan.toml."""

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from pydantic import BaseModel

from sagaplan import Toolbox, ToolError

tools = Toolbox("onboarding")

HERE = Path(__file__).resolve().parent
COLUMNS = ("name", "email", "manager", "groups", "licence")
SPELLINGS = {"e-mail": "email", "license": "licence"}
ADDRESS = re.compile(r"[\w'+-]+(\.[\w'+-]+)*@[\w-]+(\.[\w-]+)+")


class Hire(BaseModel):
    name: str
    email: str
    manager: str
    groups: list[str]
    licence: str | None


@tools.read
def read_hires(file: str) -> list[Hire]:
    """Read the people in a CSV file. One bad line refuses the whole file, before anything is created."""
    hires: dict[str, Hire] = {}
    for place, row in read_rows(HERE / Path(file).expanduser()):
        hire = parse_hire(row, place)
        if hires.setdefault(hire.email, hire) != hire:
            raise bad(f"{place}: an earlier line also has the address {hire.email}. Remove one of the two.")
    if not hires:
        raise bad(f"{file} has a header, but no people. Add a line for each person.")
    return list(hires.values())


def parse_hire(row: dict[str, str], place: str) -> Hire:
    email, manager, groups, licence = (fold(row[column]) for column in COLUMNS[1:])
    if not row["name"]:
        raise bad(f"{place}: the name is empty. Fill it in, or remove the line.")
    for column, address in (("email", email), ("manager", manager)):
        if not ADDRESS.fullmatch(address):
            raise bad(f"{place}: the {column} {row[column]!r} is not an email address. Fix that cell.")
    if email == manager:
        raise bad(f"{place}: {email} would approve their own account. Name another manager.")
    names = dict.fromkeys(filter(None, map(str.strip, re.split("[;,|]", groups))))
    return Hire(name=row["name"], email=email, manager=manager, groups=list(names), licence=licence or None)


def read_rows(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the place and the cells of each row under the header."""
    lines = io.StringIO(read_text(path), newline="").readlines()
    start, delimiter = find_header(lines, path.name)
    for number, line in enumerate(lines[:start], 1):
        if len(ADDRESS.findall(line)) > 1:
            raise bad(f"{path.name}, line {number} looks like a person, but is above the header. Move it.")
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        header = [column_name(cell) for cell in next(reader)]
        if wrong := [column for column in COLUMNS if header.count(column) != 1]:
            raise bad(f"{path.name}, line {start + 1}: exactly one column must be called {wrong[0]!r}.")
        width = max(at for at, column in enumerate(header, 1) if column)
        for row in reader:
            place, cells = f"{path.name}, line {start + reader.line_num}", [tidy(cell) for cell in row]
            if not any(cells) or list(map(column_name, cells)) == header:
                continue
            if broken := [name for name, cell in zip(header, row, strict=False) if has_lines(name, cell)]:
                raise bad(
                    f"{place}: the {broken[0]!r} cell has several lines. Look for a stray quote, and "
                    "separate groups by ';'."
                )
            if any(cells[width:]) or not set(COLUMNS) <= set(header[: len(cells)]):
                raise bad(
                    f"{place} does not have the header's {width} cells. Give each column one cell, and put "
                    f"quotes around a cell that contains {delimiter!r}."
                )
            yield place, dict(zip(header, cells, strict=False))
    except csv.Error as error:
        place = f"{path.name}, line {start + reader.line_num}"
        raise bad(f"{place}: {error}. Look for a quote that is not closed.") from None


def has_lines(column: str, cell: str) -> bool:
    """Two stray quotes make one cell of several people. Only a column of remarks may have lines."""
    return len(cell.strip().splitlines()) > 1 and (column in COLUMNS or bool(ADDRESS.search(cell)))


def find_header(lines: list[str], name: str) -> tuple[int, str]:
    """Return the index of the line that names the columns, and the delimiter that it uses."""
    for (at, line), delimiter in product(enumerate(lines), ",;\t|"):
        if set(COLUMNS) <= {column_name(cell.replace('"', "")) for cell in line.split(delimiter)}:
            return at, delimiter
    raise bad(f"No line of {name} names the columns {', '.join(COLUMNS)}. Add that header.")


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
        text = data.decode("utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8")
    except OSError as error:
        raise bad(f"Cannot read {path}: {error.strerror}. Name a CSV file.") from None
    except UnicodeError:
        raise bad(f"{path.name} is not UTF-8 text. Save it as CSV UTF-8.") from None
    if "\0" in text:
        raise bad(f"{path.name} has a NUL character, so it is not UTF-8 text. Save it as CSV UTF-8.")
    return text


def column_name(cell: str) -> str:
    name = fold(tidy(cell)).rstrip(".:")
    return SPELLINGS.get(name, name)


def tidy(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", re.sub("[\ufeff\u200b]", "", cell)).split())


def fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower()


def bad(message: str) -> ToolError:
    return ToolError(message, "BAD_DATA")
