"""Reads how long an HTTP server asks its client to wait."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from sagaplan.errors import ToolError
from sagaplan.plan.durations import format_duration

_LONGEST_WAIT_SECONDS = 86_400


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that `Retry-After` asks for, whether it gives a number or a date."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    if (then := _date(headers.get("retry-after", ""))) is None:
        return None
    # The date is by the server's clock, which may differ from ours.
    now = _date(headers.get("date", "")) or datetime.now(UTC)
    return max(0.0, (then - now).total_seconds())


def refusal(message: str, code: str, headers: Mapping[str, str], *, retry: bool) -> ToolError:
    """The error for a request that had no effect. A server that names a time invites another attempt."""
    wait = retry_after(headers)
    if wait is not None and wait > _LONGEST_WAIT_SECONDS:
        return ToolError(f"{message} It asks for a wait of {format_duration(wait)}, which is too long.", code)
    return ToolError(message, code, retry, retry_after=wait)


def capped_wait(headers: Mapping[str, str]) -> float | None:
    """The wait after an answer that leaves the outcome unknown, where only the ledger may end the retries."""
    wait = retry_after(headers)
    return wait and min(wait, _LONGEST_WAIT_SECONDS)


def _date(text: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date.replace(tzinfo=date.tzinfo or UTC)
