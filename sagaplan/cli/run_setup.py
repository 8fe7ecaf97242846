"""Loads a run's tools, plan and inputs before it starts or resumes."""

import asyncio
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sagaplan.cli import demo
from sagaplan.cli.options import read_pairs
from sagaplan.cli.output import echo_stderr, one_line
from sagaplan.errors import BadInput, SetupError
from sagaplan.llm.exchange import UsageCounter
from sagaplan.llm.settings import ModelSettings
from sagaplan.plan.check import check, check_file
from sagaplan.plan.check.inputs import read_value
from sagaplan.plan.model import Plan
from sagaplan.plan.policy import Actor, Budget, Schema
from sagaplan.plan.problems import InvalidPlan, did_you_mean
from sagaplan.planner.drafting import Goal
from sagaplan.planner.planner import Planner
from sagaplan.planner.playbooks import Playbooks
from sagaplan.project.loading import Project, load_config, load_project
from sagaplan.store.views import RunSummary


def project_or_name(tools: str | None) -> Project | str:
    """Load the project, or return just the toolbox's name if its tools do not load here.

    The name is enough to start a run that another process will execute.
    """
    name = load_config().name
    try:
        return load_project(tools)
    except SetupError as error:
        if tools or not name:
            raise
        if error.code != "NO_TOOLS":
            echo_stderr(one_line(f"The tools do not load here, so the worker will check. {error.message}"))
        return name


def project_of(run: RunSummary, tools: str | None) -> Project:
    """Load the project that a run belongs to, and raise if the toolbox here is a different one."""
    project = (None if tools else demo.find(run.queue)) or load_project(tools)
    if project.tools.name != run.queue:
        raise BadInput(
            f"Run {run.id!r} belongs to the toolbox {run.queue!r}, not to {project.tools.name!r}. "
            "Go to its project's folder, or name its tools with --tools.",
            code="WRONG_TOOLBOX",
        )
    return project


def read_plan(file: Path, project: Project | None, actor: Actor, *, review: bool) -> Plan:
    """Load a plan file and, if there is a project, check it against the tools."""
    if project is None:
        return Plan.load(file)
    specs = project.tools.specs()
    try:
        plan = Plan.load(file)
    except InvalidPlan:
        # Check the whole file, so that a structural problem does not hide the other problems. That is not
        # possible for a pipe, which cannot be read again.
        if file.is_file():
            check_file(file, specs, actor=actor, review=review, playbooks=project.playbooks).accepted()
        raise
    report = check(plan, specs, actor=actor, review=review, playbooks=project.playbooks)
    report.accepted()
    for warning in report.warnings:
        echo_stderr(one_line(f"Warning: {warning}"))
    return plan


def read_inputs(
    pairs: Sequence[str] | None, goal_or_plan: str | Plan, project: Project | None
) -> dict[str, Any]:
    declared = (
        goal_or_plan.inputs if isinstance(goal_or_plan, Plan) else _playbook_inputs(goal_or_plan, project)
    )
    return read_pairs("--input", pairs, lambda name, text: read_value(text, declared.get(name)))


def _playbook_inputs(goal: str, project: Project | None) -> Mapping[str, Schema]:
    plan = Playbooks(project.playbooks if project else None).answering(goal)
    return plan.inputs if plan else {}


def read_budget(pairs: Sequence[str] | None) -> dict[str, Any]:
    def read(name: str, text: str) -> Any:
        if name not in Budget.model_fields:
            hint = did_you_mean(name, Budget.model_fields) or f" It has: {', '.join(Budget.model_fields)}."
            raise BadInput(f"A budget has no such limit.{hint}")
        return read_value(text, None)

    return read_pairs("--budget", pairs, read)


def require_playbook_or_model(goal: str, project: Project, actor: Actor, inputs: Mapping[str, Any]) -> None:
    """If no model is configured, raise now the error that the run would fail with.

    Without a model, only a playbook can supply the plan for a goal.
    """

    async def draft() -> None:
        planner = Planner(project.tools, playbooks=project.playbooks)
        try:
            await planner.draft(Goal(goal, actor, inputs), UsageCounter())
        finally:
            await planner.close()

    settings = ModelSettings.load()
    if not (settings.model and settings.address):
        asyncio.run(draft())
