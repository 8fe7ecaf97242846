"""The part of the check that follows values from step to step."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sagaplan.plan.check import types
from sagaplan.plan.check.comparisons import check_condition
from sagaplan.plan.check.inputs import declared_schema, input_type
from sagaplan.plan.check.items import LiteralItems
from sagaplan.plan.check.overlap import Overlap
from sagaplan.plan.check.references import TypeScope, is_literal, whole_reference
from sagaplan.plan.check.rules import fallback_tools, tool_fallback
from sagaplan.plan.check.types import NULL, TEXT, UNKNOWN, Type
from sagaplan.plan.check.values import Values, type_before_running
from sagaplan.plan.expr.environment import INPUTS
from sagaplan.plan.expr.references import Path
from sagaplan.plan.loader import ParsedPlan
from sagaplan.plan.model import Fallback, Plan, Step
from sagaplan.plan.policy import Schema, ToolSpec
from sagaplan.plan.schemas import schema_fault
from sagaplan.plan.source import Place

_NESTING = {"properties", "$defs", "items", "prefixItems", "additionalProperties", "anyOf", "allOf", "oneOf"}


class Dataflow:
    def __init__(self, plan: Plan, parsed: ParsedPlan[Plan], tools: Mapping[str, ToolSpec]) -> None:
        self._parsed, self._diagnostics, self._tools = parsed, parsed.diagnostics, tools
        self._overlap = Overlap()
        self._types: dict[tuple[str, bool], Type] = {}
        self._items = LiteralItems(self._diagnostics, self._overlap)
        self.steps = [self._declared(step, ("steps", index)) for index, step in enumerate(plan.steps)]
        self._roots: dict[str, Type] = {}
        for step in (step for step in self.steps if step.id):
            self._roots[step.id] = UNKNOWN if step.id in self._roots else self._result(step)
        inputs = types.object_of({name: input_type(schema) for name, schema in plan.inputs.items()})
        self._roots[INPUTS] = UNKNOWN if ("inputs",) in parsed.dropped else inputs

    def result(self, value: Any) -> None:
        TypeScope(self._diagnostics, self._roots).visit(value, ("result",))

    def step(self, step: Step, place: Place) -> tuple[Step, TypeScope]:
        """Check a step's values. Return it as it will run, with the scope that saw its references."""
        scope = TypeScope(self._diagnostics, self._roots, step.id)
        scope.item = self._item(step, scope, (*place, "for_each"))
        values = Values(self._diagnostics, self._overlap, scope)
        before = self._diagnostics.count
        args = self._arguments(step.tool, step.args, values, (*place, "args"))
        spare = self._fallback(step, args if self._diagnostics.count == before else None, values, place)
        changes: dict[str, Any] = {"args": args, "fallback": spare}
        for key in ("task", "ask"):
            values.hold(getattr(step, key) or "", TEXT, (*place, key))
        self._returns(step.returns, scope, (*place, "returns"))
        for key, conditions in (("when", step.when), ("assert", step.assert_), ("until", step.until)):
            view = replace(scope, own=self._call(step)) if key == "until" else scope
            for index, text in enumerate(conditions):
                check_condition(text, view, (*place, key, index) if len(conditions) > 1 else (*place, key))
        if isinstance(step.for_each, list):
            changes["for_each"] = self._items.hold(step, values.item_uses, (*place, "for_each"))
        return step.model_copy(update=changes), scope

    def _declared(self, step: Step, place: Place) -> Step:
        if step.returns is None:
            return step
        returns = declared_schema(step.returns, (*place, "returns"), self._diagnostics)
        return step.model_copy(update={"returns": returns})

    def _tool_type(self, name: str | None, *, takes: bool) -> Type:
        if name is None or (spec := self._tools.get(name)) is None:
            return UNKNOWN
        if (name, takes) not in self._types:
            self._types[name, takes] = types.of_schema(spec.input_schema if takes else spec.output_schema)
        return self._types[name, takes]

    def _call(self, step: Step) -> Type:
        """The type of one call's result."""
        if step.task is None and step.ask is None:
            return NULL if step.wait is not None else self._tool_type(step.tool, takes=False)
        return TEXT if step.returns is None else types.of_schema(_without_references(step.returns))

    def _result(self, step: Step) -> Type:
        result = self._call(step)
        for spare in fallback_tools(step, self._tools):
            result = types.union([result, self._tool_type(spare, takes=False)])
        if step.fallback and step.fallback.tool is None:
            result = types.union([result, type_before_running(step.fallback.value)])
        return result if step.for_each is None else types.list_of(result)

    def _item(self, step: Step, scope: TypeScope, place: Place) -> Type | None:
        if step.for_each is None:
            return UNKNOWN if place in self._parsed.dropped else None
        if isinstance(step.for_each, list):
            scope.visit(step.for_each, place)
            return UNKNOWN
        if reference := whole_reference(step.for_each):
            given = scope.type_of(reference, place)
            if "array" in given.kinds or not given.options:
                return given.element() or UNKNOWN
            lists = [name for name in given.names() if (given.field(name) or UNKNOWN).kinds == {"array"}]
            inner = Path(reference.paths[0].root, (*reference.paths[0].segments, *lists[:1]))
            hint = f" Did you mean ${{{inner}}}?" if lists else ""
            message = f"for_each takes a list, but {step.for_each[:200]} is {given.describe()}.{hint}"
        else:
            scope.visit(step.for_each, place)
            message = "for_each takes a list, or one reference to a list, but this is text."
        self._diagnostics.problem("WRONG_TYPE", place, message)
        return UNKNOWN

    def _arguments(
        self, tool: str | None, args: dict[str, Any], values: Values, place: Place
    ) -> dict[str, Any]:
        unreadable = place in self._parsed.dropped
        wanted = UNKNOWN if unreadable else self._tool_type(tool, takes=True)
        return values.arguments(args, wanted, place, tool or "")

    def _fallback(
        self, step: Step, sound_args: dict[str, Any] | None, values: Values, place: Place
    ) -> Fallback | None:
        if sound_args is not None and (tool := tool_fallback(step, self._tools)):
            with self._diagnostics.about_fallback(tool, of=step.tool):
                self._arguments(tool, step.args, values, (*place, "args"))
        if (spare := step.fallback) is None:
            return None
        if spare.value is not None:
            where = (*place, "fallback", "value")
            typed = self._call(step).kinds == {"string"} and self._diagnostics.source.spelling(
                where, spare.value
            )
            spare = spare.model_copy(update={"value": typed or values.hold(spare.value, UNKNOWN, where)})
        if spare.args is not None:
            args = self._arguments(spare.tool, spare.args, values, (*place, "fallback", "args"))
            return spare.model_copy(update={"args": args})
        if spare.tool is None or sound_args is None or (*place, "fallback", "args") in self._parsed.dropped:
            return spare
        with self._diagnostics.about_fallback(spare.tool):
            args = self._arguments(spare.tool, step.args, values, (*place, "args"))
        # One tool may take an unquoted 1.10 as a number, and the other as text.
        return spare if args == sound_args else spare.model_copy(update={"args": args})

    def _returns(self, returns: Schema | None, scope: TypeScope, place: Place) -> None:
        if returns is None:
            return
        scope.visit(returns, place)
        if fault := schema_fault(_without_references(returns)):
            self._diagnostics.problem("BAD_SCHEMA", place, f"returns is not a JSON Schema ({fault}).")
        elif choices := whole_reference(returns.get("enum")):
            given = scope.type_of(choices, (*place, "enum"))
            if given.options and "array" not in given.kinds:
                message = f"enum takes a list, but {returns['enum'][:200]} is {given.describe()}."
                self._diagnostics.problem("WRONG_TYPE", (*place, "enum"), message)


def _without_references(schema: Any, *, names: bool = False) -> Any:
    """What a schema says whatever its references turn out to be. `names` marks a map of schemas."""
    if isinstance(schema, list):
        return [_without_references(inner) for inner in schema]
    if not isinstance(schema, dict):
        return schema if is_literal(schema) else True
    if names:
        return {name: _without_references(inner) for name, inner in schema.items()}
    return {
        key: _without_references(inner, names=key in ("properties", "$defs"))
        for key, inner in schema.items()
        if is_literal(inner) or (key in _NESTING and not isinstance(inner, str))
    }
