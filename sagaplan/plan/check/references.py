"""Checks that references point to something that exists, and infers their types."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sagaplan.plan.check import types
from sagaplan.plan.check.types import UNKNOWN, Type
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.expr.environment import INPUTS, ITEM
from sagaplan.plan.expr.references import (
    ExpressionSyntaxError,
    Path,
    Reference,
    Segment,
    Wildcard,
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
        found = [self._path_type(path, place) for path in reference.paths]
        if reference.expression:
            for name in reference.failures_read:
                self._root_type(name, place)
            return UNKNOWN
        if reference.default:
            found.append(types.of_value(reference.default.value))
        elif len(found) == 1:
            self.required_steps.add(reference.paths[0].root)
        return types.union(found)

    def _path_type(self, path: Path, place: Place) -> Type:
        current = self._root_type(path.root, place)
        wildcards = 0
        for index, segment in enumerate(path.segments):
            inner = _step_into(current, segment)
            if inner is None:
                self._report_missing_field(path, index, current, place)
                return UNKNOWN
            current = inner
            wildcards += segment is Wildcard.ALL
        for _ in range(wildcards):
            current = types.list_of(current)
        return current

    def _root_type(self, root: str, place: Place) -> Type:
        if root == ITEM:
            if self.item:
                return self.item
            message = "${item} has a value only in a step with for_each, and not in for_each itself."
        elif root == self.step and root != INPUTS:
            if self.own_result:
                return self.own_result
            self.diagnostics.problem(
                "CYCLE", place, f"Step {root!r} refers to itself, which only until may do."
            )
            return UNKNOWN
        elif root in self.roots:
            self.referenced_steps.setdefault(root, place)
            return self.roots[root]
        elif root in self.roots[INPUTS].names():
            message = f"No step has the id {root!r}. Did you mean ${{inputs.{root}}}?"
        else:
            message = f"No step has the id {root[:100]!r}.{self.diagnostics.hint(root, self.roots, 'names')}"
        self.diagnostics.problem("UNKNOWN_STEP", place, message)
        return UNKNOWN

    def _report_missing_field(self, path: Path, index: int, reached: Type, place: Place) -> None:
        segment, before = path.segments[index], Path(path.root, path.segments[:index])
        if not isinstance(segment, str) or "object" not in reached.kinds:
            message = f"${{{path}}} cannot exist: {before} is {reached.describe()}."
            if "array" in reached.kinds and isinstance(segment, str):
                message += f" Write {before}[0] for its first element, or {before}[*] for each."
            self.diagnostics.problem("UNKNOWN_FIELD", place, message)
        elif str(before) == INPUTS:
            hint = self.diagnostics.hint(segment, reached.names(), "inputs")
            self.diagnostics.problem(
                "UNKNOWN_INPUT", place, f"The plan declares no input {segment[:100]!r}.{hint}"
            )
        else:
            hint = self.diagnostics.hint(segment, reached.names(), "fields")
            self.diagnostics.problem(
                "UNKNOWN_FIELD", place, f"{before} has no field {segment[:100]!r}.{hint}"
            )


def _step_into(current: Type, segment: Segment) -> Type | None:
    if current is UNKNOWN or not current.options:
        return UNKNOWN
    if segment is Wildcard.ALL:
        return current.members()
    return current.field(segment) if isinstance(segment, str) else current.element(segment)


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
