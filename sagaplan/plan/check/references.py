"""The names that references can read in one part of a plan. `inference` does the rest of their check."""

from collections import ChainMap
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from sagaplan.caching import cached_property
from sagaplan.plan.check import types
from sagaplan.plan.check.inference import Inference, Variables, subtraction_hint
from sagaplan.plan.check.types import UNKNOWN, Type
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.expr.environment import INPUTS, ITEM, PREVIOUS
from sagaplan.plan.expr.references import (
    ExpressionSyntaxError,
    Path,
    Reference,
    parse_text,
)
from sagaplan.plan.parts import Step, walk
from sagaplan.plan.source import Place

ItemUses = dict[tuple[Path, Type], bool]
"""Each path into an item and the type expected of it, with whether it is embedded in longer text."""


@dataclass
class Meaning:
    """What a name stands for: a step, a variable or the inputs."""

    type: Type
    step: Step | None = None
    is_open: bool = False
    """The step has not ended where the name is read, because the reader is that step or is inside it."""
    uses: ItemUses | None = None
    """For the item of a `for_each`: the uses that have been seen."""


@dataclass
class TypeScope:
    """Checks the references in one part of a plan, and notes the steps that they name."""

    diagnostics: Diagnostics
    names: ChainMap[str, Meaning]
    step: Step | None = None
    own_result: Type | None = None
    """The type of the step's latest result, which only `until` can read."""
    allows_callbacks: bool = False
    referenced_steps: dict[str, Place] = field(default_factory=dict)
    """The steps that have been referred to, each with the place of the first reference."""
    required_steps: set[str] = field(default_factory=set)
    """The referenced steps that must have a result, or else this step is skipped."""
    callbacks: dict[str, Place] = field(default_factory=dict)
    """The steps whose `callback_url` has been asked for, each with the first place that does so."""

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
            self._check_callback(name, place)
        for name in reference.failures_read:
            self._check_failures(name, place)
        inference = Inference(reference.text, type_of_name, self.diagnostics, place, not reference.expression)
        if reference.expression:
            return inference.infer(reference.expression, {})
        found = [inference.infer(path, {}) for path in reference.paths]
        return types.union([*found, types.of_value(reference.default.value)] if reference.default else found)

    def _type_of_name(self, name: str, variables: Variables, place: Place) -> Type:
        if (meaning := self.names.get(name)) is None:
            self.report_unknown(name, place, variables)
        elif not meaning.is_open:
            if meaning.step:
                self.referenced_steps.setdefault(name, place)
            return meaning.type
        elif meaning.step is not self.step:
            message = (
                f"{name!r} is a block around this reference, and has no result until its steps have ended."
            )
            self.diagnostics.problem("CYCLE", place, f"{message} Refer to one of its steps.")
        elif self.own_result:
            return self.own_result
        else:
            hint = (
                " For the last round's result, write previous."
                if self.step and self.step.repeat_while
                else ""
            )
            self.diagnostics.problem(
                "CYCLE", place, f"Step {name!r} refers to itself, which only until may do.{hint}"
            )
        return UNKNOWN

    def _check_failures(self, name: str, place: Place) -> None:
        meaning = self.names.get(name)
        if meaning and not meaning.is_open and not (meaning.step and meaning.step.on_item_failure == "skip"):
            message = (
                f"failures() takes a step with for_each and on_item_failure: skip, and {name!r} is not one."
            )
            self.diagnostics.problem("BAD_STEP", place, f"{message} Only such a step can have failed items.")

    def _check_callback(self, name: str, place: Place) -> None:
        if (meaning := self.names.get(name)) is None:
            self.report_unknown(name, place)
            return
        if meaning.step is None or meaning.step.kind != "receive":
            message = f"callback_url() takes the id of a step with receive, and {name!r} is not one."
        elif meaning.step.for_each is not None:
            message = (
                f"{name!r} has for_each, so it has no single address. "
                "Put it and this step in one block, and give the block the for_each."
            )
        elif not self.allows_callbacks:
            message = (
                "callback_url() works only in a tool's args, a value step and a playbook's inputs. "
                "Name it in a value step, and refer to that."
            )
        else:
            self.callbacks.setdefault(name, place)
            return
        self.diagnostics.problem("BAD_STEP", place, message)

    def report_unknown(self, name: str, place: Place, variables: Collection[str] = ()) -> None:
        """`variables` are those of the comprehensions around the name, which may be what was meant."""
        if message := self.why_not_visible(name):
            self.diagnostics.problem("UNKNOWN_STEP", place, message)
            return
        names = {**dict.fromkeys(variables), **self.visible}
        if name in self.names[INPUTS].type.names():
            hint = f" Did you mean ${{inputs.{name}}}?"
        elif name.isdigit():
            hint = " For a number, leave out the ${ and }."
        else:
            hint = subtraction_hint(name, lambda start: start in names)
        hint = hint or self.diagnostics.hint(name, names, "names")
        self.diagnostics.problem("UNKNOWN_STEP", place, f"No step has the id {name[:100]!r}.{hint}")

    def why_not_visible(self, name: str) -> str | None:
        """Explain a name that has a meaning elsewhere, but not here."""
        if name == ITEM:
            return "${item} has a value only in a step with for_each, and not in for_each itself."
        if name == PREVIOUS:
            return "${previous} has a value only in a step with repeat_while, and no step has that id."
        for block, is_open in self._blocks:
            for step in walk([block]):
                if step.id == name and is_open:
                    return (
                        f"Step {name!r} is inside {block.id!r}, where this part of the plan cannot see it. "
                        "Only the steps in the same block and that block's result: key can refer to it."
                    )
                if step.id == name:
                    return (
                        f"Step {name!r} is inside {block.id!r}, and a block shows only its result. "
                        f"Refer to {block.id!r}, and choose what it gives with its result: key."
                    )
                if step.as_ == name:
                    return f"{name!r} has a value only inside step {step.id!r}, and not in its for_each."
        return None

    @cached_property
    def visible(self) -> dict[str, Meaning]:
        """The names as one dict with `inputs` last, which is much quicker to go through."""
        visible: dict[str, Meaning] = {}
        for names in reversed(self.names.maps):
            visible |= names
        visible[INPUTS] = visible.pop(INPUTS)
        return visible

    @cached_property
    def _blocks(self) -> list[tuple[Step, bool]]:
        """The visible steps that define names of their own, with those around this part last."""
        found = [
            (step, one.is_open)
            for one in self.visible.values()
            if (step := one.step) and (step.steps or step.fallback or step.as_)
        ]
        return sorted(found, key=lambda pair: pair[1])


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
