"""Counting calls as a server with a rate limit would."""

from bisect import bisect_left


def most_within(times: list[float], period: float) -> int:
    """The most calls in any window of that length, wherever it starts."""
    ordered = sorted(times)
    return max((bisect_left(ordered, at + period) - index for index, at in enumerate(ordered)), default=0)
