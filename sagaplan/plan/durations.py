"""Durations: seconds, a timedelta, or text such as "90s" and "1h30m"."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

from sagaplan.plan import limits

DurationLike = float | timedelta | str

_UNITS = {"d": 86_400.0, "h": 3_600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,12})?"
_PART = re.compile(rf"({_NUMBER}) ?(ms|[dhms]) ?")


def seconds(duration: object, *, zero: bool = False) -> float:
    """Convert a duration to seconds, or raise ValueError.

    Zero is accepted only with `zero=True`, because Temporal treats a zero timeout as no timeout.
    """
    amount = _parse(duration)
    if amount is None:
        raise ValueError(f"{duration!r:.60} is not a duration. Give seconds, or text such as '90s' or '10m'.")
    if not (0 if zero else 0.001) <= amount <= limits.SECONDS:
        raise ValueError(f"The duration {duration!r:.60} is out of range. Give one from 1ms to ten years.")
    return float(amount)


def _parse(duration: object) -> float | None:
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if isinstance(duration, int | float) and not isinstance(duration, bool):
        return duration
    if not isinstance(duration, str) or len(duration) > 100:
        return None
    text = duration.strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not text or _PART.sub("", text):
        return None
    return sum(float(amount) * _UNITS[unit] for amount, unit in _PART.findall(text))


def format_duration(amount: float) -> str:
    """Format seconds for people, with rounding: for example "250ms", "2.5s" or "1h30m"."""
    if 0 < amount < 1:
        return f"{max(1, round(amount * 1000))}ms"
    if amount < 60:
        return f"{round(amount, 1):g}s"
    remaining, parts = round(amount), []
    for unit in "dhms":
        count, remaining = divmod(remaining, int(_UNITS[unit]))
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts)


_SCHEMA = WithJsonSchema(
    {"type": ["number", "string"], "description": "Seconds, or text such as 90s or 10m."}
)
Seconds = Annotated[float, BeforeValidator(lambda given: seconds(given)), _SCHEMA]
SecondsOrZero = Annotated[float, BeforeValidator(lambda given: seconds(given, zero=True)), _SCHEMA]
