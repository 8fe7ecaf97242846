"""The sizes past which sagaplan refuses."""

STEPS = 1_000
CALLS = 10_000
PLAN_BYTES = 1 << 20
NESTING = 50
RESULT_BYTES = 64 << 20

RESULT_NESTING = 100
"""Beyond about twice this, JSON parsers on the way through Temporal give up."""

INLINE_BYTES = 16 << 10
"""A larger value stays in SQL and travels as a handle."""

PARALLEL = 128
"""Calls in flight whatever `max_parallel` says: this many inline values fit one workflow task."""

SECONDS = 10 * 365 * 86_400

ID_LENGTH = 100

TOO_BIG = "The plan is over the limit of 1 MiB, aliases expanded. Have a tool read the large values."
TOO_DEEP = f"The plan nests deeper than the limit of {NESTING}. Flatten it."
TOO_MANY_CALLS = f"With this step the plan is over the limit of {CALLS:,} calls a run. Split the work."


def too_long(place: tuple[str | int, ...], length: int) -> str | None:
    """Say which limit a list of this length passes at this place in a plan, if any."""
    if length > STEPS and place == ("steps",):
        return f"The plan is over the limit of {STEPS:,} steps. Repeat a step with for_each."
    return TOO_MANY_CALLS if length > CALLS and place[:1] + place[2:] == ("steps", "for_each") else None
