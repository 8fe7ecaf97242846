"""Checks that a plan only passes its secrets whole, to parameters that are declared secret."""

import re
from collections.abc import Iterable, Iterator, Mapping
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
from sagaplan.plan.expr.environment import INPUTS
from sagaplan.plan.expr.references import Path, Reference, Wildcard, references_in
from sagaplan.plan.graph import Graph
from sagaplan.plan.model import Plan, Step
from sagaplan.plan.parts import walk
from sagaplan.plan.policy import Schema, ToolSpec
from sagaplan.plan.sealed import MASK, has_sealed
from sagaplan.plan.source import Place

_RULE = "A secret can only be passed whole to a parameter that is declared secret, such as a SecretStr."
_LITERAL = (
    "This secret is written in the plan, which is stored and shown as it is. "
    "Declare an input with secret: true, and refer to that."
)
_UNDECLARED = (
    "This takes a secret, but its value is not declared as one, and so may be stored and shown as it is. "
    "Refer to an input with secret: true, or to a result that is declared as a SecretStr."
)
_MAX_DEPTH = 8


def check_secrets(plan: Plan, tools: Mapping[str, ToolSpec], diagnostics: Diagnostics) -> None:
    """Check a plan that has no other problems."""
    checker, inputs = _StepChecker(plan, tools), _input_types(plan.inputs)
    playbooks = [_input_types(step.input_schemas) for step in walk(plan.steps) if step.playbook]
    if not any(map(holds_secret, [*checker.takes.values(), *checker.gives.values(), inputs, *playbooks])):
        return
    checker.block(plan.steps, plan.result, (), _Uses(diagnostics, {INPUTS: inputs}))
    for name, schema in plan.inputs.items():
        if holds_secret(declared := secrets_of_input(schema)):
            _check_input(plan, name, declared, diagnostics)


def _input_types(schemas: Mapping[str, Schema]) -> Type:
    return types.object_of({name: secrets_of_input(schema) for name, schema in schemas.items()})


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


class _StepChecker:
    """Each method checks a part of a plan, and returns the type that says where its result has secrets."""

    def __init__(self, plan: Plan, tools: Mapping[str, ToolSpec]) -> None:
        self._tools = tools
        named = {name for step in walk(plan.steps) for name in (step.tool, *fallback_tools(step, tools))}
        used = [tools[name] for name in named if name in tools and name]
        self.takes = {tool.name: secrets_of(tool.input_schema) for tool in used}
        self.gives = {tool.name: secrets_of(tool.output_schema) for tool in used}

    def block(self, steps: list[Step], result: Any, place: Place, uses: "_Uses") -> Type:
        indexes = {step.id: index for index, step in enumerate(steps)}
        roots = dict(uses.roots)
        uses = replace(uses, roots=roots)
        for name in Graph({one.id: [need for need in one.needs() if need in indexes] for one in steps}).order:
            roots[name] = self._step(steps[indexes[name]], (*place, "steps", indexes[name]), uses)
        if result is None:
            return types.object_of({name: roots[name] for name in indexes})
        return uses.type_of(result, (*place, "result"))

    def _step(self, step: Step, place: Place, uses: "_Uses") -> Type:
        if step.for_each is not None:
            item = uses.type_of(step.for_each, (*place, "for_each")).element() or UNKNOWN
            return types.list_of(self._call(step, place, uses.knowing(step.variables, item)))
        if not step.repeat_while:
            return self._call(step, place, uses)
        # Only the first round shows whether `previous` has secrets in the later ones.
        if holds_secret(gives := self._call(step, place, uses.knowing(step.variables, UNKNOWN))):
            self._call(step, place, uses.knowing(step.variables, gives))
        return types.list_of(gives)

    def _call(self, step: Step, place: Place, uses: "_Uses") -> Type:
        tools = (step.tool, *fallback_tools(step, self._tools))
        gives = [self.gives[name] for name in tools if name and name in self.gives]
        self._arguments(step.tool, step.args, (*place, "args"), uses)
        if standby := tool_fallback(step, self._tools):
            with uses.diagnostics.about_fallback(standby, of=step.tool):
                self._arguments(standby, step.args, (*place, "args"), uses)
        gives.append(uses.type_of(step.value, (*place, "value")))
        inner = uses
        if step.playbook:
            inner = replace(uses, roots={INPUTS: _input_types(step.input_schemas)})
            uses.passed(step.inputs, inner.roots[INPUTS], (*place, "inputs"))
        if step.steps is not None:
            gives.append(self.block(step.steps, step.result, place, inner))
        gives.append(self._fallback(step, place, uses))
        found = types.union(filter(holds_secret, gives))
        _check_other_keys(step, place, uses, found)
        return found

    def _fallback(self, step: Step, place: Place, uses: "_Uses") -> Type:
        if (fallback := step.fallback) is None:
            return UNKNOWN
        if fallback.steps is not None:
            return self.block(fallback.steps, fallback.result, (*place, "fallback"), uses)
        if fallback.tool is None:
            return uses.type_of(fallback.value, (*place, "fallback", "value"))
        if fallback.args is not None:
            self._arguments(fallback.tool, fallback.args, (*place, "fallback", "args"), uses)
        else:
            with uses.diagnostics.about_fallback(fallback.tool):
                self._arguments(fallback.tool, step.args, (*place, "args"), uses)
        return UNKNOWN

    def _arguments(self, tool: str | None, args: dict[str, Any], place: Place, uses: "_Uses") -> None:
        uses.passed(args, self.takes.get(tool or "", UNKNOWN), place)


