"""The routes that describe the caller and their tools, and that check a plan."""

import asyncio
from typing import Annotated, Any

from pydantic import BaseModel, Field

from sagaplan.api.routing import CurrentCaller, router
from sagaplan.plan.check import check_parsed
from sagaplan.plan.dry_run import DryRun, describe_plan
from sagaplan.plan.loader import ParsedPlan, from_data, from_text
from sagaplan.plan.model import Plan
from sagaplan.plan.policy import ToolSpec
from sagaplan.plan.problems import Problem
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


class PlanToCheck(BaseModel, extra="forbid"):
    plan: GivenPlan
    review: bool = False


class Checked(BaseModel):
    ok: bool
    problems: list[Problem]
    warnings: list[Problem]
    dry_run: DryRun | None


@routes.get("/v1/me")
async def me(caller: CurrentCaller) -> Me:
    """Who the server takes you for."""
    tools = caller.service.tools
    return Me(
        name=caller.person.name,
        roles=list(caller.person.roles),
        authenticated=caller.secret is not None,
        toolbox=None if tools is None else tools.name,
    )


@routes.get("/v1/tools")
async def list_tools(caller: CurrentCaller) -> list[ToolSpec]:
    """The tools that your roles let you use."""
    return [tool.spec for tool in caller.service.tools or () if caller.person.may_use(tool.spec.policy)]


@routes.post("/v1/check")
async def check_plan(caller: CurrentCaller, body: PlanToCheck) -> Checked:
    """Every problem that a plan would have if you ran it, or else what it would do. Nothing runs."""
    specs = caller.service.toolbox().specs()

    def checked() -> Checked:
        report = check_parsed(
            parse_plan(body.plan),
            specs,
            actor=caller.person,
            review=body.review,
            playbooks=caller.service.playbooks,
        )
        measured = durations.load(caller.service.session.settings) or None
        dry_run = describe_plan(report.accepted(), specs, measured) if report.ok else None
        return Checked(ok=report.ok, problems=report.problems, warnings=report.warnings, dry_run=dry_run)

    return await asyncio.to_thread(checked)
