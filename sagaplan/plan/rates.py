"""Rates, such as "5/s", "100/min" and "20/10s"."""

import re
from dataclasses import dataclass

from sagaplan.plan.durations import seconds

_UNITS = {"second": "s", "sec": "s", "minute": "m", "min": "m", "hour": "h", "day": "d"}


@dataclass(frozen=True)
class Rate:
    calls: int
    period: float
    text: str

    @classmethod
    def parse(cls, given: object) -> "Rate":
        """Raises ValueError."""
        text = given.strip() if isinstance(given, str) else ""
        if found := re.fullmatch(
            r"([1-9][0-9]{0,8}) ?/ ?([0-9.]*) ?([a-z]+?)((?<=[a-z]{3})s)?", text.lower()
        ):
            calls, count, unit, _ = found.groups()
            if (unit := _UNITS.get(unit, unit)) in _UNITS.values():
                return cls(int(calls), seconds(f"{count or 1}{unit}"), text)
        raise ValueError(
            f"{given!r:.60} is not a rate. Give a whole number of calls and a period, "
            "such as '5/s', '100/min', '1000/h' or '20/10s'."
        )
