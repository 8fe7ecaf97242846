"""Which names each part of a plan can read, and their types.

A name is looked for among the steps beside a step, then among the variables of the block around it, and so
on outwards. A playbook's steps see only its inputs. `engine/bindings.py` follows the same rule in a run.
"""

from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from sagaplan.plan.check import types
from sagaplan.plan.check.inputs import input_type
from sagaplan.plan.check.references import Meaning, TypeScope, is_literal, sole_reference
from sagaplan.plan.check.result_types import ResultTypes
from sagaplan.plan.check.types import TEXT, UNKNOWN, Type
from sagaplan.plan.check.values import static_type
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.expr.environment import INPUTS
from sagaplan.plan.expr.references import ExpressionSyntaxError
from sagaplan.plan.graph import Graph
from sagaplan.plan.model import Plan, Step
from sagaplan.plan.policy import Schema
from sagaplan.plan.source import Place

Names = ChainMap[str, Meaning]


@dataclass
class Level:
    """A list of steps with its `result`: the plan itself, a block, or a fallback."""

    place: Place
    """The place of the part that has the keys `steps` and `result`."""
    result: Any
    names: Names
    """What its `result` can read. The first map has its own steps, and the rest what is outside."""
    steps: list["NamedStep"] = field(default_factory=list)


@dataclass
class NamedStep:
    step: Step
    place: Place
    outside: Names
    """What its `for_each` can read."""
    names: Names
    """What its other keys can read, which includes its variables."""
    block: Level | None = None
    fallback: Level | None = None

    @property
    def levels(self) -> list[Level]:
        return [level for level in (self.block, self.fallback) if level]


class NameResolver:
    """Works out the names of every level. It reports nothing, and takes a plan with any problems."""

    def __init__(self, results: ResultTypes, unreadable: set[Place]) -> None:
        self._results, self._unreadable = results, unreadable
        self._silent = Diagnostics()

    def of_plan(self, plan: Plan) -> Level:
        return self._level(plan.steps, plan.result, (), self._only_inputs(plan.inputs, ("inputs",)))

    def _only_inputs(self, schemas: Mapping[str, Schema], place: Place) -> Names:
        declared = types.object_of({name: input_type(schema) for name, schema in schemas.items()})
        return ChainMap({INPUTS: Meaning(UNKNOWN if place in self._unreadable else declared)})

    def _level(self, steps: list[Step], result: Any, place: Place, outside: Names) -> Level:
        indexes: dict[str, list[int]] = {}
        for index, step in enumerate(steps):
            if step.id and step.id != INPUTS:
                indexes.setdefault(step.id, []).append(index)
        own = {name: Meaning(UNKNOWN, steps[found[0]]) for name, found in indexes.items()}
        level = Level(place, result, outside.new_child(own))
        needs = {
            index: [indexes[name][0] for name in _needs(step) if name in indexes]
            for index, step in enumerate(steps)
        }
        named = {}
        # A step's type may come from those that it reads, so they go first. The steps in a cycle go last.
        for index in dict.fromkeys([*Graph(needs).order, *needs]):
            step = steps[index]
            named[index], given = self._step(step, (*place, "steps", index), level.names)
            if indexes.get(step.id) == [index]:
                own[step.id].type = given
        level.steps = [named[index] for index in needs]
        return level

    def _step(self, step: Step, place: Place, beside: Names) -> tuple[NamedStep, Type]:
        """Return the step with its names, and the type of its result."""
        outside = beside.new_child(
            {step.id: Meaning(UNKNOWN, step, is_open=True)} if step.id != INPUTS else {}
        )
        variable = Meaning(self._item_type(step, outside), uses=None if step.repeat_while else {})
        named = NamedStep(step, place, outside, outside.new_child(self._variables(step, place, variable)))
        if step.steps is not None:
            seen = self._only_inputs(step.input_schemas, ()) if step.playbook else named.names
            named.block = self._level(step.steps, step.result, place, seen)
        if step.fallback and step.fallback.steps is not None:
            where = (*place, "fallback")
            named.fallback = self._level(step.fallback.steps, step.fallback.result, where, named.names)
        given = self._type_of_call(named)
        if step.repeat_while:
            variable.type = given
        return named, types.list_of(given) if step.variables else given

    def _variables(self, step: Step, place: Place, variable: Meaning) -> dict[str, Meaning]:
        stand_in = Step(id="", as_=step.as_)
        for key in ("for_each", "repeat_while"):
            if (*place, key) in self._unreadable:
                step = stand_in.model_copy(update={key: ["true"]})
        return {name: variable for name in step.variables if name != INPUTS}

    def _item_type(self, step: Step, names: Names) -> Type:
        if reference := sole_reference(step.for_each):
            return TypeScope(self._silent, names).type_of(reference, ()).element() or UNKNOWN
        # Each item that is written out is checked where it is used, and not through its type.
        return self._declared(names, *step.for_each) if isinstance(step.for_each, list) else UNKNOWN

    def _type_of_call(self, named: NamedStep) -> Type:
        """Return the type of the result of one item or round, or of a step that has neither."""
        step, fallback = named.step, named.step.fallback
        found = self._results.of_fallback_tools(step)
        if named.block:
            found.insert(0, self._type_of_result(named.block))
        elif step.kind == "value":
            found.insert(0, self._type_of_value(step.value, named.names))
        else:
            found.insert(0, self._results.of_call(step))
        if named.fallback:
            found.append(self._type_of_result(named.fallback))
        elif fallback and fallback.tool is None:
            is_known = is_literal(fallback.value)
            found.append(
                static_type(fallback.value) if is_known else self._declared(named.names, fallback.value)
            )
        return types.union(found)

    def _type_of_result(self, level: Level) -> Type:
        if level.result is not None:
            return self._type_of_value(level.result, level.names)
        own = level.names.maps[0]
        return types.object_of({name: meaning.type for name, meaning in own.items()}) if own else UNKNOWN

    def _type_of_value(self, value: Any, names: Names) -> Type:
        if is_literal(value):
            return static_type(value)
        if isinstance(value, list):
            return types.list_of(types.union(self._type_of_value(inner, names) for inner in value))
        if isinstance(value, dict):
            fields = {name: self._type_of_value(inner, names) for name, inner in value.items()}
            return types.of_schema({"type": "object", "properties": fields, "required": list(fields)})
        scope = TypeScope(self._silent, names)
        if reference := sole_reference(value):
            return scope.type_of(reference, ())
        return TEXT if scope.parse(value, ()) else UNKNOWN

    def _declared(self, names: Names, *values: Any) -> Type:
        """Return a type that allows any value, and has the decimals and times that these values refer to.

        The values are merged place by place, because a union of many objects would count as unknown.
        """
        scope = TypeScope(self._silent, names)
        found = [scope.type_of(reference, ()) for reference in map(sole_reference, values) if reference]
        values = tuple(value for value in values if not is_literal(value))
        if elements := [inner for value in values if isinstance(value, list) for inner in value]:
            found.append(types.list_of(self._declared(names, *elements)))
        fields: dict[str, list[Any]] = {}
        for value in values:
            for name, inner in value.items() if isinstance(value, dict) else ():
                fields.setdefault(name, []).append(inner)
        if fields:
            found.append(
                types.object_of({name: self._declared(names, *inner) for name, inner in fields.items()})
            )
        return types.union([*found, UNKNOWN])


def _needs(step: Step) -> list[str]:
    with suppress(ExpressionSyntaxError):
        return step.needs()
    return []
