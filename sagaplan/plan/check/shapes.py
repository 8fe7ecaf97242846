"""Finds the decimals and times in a type."""

from collections.abc import Iterator
from contextlib import suppress

from sagaplan.plan.check.types import Option, Type
from sagaplan.plan.expr.values import DECIMAL, TIME, Shape

DEPTH = 12

FORMATS = {"decimal": DECIMAL, "date-time": TIME, "date": TIME, "time": TIME}
_PYDANTIC_DECIMAL = r"^(?!^[-+.]*$)[+-]?0*"
"""Some versions of pydantic mark a Decimal only by a pattern, which starts like this."""
_MAX_PLACES = 1_000
"""How many places in a type are looked at. A recursive type has no end of them."""


def reads_of(option: Option) -> list[str]:
    """Return whether the values of an option are declared as `DECIMAL` or `TIME`."""
    reads = set()
    for part, _ in option.parts:
        if read := FORMATS.get(str(part.get("format"))):
            reads.add(read)
        elif str(part.get("pattern")).startswith(_PYDANTIC_DECIMAL):
            reads.add(DECIMAL)
    return sorted(reads)


def shape_of(given: Type, depth: int = DEPTH) -> Shape:
    """Return the shape of a type, down to `depth` or as far as it can be followed in full."""
    for reach in range(depth, 0, -1):
        with suppress(StopIteration):
            return _shape(given, reach, iter(range(_MAX_PLACES)))
    return _shape(given, 0, iter(range(1)))


def _shape(given: Type | None, depth: int, places: Iterator[int]) -> Shape:
    shape: Shape = {}
    if given is None or not any(option.parts for option in given.options):
        return shape
    next(places)
    if reads := sorted({read for option in given.options for read in reads_of(option)}):
        shape["reads"] = reads
    if depth == 0:
        return shape
    if items := _shape(given.element(), depth - 1, places):
        shape["items"] = items
    # No schema is likely to declare a field with an empty name, so this is the type of the undeclared ones.
    if rest := _shape(given.field(""), depth - 1, places):
        shape["rest"] = rest
    fields = {name: _shape(given.field(name), depth - 1, places) for name in given.names()}
    if fields := {name: inner for name, inner in fields.items() if inner != rest}:
        shape["fields"] = fields
    return shape
