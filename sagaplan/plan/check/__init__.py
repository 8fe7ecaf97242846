"""The check, which finds everything that is certain to be wrong with a plan before any tool runs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sagaplan.plan import limits
from sagaplan.plan.check.dataflow import DataflowChecker
from sagaplan.plan.check.ignored import warn_of_ignored
from sagaplan.plan.check.inputs import declared_inputs
from sagaplan.plan.check.literals import respell_literals
from sagaplan.plan.check.ordering import Dependencies, OrderingChecker
from sagaplan.plan.check.references import TypeScope
from sagaplan.plan.check.rules import RuleChecker
from sagaplan.plan.check.secrets import check_secrets
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.loader import ParsedPlan, from_data, from_file
from sagaplan.plan.model import Plan, Step
from sagaplan.plan.parts import with_source
from sagaplan.plan.policy import Actor, ToolSpec
from sagaplan.plan.problems import InvalidPlan, Problem
from sagaplan.plan.source import Place, Source


@dataclass(frozen=True)
class Report:
    problems: list[Problem]
    warnings: list[Problem]
    plan: Plan | None
    """The plan as it would run. None when it is too malformed to read."""

    @property
    def ok(self) -> bool:
        return not self.problems

    def accepted(self) -> Plan:
        if self.problems or self.plan is None:
            raise InvalidPlan(self.problems)
        return self.plan


def check(
    plan: Plan | Mapping[str, Any],
    tools: Mapping[str, ToolSpec],
    *,
    actor: Actor | None = None,
    review: bool = False,
) -> Report:
    """Check a plan and report its problems. This never raises, whatever it is given.

    Roles are checked only when there is an actor.
    """
    return check_parsed(from_data(Plan, plan), tools, actor=actor, review=review)


def check_file(
    path: str | os.PathLike[str],
    tools: Mapping[str, ToolSpec],
    *,
    actor: Actor | None = None,
    review: bool = False,
) -> Report:
    """Check a plan file.

    Unlike with `Plan.load(path)`, a malformed part does not hide the problems in the rest of the plan.
    """
    return check_parsed(from_file(Plan, path), tools, actor=actor, review=review)


def check_parsed(
    parsed: ParsedPlan[Plan],
    tools: Mapping[str, ToolSpec],
    *,
    actor: Actor | None = None,
    review: bool = False,
) -> Report:
    diagnostics = parsed.diagnostics
    if parsed.plan is None:
        return Report(parsed.all_problems(), [], None)
    well_formed = not diagnostics.count and not parsed.problems
    plan = respell_literals(parsed.plan).model_copy(
        update={"inputs": declared_inputs(parsed.plan, diagnostics)}
    )
    indexes = _step_indexes(plan.steps, diagnostics)
    rules, dataflow = RuleChecker(parsed, tools, actor, review), DataflowChecker(plan, parsed, tools)
    steps, dependencies = [], []
    for index, step in enumerate(dataflow.steps):
        rules.check(step, ("steps", index))
        step, scope = dataflow.check_step(step, ("steps", index))
        steps.append(step)
        dependencies.append(_dependencies(step, scope, indexes, ("steps", index)))
    dataflow.check_result(plan.result)
    OrderingChecker(steps, dependencies, tools, diagnostics).check()
    _count_calls(steps, diagnostics)
    checked = with_source(plan.model_copy(update={"steps": steps}), Source(diagnostics.source.lines))
    if not diagnostics.count and not parsed.problems:
        check_secrets(checked, tools, diagnostics)
        warn_of_ignored(checked, tools, diagnostics)
    return Report(parsed.all_problems(), diagnostics.warnings(), checked if well_formed else None)


def _step_indexes(steps: Sequence[Step], diagnostics: Diagnostics) -> dict[str, int]:
    """Map each id to the index of the first step that has it, and report duplicate ids."""
    indexes: dict[str, int] = {}
    for index, step in enumerate(steps):
        if step.id and (first := indexes.setdefault(step.id, index)) != index:
            message = f"steps[{first}] already has the id {step.id[:100]!r}. Give each step its own."
            diagnostics.problem("DUPLICATE_ID", ("steps", index, "id"), message)
    return indexes


def _dependencies(step: Step, scope: TypeScope, indexes: Mapping[str, int], place: Place) -> Dependencies:
    """Collect a step's dependencies from its references and `after`, and report unknown ids in `after`."""
    needs = {indexes[name]: where for name, where in scope.referenced_steps.items() if name in indexes}
    for index, name in enumerate(step.after):
        where = (*place, "after", index)
        if name in indexes:
            needs.setdefault(indexes[name], where)
        else:
            hint = " after takes bare ids." if "${" in name else scope.diagnostics.hint(name, indexes, "ids")
            scope.diagnostics.problem("UNKNOWN_STEP", where, f"No step has the id {name[:100]!r}.{hint}")
    return Dependencies(needs, scope.required_steps)


def _count_calls(steps: Sequence[Step], diagnostics: Diagnostics) -> None:
    """Report a plan that lists more calls than the limit allows.

    A `for_each` list that comes from a reference is not counted until the plan runs.
    """
    calls = 0
    for index, step in enumerate(steps):
        calls += len(step.for_each) if isinstance(step.for_each, list) else step.for_each is None
        if calls > limits.CALLS:
            diagnostics.problem("LIMIT", ("steps", index), limits.TOO_MANY_CALLS)
            return
