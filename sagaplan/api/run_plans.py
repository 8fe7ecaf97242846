"""The route that gives a run's plan as a person copies it or runs it again."""

from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from sagaplan.api.routing import CurrentCaller, router
from sagaplan.plan.model import Plan
from sagaplan.planner.plan_writer import plan_as_yaml
from sagaplan.store import blobs, runs

routes = router("Reading")


class RunPlan(BaseModel):
    yaml: str | None = Field(default=None, description="Null until the run has a plan.")
    inputs: dict[str, Any] = Field(default={}, description="The values that it uses. Secrets are masked.")
    defaults: list[str] = Field(default=[], description="The inputs that have the plan's default.")
    review: bool


@routes.get("/v1/runs/{run}/plan")
async def get_plan(caller: CurrentCaller, run: str) -> RunPlan:
    """The run's latest plan as YAML, with the values of its inputs."""
    await caller.readable_run(run)
    return await caller.service.store.read(_plan, run)


def _plan(connection: Connection, run: str) -> RunPlan:
    review = runs.get(connection, run).options.review
    if (revision := runs.latest_revision(connection, run)) is None:
        return RunPlan(review=review)
    plan = Plan.model_validate(blobs.shown(connection, revision.plan))
    inputs = blobs.shown(connection, revision.inputs) or {}
    defaults = [
        name
        for name, schema in plan.inputs.items()
        if "default" in schema and inputs.get(name) == schema["default"]
    ]
    return RunPlan(yaml=plan_as_yaml(plan), inputs=inputs, defaults=defaults, review=review)
