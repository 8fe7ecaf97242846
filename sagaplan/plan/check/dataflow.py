"""The part of the check that follows the types of values from one step to the next."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sagaplan.plan.check import types
from sagaplan.plan.check.comparisons import check_condition
from sagaplan.plan.check.inputs import declared_schema, input_type
from sagaplan.plan.check.items import ItemChecker
from sagaplan.plan.check.overlap import TypeOverlap
from sagaplan.plan.check.references import TypeScope, sole_reference
from sagaplan.plan.check.result_types import ResultTypes, without_references
from sagaplan.plan.check.rules import tool_fallback
from sagaplan.plan.check.types import TEXT, UNKNOWN, Type
from sagaplan.plan.check.values import ValueChecker, static_type
from sagaplan.plan.expr.environment import INPUTS
from sagaplan.plan.expr.tree import format_segments
from sagaplan.plan.loader import ParsedPlan
from sagaplan.plan.model import Fallback, Plan, Step
from sagaplan.plan.policy import Schema, ToolSpec
from sagaplan.plan.schemas import schema_error
from sagaplan.plan.source import Place


class DataflowChecker:
    def __init__(self, plan: Plan, parsed: ParsedPlan[Plan], tools: Mapping[str, ToolSpec]) -> None:
        self._parsed, self._diagnostics, self._tools = parsed, parsed.diagnostics, tools
        self._overlap = TypeOverlap()
        self._types = ResultTypes(tools)
        self._items = ItemChecker(self._diagnostics, self._overlap)
        self.steps = [
            self._normalize_returns(step, ("steps", index)) for index, step in enumerate(plan.steps)
        ]
        self._roots: dict[str, Type] = {}
        for step in (step for step in self.steps if step.id):
            self._roots[step.id] = (
                UNKNOWN if step.id in self._roots else self._types.of_step(step, static_type)
            )
        inputs = types.object_of({name: input_type(schema) for name, schema in plan.inputs.items()})
        self._roots[INPUTS] = UNKNOWN if ("inputs",) in parsed.dropped else inputs

    def check_result(self, value: Any) -> None:
        TypeScope(self._diagnostics, self._roots).visit(value, ("result",))

    def check_step(self, step: Step, place: Place) -> tuple[Step, TypeScope]:
        """Check a step's values.

        Return the step as it will run, and the scope that recorded its references.
        """
        scope = TypeScope(self._diagnostics, self._roots, step.id)
        scope.item = self._item_type(step, scope, (*place, "for_each"))
        checker = ValueChecker(self._diagnostics, self._overlap, scope)
        problems_before = self._diagnostics.count
        args = self._check_arguments(step.tool, step.args, checker, (*place, "args"))
        fallback = self._check_fallback(
            step, args if self._diagnostics.count == problems_before else None, checker, place
        )
        changes: dict[str, Any] = {"args": args, "fallback": fallback}
        for key in ("task", "ask"):
            checker.validate(getattr(step, key) or "", TEXT, (*place, key))
        self._check_returns(step.returns, scope, (*place, "returns"))
        for key, conditions in (("when", step.when), ("assert", step.assert_), ("until", step.until)):
            condition_scope = (
                replace(scope, own_result=self._types.of_call(step)) if key == "until" else scope
            )
            for index, text in enumerate(conditions):
                check_condition(
                    text, condition_scope, (*place, key, index) if len(conditions) > 1 else (*place, key)
                )
        if isinstance(step.for_each, list):
            changes["for_each"] = self._items.validate(step, checker.item_uses, (*place, "for_each"))
        return step.model_copy(update=changes), scope

    def _normalize_returns(self, step: Step, place: Place) -> Step:
        if step.returns is None:
            return step
        returns = declared_schema(step.returns, (*place, "returns"), self._diagnostics)
        return step.model_copy(update={"returns": returns})

    def _item_type(self, step: Step, scope: TypeScope, place: Place) -> Type | None:
        """Check `for_each` and return the type of `${item}`, or None if the step has no `for_each`."""
        if step.for_each is None:
            return UNKNOWN if place in self._parsed.dropped else None
        if isinstance(step.for_each, list):
            scope.visit(step.for_each, place)
            return UNKNOWN
        if reference := sole_reference(step.for_each):
            given = scope.type_of(reference, place)
            if "array" in given.kinds or not given.options:
                return given.element() or UNKNOWN
            lists = [name for name in given.names() if (given.field(name) or UNKNOWN).kinds == {"array"}]
            start = f"({reference.text.strip()})" if reference.expression else reference.paths[0]
            hint = f" Did you mean ${{{start}{format_segments((lists[0],))}}}?" if lists else ""
            message = f"for_each takes a list, but {step.for_each[:200]} is {given.describe()}.{hint}"
        else:
            scope.visit(step.for_each, place)
            message = "for_each takes a list, or one reference to a list, but this is text."
        self._diagnostics.problem("WRONG_TYPE", place, message)
        return UNKNOWN

    def _check_arguments(
        self, tool: str | None, args: dict[str, Any], checker: ValueChecker, place: Place
    ) -> dict[str, Any]:
        unreadable = place in self._parsed.dropped
        wanted = UNKNOWN if unreadable else self._types.of_tool(tool, of_input=True)
        return checker.validate_arguments(args, wanted, place, tool or "")

    def _check_fallback(
        self, step: Step, valid_args: dict[str, Any] | None, checker: ValueChecker, place: Place
    ) -> Fallback | None:
        """Check the step's fallbacks, and return its own fallback as it will run.

        `valid_args` is the step's checked arguments, or None if they had problems.
        """
        if valid_args is not None and (tool := tool_fallback(step, self._tools)):
            with self._diagnostics.about_fallback(tool, of=step.tool):
                self._check_arguments(tool, step.args, checker, (*place, "args"))
        if (fallback := step.fallback) is None:
            return None
        if fallback.value is not None:
            where = (*place, "fallback", "value")
            original_text = self._types.of_call(step).kinds == {
                "string"
            } and self._diagnostics.source.original_text(where, fallback.value)
            fallback = fallback.model_copy(
                update={"value": original_text or checker.validate(fallback.value, UNKNOWN, where)}
            )
        if fallback.args is not None:
            args = self._check_arguments(fallback.tool, fallback.args, checker, (*place, "fallback", "args"))
            return fallback.model_copy(update={"args": args})
        if (
            fallback.tool is None
            or valid_args is None
            or (*place, "fallback", "args") in self._parsed.dropped
        ):
            return fallback
        with self._diagnostics.about_fallback(fallback.tool):
            args = self._check_arguments(fallback.tool, step.args, checker, (*place, "args"))
        # One tool may take an unquoted 1.10 as a number, and the other as text.
        return fallback if args == valid_args else fallback.model_copy(update={"args": args})

    def _check_returns(self, returns: Schema | None, scope: TypeScope, place: Place) -> None:
        if returns is None:
            return
        scope.visit(returns, place)
        if error := schema_error(without_references(returns)):
            self._diagnostics.problem("BAD_SCHEMA", place, f"returns is not a JSON Schema ({error}).")
        elif choices := sole_reference(returns.get("enum")):
            given = scope.type_of(choices, (*place, "enum"))
            if given.options and "array" not in given.kinds:
                message = f"enum takes a list, but {returns['enum'][:200]} is {given.describe()}."
                self._diagnostics.problem("WRONG_TYPE", (*place, "enum"), message)
