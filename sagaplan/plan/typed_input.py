"""Checks on a value that a person typed, beyond what its schema demands.

A schema lets through a misspelt key and any text for a date. That suits what a tool or a model gives, but a
person's slip would then be dropped or changed without a word.
"""

import re
from collections.abc import Callable, Iterator
from datetime import date, datetime, time
from typing import Any

from sagaplan.plan.jsondata import shorten
from sagaplan.plan.policy import Schema
from sagaplan.plan.problems import did_you_mean
from sagaplan.plan.schemas import SchemaMismatch, SchemaValidator

_MAX_HOPS = 20
_FORMATS: dict[str, tuple[str, Callable[[str], Any], str]] = {
    "date": (r"\d{4}-\d\d-\d\d", date.fromisoformat, "2030-01-31"),
    "date-time": (r"\d{4}-\d\d-\d\d", datetime.fromisoformat, "2030-01-31T09:30:00Z"),
    "time": (r"\d\d:\d\d", time.fromisoformat, "09:30:00"),
}
"""For each format, how its text starts, its parser, and an example."""


def check_typed(schema: Schema, given: Any, final: Any) -> None:
    """Raise SchemaMismatch for a slip in `given`, which fits the schema. `final` is what became of it."""
    validator = SchemaValidator(schema)
    if fault := next(_Slips(validator).find(validator.root, given, final, ""), None):
        raise SchemaMismatch(fault.removeprefix(".").removeprefix(": "))


class _Slips:
    def __init__(self, validator: SchemaValidator) -> None:
        self._validator = validator

    def find(self, schema: Any, given: Any, final: Any, place: str, hops: int = 0) -> Iterator[str]:
        if not isinstance(schema, dict) or hops > _MAX_HOPS:
            return
        if "$ref" in schema:
            yield from self.find(self._validator.lookup(schema["$ref"]), given, final, place, hops + 1)
        options = (*schema.get("anyOf", ()), *schema.get("oneOf", ()))
        fitting = (one for one in options if isinstance(one, dict) and not self._validator.errors(given, one))
        slips = [list(self.find(one, given, final, place, hops + 1)) for one in fitting]
        if slips and all(slips):
            yield from slips[0]
        if isinstance(given, str):
            yield from _bad_format(str(schema.get("format")), given, final, place)
        elif isinstance(given, dict):
            yield from self._in_object(schema, given, final if isinstance(final, dict) else given, place)
        elif isinstance(given, list):
            finals = final if isinstance(final, list) and len(final) == len(given) else given
            for index, pair in enumerate(zip(given, finals, strict=True)):
                yield from self.find(schema.get("items"), *pair, f"{place}[{index}]")

    def _in_object(
        self, schema: Schema, given: dict[str, Any], final: dict[str, Any], place: str
    ) -> Iterator[str]:
        known, others = schema.get("properties", {}), schema.get("additionalProperties")
        for key, value in given.items():
            if known and key not in known and not others:
                hint = did_you_mean(key, known.keys() - given.keys())
                if hint or key not in final:
                    yield f"{place}.{shorten(key, 100)}: there is no such field.{hint}"
            yield from self.find(known.get(key, others), value, final.get(key, value), f"{place}.{key}")


def _bad_format(name: str, given: str, final: Any, place: str) -> Iterator[str]:
    # A tool's validator may read a spelling of its own. A bare number, though, is taken for a Unix time.
    if name not in _FORMATS or (final != given and not re.fullmatch(r"[-+]?\d*\.?\d*", given.strip())):
        return
    start, parse, example = _FORMATS[name]
    try:
        fits = re.match(start, given) and parse(given.upper()) is not None
    except ValueError:
        fits = False
    if not fits:
        yield f"{place}: {shorten(given, 100)!r} is not a {name}. Write it as {example}."
