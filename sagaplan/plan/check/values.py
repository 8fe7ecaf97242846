"""Holds a plan's values, references and all, to the types of the places that take them."""

from typing import Any

from sagaplan.plan.check import types
from sagaplan.plan.check.overlap import Overlap
from sagaplan.plan.check.references import TypeScope, is_literal
from sagaplan.plan.check.types import TEXT, UNKNOWN, Option, Type, kind_of
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.expr.environment import ITEM, Environment
from sagaplan.plan.expr.references import Path, Reference, as_text, describe, resolve
from sagaplan.plan.schemas import explain
from sagaplan.plan.source import Place

_COUNTS = {"minItems", "maxItems", "minProperties", "maxProperties"}
"""What can be told of a list or an object before the references in it have values."""


class Values:
    """With no scope, the values are data, in which `${` means nothing."""

    def __init__(self, diagnostics: Diagnostics, overlap: Overlap, scope: TypeScope | None = None) -> None:
        self._diagnostics = diagnostics
        self._overlap = overlap
        self._scope = scope
        self.item_uses: dict[tuple[Path, Type], bool] = {}
        """Where `${item...}` went, and whether it was written out inside longer text."""

    def arguments(self, args: dict[str, Any], wanted: Type, place: Place, tool: str) -> dict[str, Any]:
        options = wanted.having("object") or UNKNOWN.options
        return self._object(args, options, place, tool)

    def hold(self, value: Any, wanted: Type, place: Place) -> Any:
        """Report how the value misses, and return it with unquoted scalars as text where only text fits."""
        if self._scope and isinstance(value, str) and not is_literal(value):
            self._references(value, wanted, place, self._scope)
            return value
        value = self._as_typed(value, wanted, place)
        options = wanted.having(kind_of(value))
        if not options:
            quote = (
                " Put it in quotes." if "string" in wanted.kinds and isinstance(value, int | float) else ""
            )
            message = f"Expected {wanted.describe()}, but got {describe(value)}.{quote}"
            self._diagnostics.problem("WRONG_TYPE", place, message)
            if self._scope:
                self._scope.visit(value, place)
        elif isinstance(value, dict):
            return self._object(value, options, place)
        elif isinstance(value, list):
            return self._list(value, options, place)
        else:
            self._validate(value, options, place)
        return value

    def _as_typed(self, value: Any, wanted: Type, place: Place) -> Any:
        text = self._diagnostics.source.spelling(place, value)
        if text is None or "string" not in wanted.kinds:
            return value
        if all(not option.modelled and option.errors(value) for option in wanted.having(kind_of(value))):
            # A number that is only out of range stays a number, so that the range is what gets reported.
            if kind_of(value) not in wanted.kinds or any(
                not one.errors(text) for one in wanted.having("string")
            ):
                return text
        elif text.lower() != as_text(value):
            message = f"{text} is read as the number {as_text(value)}. If it is text, put it in quotes."
            self._diagnostics.warn("AMBIGUOUS_NUMBER", place, message)
        return value

    def _references(self, text: str, wanted: Type, place: Place, scope: TypeScope) -> None:
        if (parts := scope.parts(text, place)) is None:
            return
        given, whole = TEXT, len(parts) == 1
        for part in parts:
            if isinstance(part, Reference):
                found = scope.type_of(part, place)
                given = found if whole else TEXT
                if part.paths[0].root == ITEM:
                    self.item_uses[part.paths[0], wanted if whole else TEXT] = not whole
        if reason := self._overlap.clash(given, wanted):
            self._diagnostics.problem(
                "WRONG_TYPE", place, f"{text[:200] if whole else describe(text)} {reason}."
            )

    def _list(self, value: list[Any], options: list[Option], place: Place) -> list[Any]:
        before, wanted = self._diagnostics.count, Type(options)
        held = [
            self.hold(inner, wanted.element(index) or UNKNOWN, (*place, index))
            for index, inner in enumerate(value)
        ]
        if self._diagnostics.count == before:
            self._validate(held, options, place)
        return held

    def _object(
        self, value: dict[str, Any], options: list[Option], place: Place, tool: str | None = None
    ) -> dict[str, Any]:
        before = self._diagnostics.count
        if len(options) > 1:
            misses = [self._misses(value, option) for option in options]
            options = [
                option for option, missed in zip(options, misses, strict=True) if missed == min(misses)
            ]
            options = options[:1] if min(misses) else options
        wanted = Type(options)
        owner, noun = (f"Tool {tool!r}", "argument") if tool else ("This object", "field")
        held = {}
        for name, inner in value.items():
            field = wanted.field(name)
            if field is None or (tool and all(map(_takes_nothing, options))):
                hint = self._diagnostics.hint(name, wanted.names(), f"{noun}s")
                message = f"{owner} has no {noun} {name[:100]!r}.{hint}"
                self._diagnostics.problem("UNKNOWN_ARGUMENT", (*place, name), message)
            held[name] = self.hold(inner, field or UNKNOWN, (*place, name))
        for name in options[0].required:
            if name not in value:
                what = (wanted.field(name) or UNKNOWN).describe()
                self._diagnostics.problem(
                    "MISSING_ARGUMENT", place, f"{owner} needs the {noun} {name!r}: {what}."
                )
        if self._diagnostics.count == before:
            self._validate(held, options, place)
        return held

    def _misses(self, value: dict[str, Any], option: Option) -> int:
        """How far an object is from one member of a union. A wrong tag outweighs any number of fields."""
        misses = sum(name not in value for name in option.required)
        for name, inner in value.items():
            if (field := option.field(name)) is None:
                misses += 1
            elif isinstance(inner, str) and is_literal(inner) and "${" not in inner:
                misses += 1000 * all(
                    one.values is not None and inner not in one.values for one in field.options
                )
        return misses

    def _validate(self, value: Any, options: list[Option], place: Place) -> None:
        nested = isinstance(value, dict | list)
        if any(option.modelled for option in options) and not (nested and len(options) > 1):
            return
        literal = self._scope is None or is_literal(value)
        data = resolve(value, Environment()) if literal and self._scope else value
        faults = []
        for option in options:
            errors = [
                one for one in option.errors(data) if literal or (one.validator in _COUNTS and not one.path)
            ]
            if not errors:
                return
            faults.append(errors[0])
        listed = [one for option in options for one in option.values or () if isinstance(one, str)]
        if listed and isinstance(data, str):
            message = (
                f"{describe(data)} is not allowed here.{self._diagnostics.hint(data, listed, 'choices')}"
            )
        else:
            message = f"The value does not fit: {explain(faults[0])}."
        self._diagnostics.problem("BAD_VALUE", place, message)


def _takes_nothing(option: Option) -> bool:
    """Empty `properties` is how a tool says that it has no arguments. Further in, it means free-form."""
    return not option.names and not option.invites and any("properties" in part for part, _ in option.parts)


def type_before_running(value: Any) -> Type:
    """The type of a plan's value, going by its literal parts alone."""
    return types.of_value(resolve(value, Environment())) if is_literal(value) else UNKNOWN
