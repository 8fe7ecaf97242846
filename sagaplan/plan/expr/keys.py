"""Keys that sort and group many values at once, by the rules that `comparison` has for two."""

import decimal
from decimal import Decimal
from itertools import pairwise
from typing import Any

from sagaplan.plan.expr.comparison import NOT_A_NUMBER, compare, positions
from sagaplan.plan.expr.errors import Undecidable
from sagaplan.plan.expr.formats import Moment, read_decimal, read_duration, read_moment
from sagaplan.plan.expr.values import Declared, describe, is_number, read_as, to_decimal
from sagaplan.plan.expr.work import READING, Work

_UNROUNDED = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)


def identity(value: Any) -> str:
    """Return a text that is the same for equal values. Unlike numbers, texts cannot be made to collide."""
    if isinstance(value, Declared):
        value = value.raw if value.value is None else value.value
    if isinstance(value, str):
        return f"t{len(value)}:{value}"
    if is_number(value):
        return f"n{_UNROUNDED.normalize(to_decimal(value)) if value else 0}"
    if isinstance(value, Moment):
        second, fraction = value.position(0)
        return f"m{value.day is None}{value.offset is None}{second}{identity(fraction)}"
    if isinstance(value, list):
        return f"[{','.join(map(identity, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(identity(name) + identity(value[name]) for name in sorted(value))}}}"
    return str(value)


def identities(values: list[Any], work: Work) -> list[str]:
    left = work.left
    work.read(values)
    work.spend(4 * min(left - work.left, 4 * len(values)) + (left - work.left))
    return [identity(value) for value in _declared_alike(values, work)]


def sort_keys(values: list[Any], work: Work) -> list[Any]:
    """Return keys that Python orders as the values are ordered. Keys of two kinds raise TypeError."""
    left = work.left
    work.read(values)
    work.spend((left - work.left) * 2)
    return _column(values, work)


def _declared_alike(values: list[Any], work: Work) -> list[Any]:
    """Read the texts that are not declared as the declared ones are, as a comparison does."""
    reads = next((value.reads for value in values if isinstance(value, Declared)), None)
    if reads is None:
        return values
    work.spend(READING * sum(isinstance(value, str) for value in values))
    return [Declared(value, reads) if isinstance(value, str) else value for value in values]


def _column(values: list[Any], work: Work) -> list[Any]:
    kinds = set(map(type, values))
    if kinds <= {int, float}:
        return values
    values = _declared_alike(values, work)
    if str in kinds and Declared not in kinds:
        _refuse_ambiguous([value for value in values if isinstance(value, str)], work)
    rows = iter(_rows([value for value in values if isinstance(value, list)], work))
    clock = next((value for value in values if _has_clock(value)), None)
    return [next(rows) if isinstance(value, list) else _key(value, clock) for value in values]


def _has_clock(value: Any) -> bool:
    return isinstance(value, Declared) and isinstance(value.value, Moment) and value.value.second is not None


def _rows(rows: list[list[Any]], work: Work) -> list[list[Any]]:
    """Return the keys of lists, which are ordered by their first elements, then their second, and so on."""
    columns: dict[int, list[Any]] = {}
    for row in rows:
        for index, value in enumerate(row):
            columns.setdefault(index, []).append(value)
    work.spend(READING * len(columns))
    keys = [iter(_column(column, work)) for column in columns.values()]
    return [[next(keys[index]) for index in range(len(row))] for row in rows]


def _key(value: Any, clock: Declared | None) -> Any:
    """`clock` is the first value of the column that has a time of day, which gives dates their time zone."""
    if isinstance(value, Declared):
        if isinstance(found := value.value, Moment):
            other = clock.value if clock and isinstance(clock.value, Moment) else found
            if (found.day is None) != (other.day is None):
                raise Undecidable(f"only one of {describe(value)} and {describe(clock)} has a date")
            return positions(found, other, value, clock)[0]
        if found is None:
            raise Undecidable(f"{describe(value)} cannot be read as a {' or a '.join(value.reads)}")
        if found.is_nan():
            raise Undecidable(NOT_A_NUMBER)
        return found
    if isinstance(value, bool):
        return bytes([value])
    if isinstance(value, dict):
        return {identity(value): None}
    return read_as(value, []) if isinstance(value, float | Decimal) else value


def _refuse_ambiguous(texts: list[str], work: Work) -> None:
    """Raise if the texts are all numbers, all times or all durations, and would sort otherwise as those."""
    for reader in (read_decimal, read_moment, read_duration):
        if reader(texts[0]) is None:
            continue
        distinct = list(dict.fromkeys(texts))
        work.spend(2 * READING * len(distinct))
        if all(reader(text) is not None for text in distinct):
            for one, other in pairwise(sorted(distinct)):
                compare(one, "<=", other)
