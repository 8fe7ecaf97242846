"""Validates a plan's values, including their references, against the types expected where they are used."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sagaplan.plan import effort
from sagaplan.plan.check import types
from sagaplan.plan.check.overlap import TypeOverlap
from sagaplan.plan.check.references import TypeScope, is_literal
from sagaplan.plan.check.types import TEXT, UNKNOWN, Option, Type, kind_of
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.effort import TooCostly
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.expr.references import Reference, as_text, describe, resolve
from sagaplan.plan.patterns import TooIntricate
from sagaplan.plan.schemas import explain
from sagaplan.plan.source import Place

_SIZE_KEYWORDS = {"minItems", "maxItems", "minProperties", "maxProperties"}
"""The constraints on a list or an object that can be checked before the references in it have values."""


@contextmanager
def within_effort(diagnostics: Diagnostics, data: Any, seconds: float = math.inf) -> Iterator[None]:
    """Give all the validation of some data one limit. Passing it is a problem, and ends the block."""
    try:
        with effort.limited() as budget:
            budget.allow_for(data)
            budget.most_seconds = min(budget.most_seconds, seconds)
            yield
    except TooCostly as error:
        diagnostics.problem("LIMIT", error.details.get("place", ()), error.message)


class ValueChecker:
    """Validates values against types. Without a scope, the values are data and `${` is ordinary text."""

    def __init__(
        self, diagnostics: Diagnostics, overlap: TypeOverlap, scope: TypeScope | None = None
    ) -> None:
        self._diagnostics = diagnostics
        self._overlap = overlap
        self._scope = scope

    def validate_arguments(
        self, args: dict[str, Any], wanted: Type, place: Place, tool: str
    ) -> dict[str, Any]:
        options = wanted.having("object") or UNKNOWN.options
        return self._validate_object(args, options, place, tool)

    def validate(self, value: Any, wanted: Type, place: Place) -> Any:
        """Report the value's problems. Return it with unquoted scalars as text where only text is valid."""
        try:
            return self._validate(value, wanted, place)
        except TooIntricate as error:
            self._diagnostics.problem("LIMIT", place, error.message)
            return value
        except TooCostly as error:
            error.details.setdefault("place", place)
            raise

    def _validate(self, value: Any, wanted: Type, place: Place) -> Any:
        if self._scope and isinstance(value, str) and not is_literal(value):
            self._validate_references(value, wanted, place, self._scope)
            return value
        value = self._restore_text(value, wanted, place)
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
            return self._validate_object(value, options, place)
        elif isinstance(value, list):
            return self._validate_list(value, options, place)
        else:
            self._validate_constraints(value, options, place)
        return value

    def _restore_text(self, value: Any, wanted: Type, place: Place) -> Any:
        """Return an unquoted scalar's original text if text is what is expected, or else the value."""
        text = self._diagnostics.source.original_text(place, value)
        if text is None or "string" not in wanted.kinds:
            return value
        if all(
            not option.fully_modelled and option.errors(value) for option in wanted.having(kind_of(value))
        ):
            # A number that is only out of range stays a number, so that the range is what gets reported.
            if kind_of(value) not in wanted.kinds or any(
                not text_option.errors(text) for text_option in wanted.having("string")
            ):
                return text
        elif text.lower() != as_text(value):
            message = f"{text} is read as the number {as_text(value)}. If it is text, put it in quotes."
            self._diagnostics.warn("AMBIGUOUS_NUMBER", place, message)
        return value

    def _validate_references(self, text: str, wanted: Type, place: Place, scope: TypeScope) -> None:
        if (parts := scope.parse(text, place)) is None:
            return
        given, is_sole_reference = TEXT, len(parts) == 1
        for part in parts:
            if isinstance(part, Reference):
                found = scope.type_of(part, place)
                given = found if is_sole_reference else TEXT
                meaning = None if part.expression else scope.names.get(part.paths[0].root)
                if meaning and meaning.uses is not None:
                    meaning.uses[part.paths[0], wanted if is_sole_reference else TEXT] = not is_sole_reference
        if reason := self._overlap.mismatch(given, wanted):
            self._diagnostics.problem(
                "WRONG_TYPE", place, f"{text[:200] if is_sole_reference else describe(text)} {reason}."
            )

    def _validate_list(self, value: list[Any], options: list[Option], place: Place) -> list[Any]:
        problems_before, wanted = self._diagnostics.count, Type(options)
        validated = [
            self.validate(inner, wanted.element(index) or UNKNOWN, (*place, index))
            for index, inner in enumerate(value)
        ]
        if self._diagnostics.count == problems_before:
            self._validate_constraints(validated, options, place)
        return validated

    def _validate_object(
        self, value: dict[str, Any], options: list[Option], place: Place, tool: str | None = None
    ) -> dict[str, Any]:
        problems_before = self._diagnostics.count
        if len(options) > 1:
            distances = [self._distance(value, option) for option in options]
            options = [
                option
                for option, distance in zip(options, distances, strict=True)
                if distance == min(distances)
            ]
            options = options[:1] if min(distances) else options
        wanted = Type(options)
        owner, noun = (f"Tool {tool!r}", "argument") if tool else ("This object", "field")
        validated = {}
        for name, inner in value.items():
            field = wanted.field(name)
            if field is None or (tool and all(map(_takes_no_arguments, options))):
                hint = self._diagnostics.hint(name, wanted.names(), f"{noun}s")
                message = f"{owner} has no {noun} {name[:100]!r}.{hint}"
                self._diagnostics.problem("UNKNOWN_ARGUMENT", (*place, name), message)
            validated[name] = self.validate(inner, field or UNKNOWN, (*place, name))
        for name in options[0].required:
            if name not in value:
                what = (wanted.field(name) or UNKNOWN).describe()
                self._diagnostics.problem(
                    "MISSING_ARGUMENT", place, f"{owner} needs the {noun} {name!r}: {what}."
                )
        if self._diagnostics.count == problems_before:
            self._validate_constraints(validated, options, place)
        return validated

    def _distance(self, value: dict[str, Any], option: Option) -> int:
        """Score how badly an object matches one option of a union.

        A wrong tag (a text field that is not one of the allowed values) outweighs missing or extra fields.
        """
        distance = sum(name not in value for name in option.required)
        for name, inner in value.items():
            if (field := option.field(name)) is None:
                distance += 1
            elif isinstance(inner, str) and is_literal(inner) and "${" not in inner:
                distance += 1000 * all(
                    field_option.values is not None and inner not in field_option.values
                    for field_option in field.options
                )
        return distance

    def _validate_constraints(self, value: Any, options: list[Option], place: Place) -> None:
        """Validate the value against the schema keywords that a `Type` does not cover, such as ranges."""
        nested = isinstance(value, dict | list)
        if any(option.fully_modelled for option in options) and not (nested and len(options) > 1):
            return
        literal = self._scope is None or is_literal(value)
        data = resolve(value, Environment()) if literal and self._scope else value
        first_errors = []
        for option in options:
            errors = [
                error
                for error in option.errors(data)
                if literal or (error.validator in _SIZE_KEYWORDS and not error.path)
            ]
            if not errors:
                return
            first_errors.append(errors[0])
        choices = [choice for option in options for choice in option.values or () if isinstance(choice, str)]
        if choices and isinstance(data, str):
            message = (
                f"{describe(data)} is not allowed here.{self._diagnostics.hint(data, choices, 'choices')}"
            )
        else:
            message = f"The value does not fit: {explain(first_errors[0])}."
        self._diagnostics.problem("BAD_VALUE", place, message)


def _takes_no_arguments(option: Option) -> bool:
    """Return whether this is the input schema of a tool that has no arguments.

    A tool says so with empty `properties`. In a nested object, empty `properties` means free-form.
    """
    return (
        not option.names and not option.allows_extra and any("properties" in part for part, _ in option.parts)
    )


def static_type(value: Any) -> Type:
    """Return the type of a value if it is a literal, or UNKNOWN if it contains references."""
    return types.of_value(resolve(value, Environment())) if is_literal(value) else UNKNOWN
