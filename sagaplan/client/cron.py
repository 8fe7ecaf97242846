"""Reading a cron expression as cron does, where Temporal would read it otherwise."""

import re

from sagaplan.errors import BadInput

_EXAMPLE = (
    'Give minute, hour, day of month, month and day of week, as in "0 2 * * *", or @daily or "@every 90s".'
)
_FIELD_SIZES = (60, 24, 31, 12, 7)


def bad_cron(cron: str, fault: str) -> BadInput:
    return BadInput(f"The cron expression {cron[:100]!r} {fault}. {_EXAMPLE}", code="BAD_CRON")


def expressions_for_temporal(cron: str) -> list[str]:
    """The expressions whose union fires when cron would."""
    fields = cron.split()
    if not fields or not cron.isprintable() or len(cron) > 200 or any(mark in cron for mark in "#="):
        raise bad_cron(cron, "cannot be read")
    if fields[0] == "@every" and not re.fullmatch(r"(\d+[dhms])+", " ".join(fields[1:])):
        raise bad_cron(cron, "needs an interval in whole days, hours, minutes or seconds")
    if fields[0].startswith("@"):
        return [cron]
    # Temporal takes a sixth field for the year, where other schedulers put the seconds first.
    if len(fields) != 5:
        raise bad_cron(cron, f"has {len(fields)} fields, not 5")
    for field, size in zip(fields, _FIELD_SIZES, strict=True):
        if any(int(step) > size for step in re.findall(r"/(\d+)", field)):
            raise bad_cron(cron, f"has a step in {field!r} that is longer than the field, which cron ignores")
    minute, hour, day, month, weekday = fields
    if day.startswith("*") or weekday.startswith("*"):
        return [cron]
    # With both kinds of day, cron fires on either, and Temporal only on a day that is both.
    return [f"{minute} {hour} {day} {month} *", f"{minute} {hour} * {month} {weekday}"]
