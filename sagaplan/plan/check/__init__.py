"""The check: everything that is surely wrong with a plan, found before any tool runs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sagaplan.plan import limits
from sagaplan.plan.check.dataflow import Dataflow
from sagaplan.plan.check.inputs import declared_inputs
from sagaplan.plan.check.ordering import Links, Ordering
from sagaplan.plan.check.references import TypeScope
from sagaplan.plan.check.rules import Rules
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
    """Never raises, whatever it is given. Roles are checked only when there is an actor."""
    return check_parsed(from_data(Plan, plan), tools, actor=actor, review=review)


def check_file(
    path: str | os.PathLike[str],
    tools: Mapping[str, ToolSpec],
    *,
    actor: Actor | None = None,
    review: bool = False,
) -> Report:
    """Like checking `Plan.load(path)`, but a fault of form does not hide the faults of meaning."""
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
    whole = not diagnostics.count and not parsed.problems
    plan = parsed.plan.model_copy(update={"inputs": declared_inputs(parsed.plan, diagnostics)})
    places = _places(plan.steps, diagnostics)
    rules, dataflow = Rules(parsed, tools, actor, review), Dataflow(plan, parsed, tools)
    steps, links = [], []
    for index, step in enumerate(dataflow.steps):
        rules.check(step, ("steps", index))
        step, scope = dataflow.step(step, ("steps", index))
        steps.append(step)
        links.append(_links(step, scope, places, ("steps", index)))
    dataflow.result(plan.result)
    Ordering(steps, links, tools, diagnostics).check()
    _count_calls(steps, diagnostics)
    final = with_source(plan.model_copy(update={"steps": steps}), Source(diagnostics.source.lines))
    return Report(parsed.all_problems(), diagnostics.warnings(), final if whole else None)


def _places(steps: Sequence[Step], diagnostics: Diagnostics) -> dict[str, int]:
    places: dict[str, int] = {}
    for index, step in enumerate(steps):
        if step.id and (first := places.setdefault(step.id, index)) != index:
            message = f"steps[{first}] already has the id {step.id[:100]!r}. Give each step its own."
            diagnostics.problem("DUPLICATE_ID", ("steps", index, "id"), message)
    return places


def _links(step: Step, scope: TypeScope, places: Mapping[str, int], place: Place) -> Links:
    needs = {places[name]: where for name, where in scope.used.items() if name in places}
    for index, name in enumerate(step.after):
        where = (*place, "after", index)
        if name in places:
            needs.setdefault(places[name], where)
        else:
            hint = " after takes bare ids." if "${" in name else scope.diagnostics.hint(name, places, "ids")
            scope.diagnostics.problem("UNKNOWN_STEP", where, f"No step has the id {name[:100]!r}.{hint}")
    return Links(needs, scope.needed)


def _count_calls(steps: Sequence[Step], diagnostics: Diagnostics) -> None:
    """Count the calls that the plan itself spells out. A list from a reference is counted as it runs."""
    calls = 0
    for index, step in enumerate(steps):
        calls += len(step.for_each) if isinstance(step.for_each, list) else step.for_each is None
        if calls > limits.CALLS:
            diagnostics.problem("LIMIT", ("steps", index), limits.TOO_MANY_CALLS)
            return
