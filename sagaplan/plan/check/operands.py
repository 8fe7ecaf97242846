"""Checks that the two sides of a comparison have types that can be compared."""

from itertools import product
from typing import Any

from sagaplan.plan.check import types
from sagaplan.plan.check.shapes import reads_of, shape_of
from sagaplan.plan.check.types import NUMBERS, Type
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.expr.comparison import ORDERINGS, compare
from sagaplan.plan.expr.errors import Undecidable
from sagaplan.plan.expr.values import DECIMAL, TIME, declare
from sagaplan.plan.source import Place

_SAMPLES = {DECIMAL: ["0"], TIME: ["2000-01-01", "00:00", "00:00Z"]}
"""Whatever can be ordered against some decimal or time can be ordered against one of these."""
_MAX_PAIRS = 10_000


def check_comparison(
    text: str,
    left: Type,
    op: str,
    right: Type,
    diagnostics: Diagnostics,
    place: Place,
    *,
    computed: bool = False,
) -> None:
    """`computed` is true inside an expression, where lists have an order and a number can be a key."""
    if computed and op in ORDERINGS and "array" in left.kinds & right.kinds:
        return
    if computed and op == "in" and left.kinds & NUMBERS and "object" in right.kinds:
        return
    if not left.options or not right.options:
        return
    if not _can_compare(left, op, right):
        message = f"In {text[:200]}, {op} cannot compare {left.describe()} with {right.describe()}."
        diagnostics.problem("WRONG_TYPE", place, message)
    elif op in ("==", "!=") and (reason := _why_never_equal(left, right)):
        outcome = "false" if op == "==" else "true"
        diagnostics.warn("CONSTANT_CONDITION", place, f"{text[:200]} is always {outcome}: {reason}.")
    elif op in ORDERINGS and (reason := _why_never_ordered(left, op, right)):
        diagnostics.warn("BAD_CONDITION", place, f"{text[:200]} can never be evaluated: {reason}.")


def _can_compare(left: Type, op: str, right: Type) -> bool:
    if op in ("==", "!="):
        # Comparing with null is allowed even for a value that is never null, because it does no harm.
        return _share_a_kind(left, right) or {"null"} in (left.kinds, right.kinds)
    if op == "in":
        element = right.element()
        within = "string" in _kinds(left) and bool(right.kinds & {"string", "object"})
        return within or (element is not None and (not element.options or _share_a_kind(left, element)))
    return bool(_kinds(left) & _kinds(right) & {"string", "number"})


def _share_a_kind(left: Type, right: Type) -> bool:
    return bool(_kinds(left) & _kinds(right))


def _kinds(given: Type) -> frozenset[str]:
    """Return the kinds that a value can be compared with. A decimal is both text and a number."""
    kinds = given.kinds | NUMBERS if given.kinds & NUMBERS else given.kinds
    is_decimal = any(DECIMAL in reads_of(option) for option in given.options)
    return kinds | NUMBERS | {"string"} if is_decimal else kinds


def _why_never_equal(left: Type, right: Type) -> str | None:
    """Return a reason if both sides have a fixed set of values and the two sets have none in common."""
    if any(option.values is None for option in (*left.options, *right.options)):
        return None
    left_values, right_values = (
        [value for option in side.options for value in option.values or ()] for side in (left, right)
    )
    answers = _answers(left, left_values, "==", right, right_values)
    if answers is None or any(answer is not False for answer in answers):
        return None
    return f"the value is one of {types.format_values(max(left_values, right_values, key=len))}"


def _why_never_ordered(left: Type, op: str, right: Type) -> str | None:
    """Return a reason if the run could order no value of one side against any value of the other."""
    answers = _answers(left, _samples(left), op, right, _samples(right))
    if not answers or any(isinstance(answer, bool) for answer in answers):
        return None
    return str(answers[0]) or "give a number for a decimal, and ISO 8601 text for a date or a time"


def _samples(given: Type) -> list[Any]:
    """Return values that stand for all the values of a type, or none if it may be other text or a number."""
    samples: list[Any] = []
    for option in given.options:
        if option.values is not None:
            samples += option.values
        elif reads := reads_of(option):
            samples += [sample for read in reads for sample in _SAMPLES[read]]
        elif option.kinds & {"string", *NUMBERS}:
            return []
    return samples


def _answers(
    left: Type, left_values: list[Any], op: str, right: Type, right_values: list[Any]
) -> list[bool | Undecidable] | None:
    """Compare each pair of values as a run would, or return None if there are too many."""
    if len(left_values) * len(right_values) > _MAX_PAIRS:
        return None
    answers: list[bool | Undecidable] = []
    if left_values and right_values:
        lefts = declare(left_values, {"items": shape_of(left)})
        for one, other in product(lefts, declare(right_values, {"items": shape_of(right)})):
            try:
                answers.append(compare(one, op, other))
            except Undecidable as error:
                answers.append(error)
    return answers
