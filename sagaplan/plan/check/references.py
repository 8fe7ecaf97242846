"""The names that references can read in one part of a plan. `inference` does the rest of their check."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sagaplan.plan.check import types
from sagaplan.plan.check.inference import Inference, Variables, subtraction_hint
from sagaplan.plan.check.types import UNKNOWN, Type
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.expr.environment import INPUTS, ITEM
from sagaplan.plan.expr.references import (
    ExpressionSyntaxError,
    Reference,
    parse_text,
)
from sagaplan.plan.source import Place


@dataclass
class TypeScope:
    """The names that the references in one part of a plan can read, with their types."""

    diagnostics: Diagnostics
    roots: Mapping[str, Type]
    """The type of each step's result, and of the inputs."""
    step: str | None = None
    own_result: Type | None = None
    """The type of the step's latest result, which only `until` can read."""
    item: Type | None = None
    referenced_steps: dict[str, Place] = field(default_factory=dict)
    """The steps that have been referred to, each with the place of the first reference."""
    required_steps: set[str] = field(default_factory=set)
    """The referenced steps that must have a result, or else this step is skipped."""

    def parse(self, text: str, place: Place) -> tuple[str | Reference, ...] | None:
        """Split text into literal parts and references.

        Report a syntax error and return None if it has one.
        """
        try:
            return parse_text(text)
        except ExpressionSyntaxError as error:
            self.diagnostics.problem(error.code, place, error.message)
            return None

    def visit(self, value: Any, place: Place) -> None:
        """Check the references in a value that may be of any type."""
        if isinstance(value, str):
            for part in self.parse(value, place) or ():
                if isinstance(part, Reference):
                    self.type_of(part, place)
        elif isinstance(value, dict | list):
            for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
                self.visit(inner, (*place, key))

    def type_of(self, reference: Reference, place: Place) -> Type:
        """Check a reference, and return the type of its value."""

        def type_of_name(name: str, variables: Variables) -> Type:
            return self._type_of_name(name, variables, place)

        self.required_steps.update(group[0] for group in reference.alternatives if len(group) == 1)
        for name in reference.callbacks:
            if name == INPUTS or name not in self.roots:
                self._report_unknown(name, {}, place)
        inference = Inference(reference.text, type_of_name, self.diagnostics, place, not reference.expression)
        if reference.expression:
            return inference.infer(reference.expression, {})
        found = [inference.infer(path, {}) for path in reference.paths]
        return types.union([*found, types.of_value(reference.default.value)] if reference.default else found)

    def _type_of_name(self, name: str, variables: Variables, place: Place) -> Type:
        """Return the type of a name. Only this method decides which names are visible."""
        if name == ITEM:
            if self.item:
                return self.item
            message = "${item} has a value only in a step with for_each, and not in for_each itself."
            self.diagnostics.problem("UNKNOWN_STEP", place, message)
        elif name == self.step and name != INPUTS:
            if self.own_result:
                return self.own_result
            self.diagnostics.problem(
                "CYCLE", place, f"Step {name!r} refers to itself, which only until may do."
            )
        elif name in self.roots:
            self.referenced_steps.setdefault(name, place)
            return self.roots[name]
        else:
            self._report_unknown(name, variables, place)
        return UNKNOWN

    def _report_unknown(self, name: str, variables: Variables, place: Place) -> None:
        """`variables` are those of the comprehensions around the name, which may be what was meant."""
        names = {**variables, **self.roots} if variables else self.roots
        if name in self.roots[INPUTS].names():
            hint = f" Did you mean ${{inputs.{name}}}?"
        elif name.isdigit():
            hint = " For a number, leave out the ${ and }."
        else:
            hint = subtraction_hint(name, lambda start: start == ITEM or start in names)
        hint = hint or self.diagnostics.hint(name, names, "names")
        self.diagnostics.problem("UNKNOWN_STEP", place, f"No step has the id {name[:100]!r}.{hint}")


def sole_reference(value: Any) -> Reference | None:
    """Return the reference if the value consists of exactly one reference, and None otherwise."""
    try:
        parts = parse_text(value) if isinstance(value, str) else ()
    except ExpressionSyntaxError:
        return None
    return parts[0] if len(parts) == 1 and isinstance(parts[0], Reference) else None


def is_literal(value: Any) -> bool:
    """Return whether the value contains no references."""
    if isinstance(value, dict | list):
        return all(map(is_literal, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, str) or "${" not in value.replace("$${", "")
