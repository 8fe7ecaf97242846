"""The part of the check that follows the types of values from one step to the next."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sagaplan.plan.check import types
from sagaplan.plan.check.comparisons import check_condition
from sagaplan.plan.check.inputs import input_type
from sagaplan.plan.check.items import ItemChecker
from sagaplan.plan.check.names import Level, NamedStep
from sagaplan.plan.check.ordering import Dependencies
from sagaplan.plan.check.overlap import TypeOverlap
from sagaplan.plan.check.references import TypeScope, is_literal, sole_reference
from sagaplan.plan.check.result_types import ResultTypes, without_references
from sagaplan.plan.check.rules import tool_fallback
from sagaplan.plan.check.types import TEXT, UNKNOWN
from sagaplan.plan.check.values import ValueChecker
from sagaplan.plan.expr.environment import ITEM, PREVIOUS
from sagaplan.plan.expr.tree import format_segments
from sagaplan.plan.loader import ParsedPlan
from sagaplan.plan.model import Fallback, Plan, Step
from sagaplan.plan.policy import ToolSpec
from sagaplan.plan.schemas import schema_error
from sagaplan.plan.source import Place

_NAMES = types.of_schema({"type": ["string", "array"], "items": {"type": "string"}})


class DataflowChecker:
    def __init__(self, parsed: ParsedPlan[Plan], tools: Mapping[str, ToolSpec], results: ResultTypes) -> None:
        self._parsed, self._diagnostics, self._tools, self._types = parsed, parsed.diagnostics, tools, results
        self._overlap = TypeOverlap()
        self._items = ItemChecker(self._diagnostics, self._overlap)
        self.dependencies: dict[Place, Dependencies] = {}
        """What each step that has been checked names, together with the steps inside it."""

    def check_level(self, level: Level, around: TypeScope | None = None) -> list[Step]:
        """Check a list of steps and its `result`, and return the steps as they will run.

        `around` is the scope of the step that they are in. It is told of the outer steps that they name.
        """
        steps, scopes = [], [result := TypeScope(self._diagnostics, level.names)]
        for named in level.steps:
            scopes.append(scope := TypeScope(self._diagnostics, named.names, named.step))
            steps.append(self._check_step(named, scope))
            self.dependencies[named.place] = Dependencies(
                scope.referenced_steps, scope.required_steps, scope.callbacks
            )
        ValueChecker(self._diagnostics, self._overlap, result).validate(
            level.result, UNKNOWN, (*level.place, "result")
        )
        own = level.names.maps[0]
        for scope in scopes if around else ():
            assert around
            for inner, outer in (
                (scope.referenced_steps, around.referenced_steps),
                (scope.callbacks, around.callbacks),
            ):
                outer |= {
                    name: place for name, place in inner.items() if name not in own and name not in outer
                }
        return steps

    def _check_step(self, named: NamedStep, scope: TypeScope) -> Step:
        step, place = named.step, named.place
        self._check_for_each(step, replace(scope, names=named.outside), (*place, "for_each"))
        checker = ValueChecker(self._diagnostics, self._overlap, scope)
        sender = ValueChecker(self._diagnostics, self._overlap, replace(scope, allows_callbacks=True))
        problems_before = self._diagnostics.count
        args = self._check_arguments(step.tool, step.args, sender, (*place, "args"))
        valid_args = args if self._diagnostics.count == problems_before else None
        fallback = self._check_fallback_value(step, checker, place)
        fallback = self._check_fallback_tools(step, fallback, valid_args, sender, place)
        changes: dict[str, Any] = {"args": args, "fallback": fallback}
        if step.inputs or step.playbook:
            changes["inputs"] = self._check_inputs(step, sender, (*place, "inputs"))
        sender.validate(step.value, UNKNOWN, (*place, "value"))
        for key in ("task", "ask"):
            checker.validate(getattr(step, key) or "", TEXT, (*place, key))
        for key in ("lock", "roles", "by"):
            self._check_names(getattr(step, key), checker, (*place, key))
        self._check_returns(step, scope, (*place, "returns"))
        self._check_conditions(step, scope, place)
        if named.block:
            changes["steps"] = self.check_level(named.block, scope)
        if named.fallback and fallback:
            changes["fallback"] = fallback.model_copy(
                update={"steps": self.check_level(named.fallback, scope)}
            )
        self._check_after(step, scope, (*place, "after"))
        if isinstance(step.for_each, list) and ITEM in step.variables:
            changes["for_each"] = self._items.validate(
                step, named.names[ITEM].uses or {}, (*place, "for_each")
            )
        return step.model_copy(update=changes)

    def _check_conditions(self, step: Step, scope: TypeScope, place: Place) -> None:
        keys = {
            "when": step.when,
            "assert": step.assert_,
            "until": step.until,
            "repeat_while": step.repeat_while,
        }
        for key, conditions in keys.items():
            seen = replace(scope, own_result=self._types.of_call(step)) if key == "until" else scope
            for index, text in enumerate(conditions):
                check_condition(text, seen, (*place, key, index) if len(conditions) > 1 else (*place, key))

    def _check_after(self, step: Step, scope: TypeScope, place: Place) -> None:
        for index, name in enumerate(step.after):
            meaning, where = scope.names.get(name), (*place, index)
            if meaning is None or meaning.step is None:
                ids = [one for one, found in scope.visible.items() if found.step]
                hint = (
                    " after takes step ids, without ${ and }."
                    if "${" in name
                    else self._diagnostics.hint(name, ids, "ids")
                )
                message = None if meaning or name in (ITEM, PREVIOUS) else scope.why_not_visible(name)
                self._diagnostics.problem(
                    "UNKNOWN_STEP", where, message or f"No step has the id {name[:100]!r}.{hint}"
                )
            elif meaning.is_open and meaning.step is not step:
                message = (
                    f"{name!r} is a block around this step, and cannot end before it. Remove it from after."
                )
                self._diagnostics.problem("CYCLE", where, message)
            else:
                scope.referenced_steps.setdefault(name, where)

    def _check_for_each(self, step: Step, scope: TypeScope, place: Place) -> None:
        if reference := sole_reference(step.for_each):
            given = scope.type_of(reference, place)
            if "array" in given.kinds or not given.options:
                return
            lists = [name for name in given.names() if (given.field(name) or UNKNOWN).kinds == {"array"}]
            start = f"({reference.text.strip()})" if reference.expression else reference.paths[0]
            hint = f" Did you mean ${{{start}{format_segments((lists[0],))}}}?" if lists else ""
            message = f"for_each takes a list, but {str(step.for_each)[:200]} is {given.describe()}.{hint}"
        else:
            scope.visit(step.for_each, place)
            if not isinstance(step.for_each, str):
                return
            message = "for_each takes a list, or one reference to a list, but this is text."
        self._diagnostics.problem("WRONG_TYPE", place, message)

    def _check_inputs(self, step: Step, checker: ValueChecker, place: Place) -> dict[str, Any]:
        """Check what a step gives its playbook."""
        schemas, is_copied = step.input_schemas, step.playbook and step.steps is not None
        for name, schema in schemas.items():
            if name not in step.inputs and "default" not in schema and place not in self._parsed.dropped:
                wanted = input_type(schema).describe()
                message = f"The playbook {step.playbook!r} needs the input {name!r}: {wanted}."
                self._diagnostics.problem("MISSING_INPUT", place, f"{message} Give it under inputs.")
        for name in step.inputs:
            if is_copied and name not in schemas:
                hint = self._diagnostics.hint(name, schemas, "inputs")
                message = f"The playbook {step.playbook!r} has no input {name[:100]!r}.{hint}"
                self._diagnostics.problem("UNKNOWN_INPUT", (*place, name), message)
        return {
            name: checker.validate(value, input_type(schemas.get(name, {})), (*place, name))
            for name, value in step.inputs.items()
        }

    def _check_names(self, names: str | list[str] | None, checker: ValueChecker, place: Place) -> None:
        if isinstance(names, str):
            checker.validate(names, _NAMES, place)
        for index, name in enumerate(names if isinstance(names, list) else ()):
            checker.validate(name, _NAMES, (*place, index))

    def _check_arguments(
        self, tool: str | None, args: dict[str, Any], checker: ValueChecker, place: Place
    ) -> dict[str, Any]:
        unreadable = place in self._parsed.dropped
        wanted = UNKNOWN if unreadable else self._types.of_tool(tool, of_input=True)
        return checker.validate_arguments(args, wanted, place, tool or "")

    def _check_fallback_value(self, step: Step, checker: ValueChecker, place: Place) -> Fallback | None:
        if (fallback := step.fallback) is None or fallback.value is None:
            return fallback
        where = (*place, "fallback", "value")
        is_text = self._types.of_call(step).kinds == {"string"}
        original_text = is_text and self._diagnostics.source.original_text(where, fallback.value)
        return fallback.model_copy(
            update={"value": original_text or checker.validate(fallback.value, UNKNOWN, where)}
        )

    def _check_fallback_tools(
        self,
        step: Step,
        fallback: Fallback | None,
        valid_args: dict[str, Any] | None,
        checker: ValueChecker,
        place: Place,
    ) -> Fallback | None:
        """Check the arguments of the step's fallback tools, and return its own fallback as it will run.

        `valid_args` is the step's checked arguments, or None if they had problems.
        """
        if valid_args is not None and (tool := tool_fallback(step, self._tools)):
            with self._diagnostics.about_fallback(tool, of=step.tool):
                self._check_arguments(tool, step.args, checker, (*place, "args"))
        if fallback is None:
            return None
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

    def _check_returns(self, step: Step, scope: TypeScope, place: Place) -> None:
        if (returns := step.returns) is None:
            return
        if step.receive is not None and not is_literal(returns):
            message = "A value can arrive before this step starts, so its returns cannot contain a reference."
            self._diagnostics.problem(
                "BAD_STEP", place, f"{message} Test the value in a later step's assert."
            )
            return
        scope.visit(returns, place)
        if error := schema_error(without_references(returns)):
            self._diagnostics.problem("BAD_SCHEMA", place, f"returns is not a JSON Schema ({error}).")
        elif choices := sole_reference(returns.get("enum")):
            given = scope.type_of(choices, (*place, "enum"))
            if given.options and "array" not in given.kinds:
                message = f"enum takes a list, but {returns['enum'][:200]} is {given.describe()}."
                self._diagnostics.problem("WRONG_TYPE", (*place, "enum"), message)
