"""Choose the days to compare, so that a period that the data covers in part is set against the same part."""

from calendar import month_name, monthrange
from datetime import date
from typing import NamedTuple

from sources import Sale

from sagaplan import ToolError


class Day(NamedTuple):
    """A day of any year."""

    month: int
    day: int

    def __str__(self) -> str:
        return f"{self.day} {month_name[self.month]}"


class Window(NamedTuple):
    """The days from `start` to `end`, in `year` and in the year before."""

    year: int
    start: Day
    end: Day

    def split(self, sales: list[Sale]) -> tuple[list[Sale], list[Sale]]:
        """Return the sales of the year before, and those of the year."""
        inside = [sale for sale in sales if self.start <= day_of(sale.day) <= self.end]
        before, now = ([sale for sale in inside if sale.day.year == self.year - back] for back in (1, 0))
        return before, now


def day_of(day: date) -> Day:
    # 29 February counts as the 28th, so that February ends on the same day in every year.
    return Day(day.month, min(day.day, 28) if day.month == 2 else day.day)


def window_of(period: str) -> Window:
    digits, _, part = period.partition("-")
    year, first, last = int(digits), 1, 12
    if part.startswith("Q"):
        first, last = int(part[1]) * 3 - 2, int(part[1]) * 3
    elif part:
        first = last = int(part)
    return Window(year, Day(first, 1), day_of(date(year, last, monthrange(year, last)[1])))


def covered(whole: Window, first: date, last: date) -> Window:
    """Narrow a window to the days that data from `first` to `last` covers in both years."""
    start = max(whole.start, day_of(first)) if first.year == whole.year - 1 else whole.start
    end = min(whole.end, day_of(last)) if last.year == whole.year else whole.end
    if start > end:
        raise ToolError(
            f"The data runs from {first} to {last}, so it covers no day of the period in both "
            f"{whole.year - 1} and {whole.year}. Add the missing sales, or choose another period.",
            "NO_SALES",
        )
    return Window(whole.year, start, end)


def missing_months(window: Window, sales: list[Sale]) -> list[str]:
    """Name the months that have no sale at all, although the same month of the other year has."""
    before, now = ({sale.day.month for sale in side} for side in window.split(sales))
    return [
        f"{month_name[month]} {year}"
        for year, months in ((window.year - 1, now - before), (window.year, before - now))
        for month in sorted(months)
    ]
