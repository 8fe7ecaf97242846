"""The functions of dates and times, which take and give ISO 8601 text."""

from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from sagaplan.plan import durations
from sagaplan.plan.expr.arithmetic import CONTEXT, number_of
from sagaplan.plan.expr.comparison import positions
from sagaplan.plan.expr.errors import Inapplicable
from sagaplan.plan.expr.formats import Moment, read_moment
from sagaplan.plan.expr.values import TIME, Declared, describe, raw
from sagaplan.plan.expr.work import READING, Work

DAY = 86_400


def clock(now: float, timezone: str, *, only_date: bool) -> Declared:
    try:
        moment = datetime.fromtimestamp(int(now), UTC if timezone == "UTC" else ZoneInfo(timezone))
    except (KeyError, ValueError, OSError):
        raise Inapplicable(
            f"this worker does not know the time zone {timezone!r}. Install tzdata, or fix SAGAPLAN_TIMEZONE"
        ) from None
    text = moment.date().isoformat() if only_date else moment.isoformat().replace("+00:00", "Z")
    return Declared(text, [TIME])


def _moment(value: Any, work: Work) -> Moment:
    work.spend(READING)
    work.read(text := raw(value))
    found = value.value if isinstance(value, Declared) else isinstance(text, str) and read_moment(text)
    if not isinstance(found, Moment):
        raise Inapplicable(f"{describe(value)} is not a date or a time in ISO 8601, such as 2026-03-01")
    return found


def duration(given: Any, work: Work) -> Decimal:
    """Read seconds, or text such as "-30d", to the microsecond."""
    work.spend(2 * READING)
    work.read(given)
    text = given.strip() if isinstance(given, str) else f"{number_of(given, work):.6f}"
    try:
        amount = durations.seconds(text[1:] if text.startswith(("+", "-")) else text, zero=True)
    except ValueError:
        raise Inapplicable(
            f'{describe(given)} is not a duration of up to ten years. Give text such as "-30d" or "1h30m"'
        ) from None
    return Decimal(f"{'-' * text.startswith('-')}{amount:.6f}")


def add_time(work: Work, time: Any, amount: Any) -> Declared:
    moment, seconds = _moment(time, work), duration(amount, work)
    if moment.day is None:
        raise Inapplicable(f"{describe(time)} has no date")
    total = CONTEXT.add(CONTEXT.add(moment.day * DAY + (moment.second or 0), moment.fraction), seconds)
    day, second = divmod(int(total), DAY)
    if not 1 <= day <= date.max.toordinal():
        raise Inapplicable("the result is outside the years 1 to 9999")
    text, fraction = date.fromordinal(day).isoformat(), CONTEXT.subtract(total, int(total))
    if moment.second is not None:
        text += f"T{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}"
        text += f"{fraction:f}".rstrip("0")[1:] if fraction else ""
        text += _zone(moment.offset)
    elif second or fraction:
        raise Inapplicable(f"a date stays a date, and {describe(amount)} is not a whole number of days")
    return Declared(text, [TIME])


def _zone(offset: int | None) -> str:
    if not offset:
        return "" if offset is None else "Z"
    return f"{'-' if offset < 0 else '+'}{abs(offset) // 3600:02}:{abs(offset) // 60 % 60:02}"


def between(work: Work, start: Any, end: Any, unit: int) -> int | Decimal:
    one, other = _moment(start, work), _moment(end, work)
    if (one.day is None) != (other.day is None):
        raise Inapplicable(f"only one of {describe(start)} and {describe(end)} has a date")
    (first, first_fraction), (last, last_fraction) = positions(one, other, start, end)
    if first_fraction == last_fraction and (last - first) % unit == 0:
        return int(last - first) // unit
    return CONTEXT.divide(CONTEXT.add(last - first, CONTEXT.subtract(last_fraction, first_fraction)), unit)
