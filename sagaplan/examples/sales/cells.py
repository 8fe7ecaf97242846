"""Dates and amounts as people write them. A column is read one way throughout, and never by a guess."""

import os
import re
import unicodedata
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache, partial
from typing import TypeVar

from sagaplan import ToolError

T = TypeVar("T")
Column = Mapping[str, object]
"""Each cell under its place, such as `sales.csv, line 7`."""

TIME = re.compile(r"(,? |T)\d{1,2}:\d\d.*")
PLAIN_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
DATE_ORDERS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
CURRENCY = re.compile(r"[$€£¥元]|USD|EUR|GBP|CNY|CHF|JPY")


def read_dates(column: Column) -> list[date]:
    ways = {order: partial(_date, order=order) for order in DATE_ORDERS}
    return _read(column, ways, "SALES_DATE_ORDER", "a date such as 2025-03-31")


def read_amounts(column: Column) -> list[Decimal]:
    currencies: dict[str, str] = {}
    for place, cell in column.items():
        if found := CURRENCY.search(_text(cell)):
            currencies.setdefault(found[0], f"{place} has {cell!r}")
    if len(currencies) > 1:
        raise ToolError(f"{' and '.join(currencies.values())}. Use one currency.", "BAD_DATA")
    ways = {"point": partial(_amount, mark="."), "comma": partial(_amount, mark=",")}
    return _read(column, ways, "SALES_DECIMAL", "an amount such as 1234.50")


def _read(
    column: Column, ways: Mapping[str, Callable[[object], T | None]], setting: str, what: str
) -> list[T]:
    """Keep the ways that can read every cell. Those that are left must agree."""
    if chosen := os.environ.get(setting, "").lower():
        if chosen not in ways:
            raise ToolError(f"{setting} is {chosen!r}. Set it to {' or '.join(ways)}.", "BAD_DATA")
        ways = {chosen: ways[chosen]}
    readings: dict[str, list[T]] = {name: [] for name in ways}
    for place, cell in column.items():
        before = " or ".join(readings)
        for name in list(readings):
            if (value := ways[name](cell)) is None:
                del readings[name]
            else:
                readings[name].append(value)
        if not readings:
            style = f", in the style of the lines above or of {setting} ({before})"
            style = style if chosen or any(way(cell) is not None for way in ways.values()) else ""
            raise ToolError(f"{place}: {_text(cell)!r} is not {what}{style}. Fix that cell.", "BAD_DATA")
    for (place, cell), *values in zip(column.items(), *readings.values(), strict=True):
        if len(set(values)) > 1:
            choices = " or ".join(f"{name} for {value}" for name, value in zip(readings, values, strict=True))
            raise ToolError(f"{place}: {cell!r} is ambiguous. Set {setting} to {choices}.", "AMBIGUOUS_DATA")
    return next(iter(readings.values()))


def _text(cell: object) -> str:
    return unicodedata.normalize("NFKC", "" if cell is None else str(cell)).strip()


@lru_cache(maxsize=10_000)
def _date(cell: object, order: str) -> date | None:
    if isinstance(cell, date):
        return cell.date() if isinstance(cell, datetime) else cell
    text = re.sub(r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1 \2 \3", TIME.sub("", _text(cell)))
    words = " ".join(re.split(r"[-/.,\s年月日]+", text)).strip()
    for form in (*PLAIN_DATES, *DATE_ORDERS[order]):
        with suppress(ValueError):
            return datetime.strptime(words, form).date()
    return None


def _amount(cell: object, mark: str) -> Decimal | None:
    if isinstance(cell, int | float | Decimal) and not isinstance(cell, bool):
        return number if (number := Decimal(str(cell))).is_finite() else None
    text = CURRENCY.sub("", _text(cell)).replace("−", "-").strip()
    # Accountants write a refund as (12.50) or 12.50-.
    text = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", text)
    group = "[,'’ ]" if mark == "." else "[.'’ ]"
    form = rf"([-+]?) *([1-9]\d{{0,2}}(?:{group}\d{{3}})+|\d*)(?:[{mark}](\d+))?([eE][-+]?0?\d)? *"
    if not (found := re.fullmatch(form, text)) or not (found[2] or found[3]):
        return None
    return Decimal(f"{found[1]}{re.sub(group, '', found[2])}.{found[3] or 0}{found[4] or ''}")
