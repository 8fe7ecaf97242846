"""Checks that a plan only passes its secrets whole, to parameters that are declared secret."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from sagaplan.plan.check import types
from sagaplan.plan.check.references import is_literal, sole_reference
from sagaplan.plan.check.rules import fallback_tools, tool_fallback
from sagaplan.plan.check.secret_types import (
    holds_secret,
    inner_type,
    is_secret,
    replace_secrets,
    secrets_of,
    secrets_of_input,
)
from sagaplan.plan.check.types import UNKNOWN, Type
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.expr.conditions import parse_condition
from sagaplan.plan.expr.environment import INPUTS, ITEM
from sagaplan.plan.expr.references import Path, Reference, Wildcard, references_in
from sagaplan.plan.model import Plan, Step
from sagaplan.plan.policy import ToolSpec
from sagaplan.plan.sealed import MASK, has_sealed
from sagaplan.plan.source import Place

_RULE = "A secret can only be passed whole to a parameter that is declared secret, such as a SecretStr."
_LITERAL = (
    "This secret is written in the plan, which is stored and shown as it is. "
    "Declare an input with secret: true, and refer to that."
)
_MAX_DEPTH = 8


def check_secrets(plan: Plan, tools: Mapping[str, ToolSpec], diagnostics: Diagnostics) -> None:
    """Check a plan that has no other problems."""
    names = {name for step in plan.steps for name in (step.tool, *fallback_tools(step, tools)) if name}
    takes = {name: secrets_of(tools[name].input_schema) for name in names}
    gives = {name: secrets_of(tools[name].output_schema) for name in names}
    inputs = {name: secrets_of_input(schema) for name, schema in plan.inputs.items()}
    if not any(map(holds_secret, [*takes.values(), *gives.values(), *inputs.values()])):
        return
    calls = {
        step.id: types.union(gives[name] for name in (step.tool, *fallback_tools(step, tools)) if name)
        for step in plan.steps
    }
    roots = {
        step.id: calls[step.id] if step.for_each is None else types.list_of(calls[step.id])
        for step in plan.steps
    }
    uses = _Uses(diagnostics, roots | {INPUTS: types.object_of(inputs)})
    for index, step in enumerate(plan.steps):
        _check_step(step, ("steps", index), uses, takes, calls[step.id], tool_fallback(step, tools))
    uses.type_of(plan.result, ("result",))
    for name in (name for name, declared in inputs.items() if holds_secret(declared)):
        _check_input(plan, name, inputs[name], diagnostics)


def _check_input(plan: Plan, name: str, declared: Type, diagnostics: Diagnostics) -> None:
    replace_secrets(
        plan.inputs[name].get("default"),
        declared,
        lambda _, place: diagnostics.warn(
            "SECRET_IN_PLAN", place, "This default is stored and shown with the plan. Remove it."
        ),
        (INPUTS, name, "default"),
    )
    if any(re.search(rf"(?<!\{{)\{{\s*{re.escape(name)}\s*\}}", pattern) for pattern in plan.matches):
        message = (
            f"The secret {name!r} cannot come from a goal, which is stored as it is. Give it as an input."
        )
        diagnostics.problem("SECRET_MISUSED", ("matches",), message)


def _check_step(
    step: Step, place: Place, uses: "_Uses", takes: Mapping[str, Type], gives: Type, standby: str | None
) -> None:
    """`gives` is the type of a call's result, and `standby` the fallback that the step's tool declares."""
    if step.for_each is not None:
        item = uses.type_of(step.for_each, (*place, "for_each")).element() or UNKNOWN
        uses = replace(uses, roots={**uses.roots, ITEM: item})
    if step.tool:
        uses.passed(step.args, takes[step.tool], (*place, "args"))
    if standby and standby in takes:
        with uses.diagnostics.about_fallback(standby, of=step.tool):
            uses.passed(step.args, takes[standby], (*place, "args"))
    if (fallback := step.fallback) and fallback.tool is None:
        uses.passed(fallback.value, gives, (*place, "fallback", "value"))
    elif fallback and fallback.tool and fallback.args is not None:
        uses.passed(fallback.args, takes[fallback.tool], (*place, "fallback", "args"))
    elif fallback and fallback.tool:
        with uses.diagnostics.about_fallback(fallback.tool):
            uses.passed(step.args, takes[fallback.tool], (*place, "args"))
    for key in ("task", "ask"):
        for reference in references_in(getattr(step, key)):
            # A record that has a secret in it can be shown, because the secret is masked.
            if is_secret(uses.type_of_reference(reference, (*place, key))):
                uses.refuse(reference, (*place, key))
    for reference in references_in(step.returns):
        uses.refuse(reference, (*place, "returns"))
    for key, conditions in (("when", step.when), ("assert", step.assert_), ("until", step.until)):
        scope = replace(uses, roots={**uses.roots, step.id: gives}) if key == "until" else uses
        for text in conditions:
            for reference in parse_condition(text).references:
                scope.refuse(reference, (*place, key))


@dataclass(frozen=True)
class _Uses:
    diagnostics: Diagnostics
    roots: Mapping[str, Type]
    """Where the secrets are, in what each name stands for."""

    def passed(self, value: Any, wanted: Type, place: Place) -> None:
        """Check a value that goes where `wanted` says which parts may be secret."""
        if reference := sole_reference(value):
            if _misplaces_secret(self.type_of_reference(reference, place), wanted):
                self.refuse(reference, place)
        elif isinstance(value, dict | list) and not is_secret(wanted):
            for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
                self.passed(inner, inner_type(wanted, value, key) or UNKNOWN, (*place, key))
        elif not is_literal(value):
            for reference in references_in(value):
                self.refuse(reference, place)
        elif is_secret(wanted) and (value == MASK or has_sealed(value)):
            message = (
                "This is how a secret is shown, and not the secret. Refer to the input or step that has it."
            )
            self.diagnostics.problem("SECRET_MISUSED", place, message)
        elif is_secret(wanted) and value not in (None, ""):
            self.diagnostics.warn("SECRET_IN_PLAN", place, _LITERAL)

    def type_of(self, value: Any, place: Place) -> Type:
        """Where the secrets are in a value that may keep them whole."""
        if reference := sole_reference(value):
            return self.type_of_reference(reference, place)
        if is_literal(value):
            return UNKNOWN
        if isinstance(value, dict):
            return types.object_of({key: self.type_of(inner, (*place, key)) for key, inner in value.items()})
        if isinstance(value, list):
            items = [self.type_of(inner, (*place, index)) for index, inner in enumerate(value)]
            return types.list_of(types.union(filter(holds_secret, items)))
        for reference in references_in(value):
            self.refuse(reference, place)
        return UNKNOWN

    def type_of_reference(self, reference: Reference, place: Place) -> Type:
        if getattr(reference, "expression", None):
            # Only a plain reference passes a value whole. An expression would compute with the sealed text.
            self.refuse(reference, place)
            return UNKNOWN
        return types.union(self._type_of_path(path, place) for path in reference.paths)

    def refuse(self, reference: Reference, place: Place) -> None:
        """Report the secret that a reference reads, if there is one."""
        for path in reference.paths:
            if holds_secret(found := self._type_of_path(path, place)):
                verb = "is" if is_secret(found) else "holds"
                message = f"${{{str(path)[:200]}}} {verb} a secret, which cannot be used here. {_RULE}"
                self.diagnostics.problem("SECRET_MISUSED", place, message)

    def _type_of_path(self, path: Path, place: Place) -> Type:
        current = self.roots.get(path.root, UNKNOWN)
        for index, segment in enumerate(path.segments):
            if is_secret(current):
                message = (
                    f"${{{Path(path.root, path.segments[:index])}}} is a secret, and has no parts. {_RULE}"
                )
                self.diagnostics.problem("SECRET_MISUSED", place, message)
                return UNKNOWN
            if segment is Wildcard.ALL:
                current = current.members() or UNKNOWN
            else:
                current = (
                    current.field(segment) if isinstance(segment, str) else current.element(segment)
                ) or UNKNOWN
        for _ in range(path.segments.count(Wildcard.ALL)):
            current = types.list_of(current)
        return current


def _misplaces_secret(given: Type, wanted: Type, depth: int = _MAX_DEPTH) -> bool:
    """Whether some secret in the given type would land where the wanted type declares none."""
    if not holds_secret(given) or not depth:
        return False
    if is_secret(given) or not holds_secret(wanted):
        return not is_secret(given) or not is_secret(wanted)
    return any(
        one and _misplaces_secret(one, other or UNKNOWN, depth - 1) for one, other in _parts(given, wanted)
    )


def _parts(given: Type, wanted: Type) -> Iterator[tuple[Type | None, Type | None]]:
    yield given.element(), wanted.element()
    yield from ((given.field(name), wanted.field(name)) for name in given.names())
    if not given.names():
        yield given.members(), wanted.members()
