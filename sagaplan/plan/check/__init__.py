"""The check, which finds everything that is certain to be wrong with a plan before any tool runs."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict, Unpack

from sagaplan.plan import limits
from sagaplan.plan.check.dataflow import DataflowChecker
from sagaplan.plan.check.ignored import warn_of_ignored
from sagaplan.plan.check.inputs import declared_inputs, declared_schema, declared_schemas
from sagaplan.plan.check.literals import respell_literals
from sagaplan.plan.check.names import NameResolver
from sagaplan.plan.check.ordering import OrderingChecker
from sagaplan.plan.check.patterns import check_patterns
from sagaplan.plan.check.playbooks import copy_playbooks
from sagaplan.plan.check.result_types import ResultTypes
from sagaplan.plan.check.rules import RuleChecker
from sagaplan.plan.check.secrets import check_secrets
from sagaplan.plan.check.size import is_within_limits
from sagaplan.plan.check.structure import check_structure
from sagaplan.plan.check.values import within_effort
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.loader import ParsedPlan, from_data, from_file
from sagaplan.plan.model import Plan, Step
from sagaplan.plan.parts import rewrite, walk, walk_places, with_source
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


class CheckOptions(TypedDict, total=False):
    actor: Actor | None
    """Roles are checked only when there is an actor."""
    review: bool
    playbooks: str | os.PathLike[str] | None
    """The folder of the playbooks that steps may name."""
    accepted: Collection[str]
    """The root steps that come from a stored plan, and keep the copies of playbooks that they have."""


def check(
    plan: Plan | Mapping[str, Any], tools: Mapping[str, ToolSpec], **options: Unpack[CheckOptions]
) -> Report:
    """Check a plan and report its problems. This never raises, whatever it is given."""
    return check_parsed(from_data(Plan, plan), tools, **options)


def check_stored(plan: Plan, tools: Mapping[str, ToolSpec], **options: Unpack[CheckOptions]) -> Report:
    """Check again a plan that a run has accepted. Its playbooks stay as they were copied in then."""
    options["accepted"] = {step.id for step in plan.steps}
    return check(with_source(plan, Source()), tools, **options)


def check_file(
    path: str | os.PathLike[str], tools: Mapping[str, ToolSpec], **options: Unpack[CheckOptions]
) -> Report:
    """Check a plan file.

    Unlike with `Plan.load(path)`, a malformed part does not hide the problems in the rest of the plan.
    """
    return check_parsed(from_file(Plan, path), tools, **options)


def check_parsed(
    parsed: ParsedPlan[Plan], tools: Mapping[str, ToolSpec], **options: Unpack[CheckOptions]
) -> Report:
    diagnostics = parsed.diagnostics
    well_formed = not diagnostics.count and not parsed.problems
    accepted, checked = options.get("accepted", ()), None
    plan = parsed.plan and copy_playbooks(parsed.plan, parsed, options.get("playbooks"), accepted)
    if plan is not None and is_within_limits(plan, accepted, diagnostics):
        templates = [[step.templates, step.conditions, step.input_schemas] for step in walk(plan.steps)]
        with within_effort(diagnostics, [plan.inputs, plan.result, templates], limits.CHECK_SECONDS):
            checked = _checked(plan, parsed, tools, options)
    if checked is None:
        return Report(parsed.all_problems(), [], None)
    return Report(parsed.all_problems(), diagnostics.warnings(), checked if well_formed else None)


def _checked(
    plan: Plan, parsed: ParsedPlan[Plan], tools: Mapping[str, ToolSpec], options: CheckOptions
) -> Plan:
    diagnostics = parsed.diagnostics
    plan = respell_literals(plan)
    steps = rewrite(plan.steps, partial(_with_declared_schemas, diagnostics))
    plan = plan.model_copy(update={"inputs": declared_inputs(plan, diagnostics), "steps": steps})
    check_patterns(plan, options.get("accepted", ()), diagnostics)
    results = ResultTypes(tools)
    root = NameResolver(results, parsed.dropped).of_plan(plan)
    check_structure(root, parsed, review=options.get("review", False))
    rules = RuleChecker(parsed, tools, options.get("actor"))
    for place, step in walk_places(plan.steps):
        rules.check(step, place)
    dataflow = DataflowChecker(parsed, tools, results)
    steps = dataflow.check_level(root)
    OrderingChecker(root, dataflow.dependencies, tools, diagnostics).check()
    source = Source(diagnostics.source.lines, copies=diagnostics.source.copies)
    checked = with_source(plan.model_copy(update={"steps": steps}), source)
    if not diagnostics.count and not parsed.problems:
        check_secrets(checked, tools, diagnostics)
        warn_of_ignored(checked, tools, diagnostics)
    return checked


def _with_declared_schemas(diagnostics: Diagnostics, step: Step, place: Place) -> Step:
    if step.returns is None and not step.input_schemas:
        return step
    returns = declared_schema(step.returns, (*place, "returns"), diagnostics)
    schemas = declared_schemas(step.input_schemas, (*place, "input_schemas"), diagnostics)
    return step.model_copy(update={"returns": returns, "input_schemas": schemas})
