"""The routes that describe the caller, their tools and their playbooks, and that check a plan."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel, Field

from sagaplan.api.routing import CurrentCaller, router
from sagaplan.errors import SagaplanError, SetupError
from sagaplan.llm.settings import ModelSettings
from sagaplan.plan import limits
from sagaplan.plan.check import check_file, check_parsed
from sagaplan.plan.check.inputs import bind_inputs, declared_inputs
from sagaplan.plan.check.values import within_effort
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.dry_run import DryRun, describe_plan
from sagaplan.plan.library import playbook_files, playbook_name
from sagaplan.plan.loader import ParsedPlan, from_data, from_text
from sagaplan.plan.model import Plan
from sagaplan.plan.parts import walk
from sagaplan.plan.policy import Schema, ToolSpec
from sagaplan.plan.problems import InvalidPlan, Problem
from sagaplan.planner.plan_writer import plan_as_yaml
from sagaplan.telemetry import durations

routes = router("Tools and plans")

GivenPlan = Annotated[dict[str, Any] | str, Field(description="A plan as JSON, or the text of a YAML file.")]


def parse_plan(plan: GivenPlan) -> ParsedPlan[Plan]:
    return from_text(Plan, plan) if isinstance(plan, str) else from_data(Plan, plan)


class Me(BaseModel):
    name: str
    roles: list[str]
    authenticated: bool = Field(description="False while the server has no tokens.")
    toolbox: str | None
    has_model: bool = Field(False, description="Whether a model is set where this server runs.")


class Playbook(BaseModel):
    name: str
    goal: str | None
    description: str | None
    matches: list[str]
    inputs: dict[str, Schema] = Field(description="A JSON Schema for each. One with no default is required.")
    uses_model: bool = Field(description="Whether it has a `task` or a `reflect` step.")
    plan: str = Field(description="As YAML, which `POST /v1/runs` takes.")


class PlanToCheck(BaseModel, extra="forbid"):
    plan: GivenPlan
    review: bool = False
    inputs: dict[str, Any] | None = Field(
        None, description="The plan's inputs. If you give them, they are checked too."
    )


class Checked(BaseModel):
    ok: bool
    problems: list[Problem]
    warnings: list[Problem]
    dry_run: DryRun | None
    inputs: dict[str, Schema] | None = Field(
        None, description="The inputs that the plan declares, if it can be parsed."
    )


@routes.get("/v1/me")
async def me(caller: CurrentCaller) -> Me:
    """Your name and roles, as the server sees them."""
    tools = caller.service.tools
    return Me(
        name=caller.person.name,
        roles=list(caller.person.roles),
        authenticated=caller.secret is not None,
        toolbox=None if tools is None else tools.name,
        has_model=_has_model(),
    )


def _has_model() -> bool:
    try:
        ModelSettings.load().require()
    except SetupError:
        return False
    return True


@routes.get("/v1/tools")
async def list_tools(caller: CurrentCaller) -> list[ToolSpec]:
    """The tools that your roles let you use."""
    return [tool.spec for tool in caller.service.tools or () if caller.person.may_use(tool.spec.policy)]


@routes.get("/v1/playbooks")
async def list_playbooks(caller: CurrentCaller) -> list[Playbook]:
    """The playbooks that pass the check with your roles, each with the schemas of its inputs."""
    tools, folder = caller.service.tools, caller.service.playbooks
    if tools is None or folder is None:
        return []

    def usable() -> list[Playbook]:
        found: dict[str, Playbook] = {}
        for path in playbook_files(folder):
            with suppress(SagaplanError):
                plan = check_file(path, tools.specs(), actor=caller.person, playbooks=folder).accepted()
                found.setdefault(name := playbook_name(folder, path), _playbook(name, plan))
        return list(found.values())

    return await asyncio.to_thread(usable)


def _playbook(name: str, plan: Plan) -> Playbook:
    return Playbook(
        name=name,
        goal=plan.goal,
        description=plan.description,
        matches=plan.matches,
        inputs=plan.inputs,
        uses_model=any(step.kind == "task" or step.reflect for step in walk(plan.steps)),
        # A list of runs shows each by its goal.
        plan=plan_as_yaml(plan.model_copy(update={"goal": plan.goal or f"Playbook {name}"})),
    )


@routes.post("/v1/check")
async def check_plan(caller: CurrentCaller, body: PlanToCheck) -> Checked:
    """Every problem that a plan would have if you ran it, or else what it would do. Nothing runs."""
    specs = caller.service.toolbox().specs()

    def checked() -> Checked:
        parsed = parse_plan(body.plan)
        report = check_parsed(
            parsed, specs, actor=caller.person, review=body.review, playbooks=caller.service.playbooks
        )
        problems = report.problems or _input_problems(report.accepted(), body.inputs)
        measured = durations.load(caller.service.session.settings) or None
        return Checked(
            ok=not problems,
            problems=problems,
            warnings=report.warnings,
            dry_run=None if problems else describe_plan(report.accepted(), specs, measured),
            inputs=parsed.plan and _declared_inputs(parsed.plan, Diagnostics(parsed.diagnostics.source)),
        )

    return await asyncio.to_thread(checked)


def _declared_inputs(plan: Plan, ignored: Diagnostics) -> dict[str, Schema]:
    """The inputs as written, if their defaults cost too much to validate. The check has reported that."""
    with within_effort(ignored, plan.inputs, limits.CHECK_SECONDS):
        return declared_inputs(plan, ignored)
    return plan.inputs


def _input_problems(plan: Plan, inputs: dict[str, Any] | None) -> list[Problem]:
    try:
        if inputs is not None:
            bind_inputs(plan, inputs)
    except InvalidPlan as error:
        return error.problems
    return []