def _check_other_keys(step: Step, place: Place, uses: "_Uses", gives: Type) -> None:
    """Check the keys that can take no secret. `gives` is the step's own result, which `until` reads."""
    for key in ("task", "ask"):
        for reference in references_in(getattr(step, key)):
            # A record that has a secret in it can be shown, because the secret is masked.
            if is_secret(uses.type_of_reference(reference, (*place, key))):
                uses.refuse(reference, (*place, key))
    for key in ("returns", "lock", "roles", "by"):
        for reference in references_in(getattr(step, key)):
            uses.refuse(reference, (*place, key))
    tests = {
        "when": step.when,
        "assert": step.assert_,
        "until": step.until,
        "repeat_while": step.repeat_while,
    }
    for key, conditions in tests.items():
        scope = uses.knowing([step.id], gives) if key == "until" else uses
        for text in conditions:
            for reference in parse_condition(text).references:
                scope.refuse(reference, (*place, key))


@dataclass(frozen=True)
class _Uses:
    diagnostics: Diagnostics
    roots: Mapping[str, Type]
    """Where the secrets are, in what each name stands for."""

    def knowing(self, names: Iterable[str], declared: Type) -> "_Uses":
        return replace(self, roots={**self.roots, **dict.fromkeys(names, declared)})

    def passed(self, value: Any, wanted: Type, place: Place) -> None:
        """Check a value that goes where `wanted` says which parts may be secret."""
        if reference := sole_reference(value):
            if _misplaces_secret(given := self.type_of_reference(reference, place), wanted):
                self.refuse(reference, place)
            elif holds_secret(wanted) and not holds_secret(given):
                self.diagnostics.warn("SECRET_UNDECLARED", place, _UNDECLARED)
        elif isinstance(value, dict | list) and not is_secret(wanted):
            for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
                self.passed(inner, inner_type(wanted, value, key) or UNKNOWN, (*place, key))
        elif not is_literal(value):
            for reference in references_in(value):
                self.refuse(reference, place)
            if is_secret(wanted):
                self.diagnostics.warn("SECRET_UNDECLARED", place, _UNDECLARED)
        elif is_secret(wanted) and (value == MASK or has_sealed(value)):
            message = (
                "These asterisks are a masked secret, and not its value. Refer to the input or step "
                "that has it."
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
        if reference.expression:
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
