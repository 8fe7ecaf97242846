"""Reads the decimals and times that JSON carries as text.

This is replayed code, so the accepted spellings are fixed here and do not depend on the version of Python.
"""

import re
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

_DECIMAL = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d{1,9})?", re.ASCII | re.IGNORECASE)
_NOT_FINITE = re.compile(r"[+-]?(inf|infinity|s?nan\d*)", re.ASCII | re.IGNORECASE)
_DAY = re.compile(r"(\d{4})-(\d\d)-(\d\d)(?:[Tt ](.+))?", re.ASCII)
_CLOCK = re.compile(
    r"(?P<hour>[01]\d|2[0-3]):(?P<minute>[0-5]\d)(:(?P<second>[0-5]\d)([.,](?P<fraction>\d+))?)?"
    r"(?P<zone>[Zz]|(?P<sign>[+-])(?P<zone_hours>[01]\d|2[0-3])(:?(?P<zone_minutes>[0-5]\d))?)?",
    re.ASCII,
)
_DURATION = re.compile(
    r"([+-]?)P(?=.)(?:#Y)?(?:#M)?(?:#W)?(?:#D)?(?:T(?=.)(?:#H)?(?:#M)?(?:#S)?)?".replace(
        "#", r"(\d{1,15}(?:\.\d{1,9})?)"
    ),
    re.ASCII,
)
_DURATION_UNITS = (365 * 86_400, 30 * 86_400, 7 * 86_400, 86_400, 3600, 60, 1)


@dataclass(frozen=True, slots=True)
class Moment:
    """A date, a time of day, or both."""

    day: int | None
    """The date's ordinal."""
    second: int | None = None
    """Whole seconds since midnight."""
    fraction: Decimal = Decimal(0)
    offset: int | None = None
    """Seconds ahead of UTC."""

    def position(self, assumed_offset: int) -> tuple[int, Decimal]:
        """Return a key that sorts moments. `assumed_offset` is for one that has no time zone."""
        offset = assumed_offset if self.offset is None else self.offset
        return (self.day or 0) * 86_400 + (self.second or 0) - offset, self.fraction


def read_decimal(text: str) -> Decimal | None:
    return Decimal(text) if _DECIMAL.fullmatch(text) else None


def read_not_finite(text: str) -> Decimal | None:
    """Read infinity or NaN. These are ordinary words unless a schema says that the text is a decimal."""
    if not _NOT_FINITE.fullmatch(text):
        return None
    return Decimal("NaN" if "nan" in text.lower() else text)


def read_duration(text: str) -> Decimal | None:
    """Read the seconds of an ISO 8601 duration, which is how a `timedelta` is written."""
    if not (found := _DURATION.fullmatch(text)):
        return None
    sign, *amounts = found.groups("0")
    parts = (Decimal(amount) * unit for amount, unit in zip(amounts, _DURATION_UNITS, strict=True))
    return sum(parts, Decimal(0)) * (-1 if sign == "-" else 1)


def read_moment(text: str) -> Moment | None:
    """Read an ISO 8601 date, date-time or time of day."""
    day = None
    if dated := _DAY.fullmatch(text):
        try:
            day = date(int(dated[1]), int(dated[2]), int(dated[3])).toordinal()
        except ValueError:
            return None
        if dated[4] is None:
            return Moment(day)
    if not (clock := _CLOCK.fullmatch(dated[4] if dated else text)):
        return None
    second = int(clock["hour"]) * 3600 + int(clock["minute"]) * 60 + int(clock["second"] or 0)
    offset = int(clock["zone_hours"] or 0) * 3600 + int(clock["zone_minutes"] or 0) * 60
    offset = -offset if clock["sign"] == "-" else offset
    return Moment(day, second, Decimal(f"0.{clock['fraction'] or 0}"), offset if clock["zone"] else None)
