"""The size limits that sagaplan enforces."""

STEPS = 1_000
CALLS = 10_000
PLAN_BYTES = 1 << 20
NESTING = 50
RESULT_BYTES = 64 << 20

RESULT_NESTING = 100
"""At about twice this depth, the JSON parsers that a value passes through in Temporal fail."""

INLINE_BYTES = 16 << 10
"""A larger value is stored in the database, and only a handle to it is sent through Temporal."""

PARALLEL = 128
"""The most calls in flight, whatever `max_parallel` says. This many inline values fit in a workflow task."""

SECONDS = 10 * 365 * 86_400

ID_LENGTH = 100

EXPRESSION_LENGTH = 10_000
PLAN_EXPRESSIONS_LENGTH = 50_000
DIGITS = 50
"""The precision of an expression's arithmetic."""
WORK = 40_000_000
"""The units of work that the expressions of one call may take. `expr.work` says what a unit is."""
INLINE_WORK = 10_000
"""The units that they may take in the workflow, which is a few milliseconds. More is left to an activity."""

REFERENCES = 30_000
"""In a whole plan, with each `??`. A condition counts as at least one."""
EDGES = 100_000
"""The names under `after` in a whole plan."""

SCHEMA_STEPS = 50_000
SCHEMA_STEPS_A_VALUE = 50
"""Validation may take the first number of steps, plus the second for each part of the value."""
PATTERN_SECONDS = 1.0
"""The processor time for the patterns of one validation, beyond what reading their texts once takes."""
PATTERN_SIZE = 100_000
CHECK_SECONDS = 10.0
"""The processor time after which the check of a plan applies no more schemas."""

BLOCK_DEPTH = 5
"""How deeply blocks may nest."""

INNER_NODES = 50_000
"""How many steps, items and rounds a run may start inside blocks and loops."""

LOCK_NAMES = 100
LOCK_BYTES = 4 << 10
"""The names that one step locks may have this many bytes in all."""

CALLBACK_BYTES = 256 << 10
BUFFERED_VALUES = 10_000
BUFFERED_BYTES = 64 << 20
"""A run keeps this many values, of this many bytes in all, for `receive` steps that do not wait yet."""

TOO_MANY_STEPS = f"The plan is over the limit of {STEPS:,} steps. Repeat a step with for_each."
_REPEAT_LESS = "Repeat a step with for_each, or name what is repeated in a value step."
TOO_MANY_REFERENCES = f"Here the plan is over the limit of {REFERENCES:,} references. {_REPEAT_LESS}"
TOO_MANY_EXPRESSIONS = (
    f"Here the plan's expressions pass the limit of {PLAN_EXPRESSIONS_LENGTH:,} characters in all. "
    f"{_REPEAT_LESS}"
)
TOO_MANY_EDGES = (
    f"Here the plan is over the limit of {EDGES:,} names under after. Name only the last steps of a chain."
)
TOO_BIG = "The plan is over the limit of 1 MiB, aliases expanded. Have a tool read the large values."
TOO_DEEP = f"The plan nests deeper than the limit of {NESTING}. Flatten it."
TOO_MANY_CALLS = f"With this step the plan is over the limit of {CALLS:,} calls a run. Split the work."


def length_error(place: tuple[str | int, ...], length: int) -> str | None:
    """Return an error message if a list of this length is over the limit for its place in a plan."""
    if length <= STEPS or not place:
        return None
    keys = keys_in_part(place)
    if keys == ("steps",):
        return TOO_MANY_STEPS
    return TOO_MANY_CALLS if length > CALLS and keys == ("for_each",) and place != keys else None


def keys_in_part(place: tuple[str | int, ...]) -> tuple[str | int, ...]:
    """Return what is left of a place after the keys that lead to the innermost step around it.

    The `steps` of a fallback count as those of its step.
    """
    while place[:1] == ("steps",) and len(place) > 1:
        place = place[3:] if place[2:3] == ("fallback",) and place[3:4] == ("steps",) else place[2:]
    return place
