"""Comparing what today's code reads with what a release read."""

from collections.abc import Iterator
from math import isclose
from typing import Any

_USERS_DATA = ("args", "result", "prepared", "inputs")


def differences(released: Any, today: Any, place: str = "", *, exact: bool = False) -> Iterator[str]:
    """Say where two JSON values differ. Today's may have more fields, except inside a user's own data."""
    if isinstance(released, dict) and isinstance(today, dict):
        for key, value in released.items():
            if key in today:
                yield from differences(value, today[key], f"{place}/{key}", exact=exact or key in _USERS_DATA)
            else:
                yield f"{place}/{key} is gone."
        if exact:
            yield from (f"{place}/{key} is new." for key in today if key not in released)
    elif isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        for index, pair in enumerate(zip(released, today, strict=True)):
            yield from differences(*pair, f"{place}/{index}", exact=exact)
    elif not _same(released, today):
        yield f"{place} was {released!r:.200}, and is {today!r:.200}."


def _same(released: Any, today: Any) -> bool:
    if type(released) is float and type(today) is float:
        # A sum of durations or of scores depends, in its last digits, on the order of its terms.
        return isclose(released, today, rel_tol=1e-12)
    return type(released) is type(today) and released == today
