"""The routes that give a person all that there is to know about a request, or a call to resolve."""

from typing import Annotated, Any

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from sagaplan.api.plan_reading import CallInPlan, Origin, filled
from sagaplan.api.routing import CurrentCaller, router
from sagaplan.engine.decisions import REQUESTS_A_SIGNAL, Name
from sagaplan.errors import NotFound
from sagaplan.plan.dry_run import DryRun, describe_plan
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.model import Plan
from sagaplan.plan.parts import walk
from sagaplan.plan.policy import Actor, Schema, ToolSpec
from sagaplan.store import authorization, blobs, calls, requests, runs, tables
from sagaplan.store.request_history import RequestHistory, histories
from sagaplan.store.views import RequestView
from sagaplan.tools.toolbox import Toolbox

routes = router("Reading")


class CallDetails(BaseModel):
    """The tool's description and schemas are null if this server does not have the run's toolbox."""

    description: str | None = None
    tool: str | None = None
    tool_description: str | None = None
    args: Any = None
    origins: dict[str, list[Origin]] = Field({}, description="Where the plan gets each argument.")
    input_schema: Schema | None = None
    result_schema: Schema | None = None


class PlanDetails(BaseModel):
    plan: dict[str, Any] = Field(description="With the values of its inputs filled in.")
    before: dict[str, Any] | None = Field(description="The plan or draft that it revises.")
    inputs: dict[str, Any]
    source: str
    started: list[str] = Field(description="The steps that have run, or have begun to.")
    dry_run: DryRun | None


class RequestDetails(BaseModel):
    history: RequestHistory
    open: RequestView | None = Field(None, description="Its `block` has the known values filled in.")
    call: CallDetails | None = None
    review: PlanDetails | None = None


class Wanted(BaseModel, extra="forbid"):
    requests: Annotated[
        list[tuple[Name, Name]], Field(max_length=REQUESTS_A_SIGNAL, description="Pairs of run and request.")
    ]


@routes.post("/v1/approvals/history")
async def list_histories(caller: CurrentCaller, body: Wanted) -> list[RequestHistory]:
    """The outcomes of these requests, except in runs that you may not see. Nothing changes."""
    return await caller.service.store.read(_histories, caller.person, body.requests)


def _histories(connection: Connection, person: Actor, wanted: list[tuple[str, str]]) -> list[RequestHistory]:
    ids = {run for run, _ in wanted if run.isprintable()}
    visible = authorization.summaries(connection, person, ids=ids, limit=len(ids)) if ids else []
    return [
        history
        for run in visible
        for history in histories(connection, run.id, {request for of, request in wanted if of == run.id})
    ]


@routes.get("/v1/runs/{run}/requests/{request}/details")
async def get_request_details(caller: CurrentCaller, run: str, request: str) -> RequestDetails:
    """One request, open or closed, with its history and what its card shows."""
    await caller.readable_run(run)
    return await caller.service.store.read(_request, caller.service.tools, run, request)


def _request(connection: Connection, tools: Toolbox | None, run: str, request: str) -> RequestDetails:
    if not (found := histories(connection, run, {request})):
        raise NotFound(f"Run {run!r} has no request {request[:200]!r}.", code="STALE_REQUEST")
    history, revision = found[0], runs.latest_revision(connection, run)
    view = next(iter(requests.open_requests(connection, run, where=tables.requests.c.id == request)), None)
    if view is None or revision is None:
        return RequestDetails(history=history)
    specs = _specs(connection, tools, run)
    if view.kind == "plan":
        return RequestDetails(history=history, open=view, review=_review(connection, specs, run))
    place = CallInPlan(connection, run, revision, view.step)
    if view.block:
        view = view.model_copy(update={"block": filled(view.block, place.known_to_block(view.block))})
    return RequestDetails(history=history, open=view, call=_details(place, specs, view.tool, view.args))


def _specs(connection: Connection, tools: Toolbox | None, run: str) -> dict[str, ToolSpec]:
    """Another toolbox may use the same names for other tools."""
    return dict(tools.specs()) if tools is not None and tools.name == runs.get(connection, run).queue else {}


def _details(place: CallInPlan, specs: dict[str, ToolSpec], tool: str | None, args: Any) -> CallDetails:
    spec, step = specs.get(tool or ""), place.step
    returns = step.written.returns if step and not tool else None
    return CallDetails(
        description=step.written.description if step else None,
        tool=tool,
        tool_description=spec.description if spec else None,
        args=args,
        origins=place.origins(args) if tool and isinstance(args, dict) else {},
        input_schema=spec.input_schema if spec else None,
        result_schema=spec.output_schema if spec else returns,
    )


def _review(connection: Connection, specs: dict[str, ToolSpec], run: str) -> PlanDetails:
    *earlier, revision = runs.revisions_of(connection, run)
    inputs = blobs.shown(connection, revision.inputs)
    plan, before = (blobs.shown(connection, one.plan) for one in (revision, (earlier or [revision])[-1]))
    policies = runs.policies_of(connection, run)
    accepted = {name: ToolSpec(name=name, input_schema={}, policy=one) for name, one in policies.items()}
    checked = Plan.model_validate(blobs.opened(connection, revision.plan))
    known = specs | accepted
    has_tools = all(step.tool in known for step in walk(checked.steps) if step.tool)
    records = calls.rows(connection, run, [step.id for step in checked.steps])
    done = {
        name: blobs.shown(connection, one.result) for name, one in records.items() if one.status == "done"
    }
    return PlanDetails(
        plan=filled(plan, Environment(inputs, done), done=done),
        before=filled(before, Environment(inputs, done), done=done) if earlier else None,
        inputs=inputs,
        source=revision.source,
        started=[step.id for step in checked.steps if step.id in records],
        dry_run=describe_plan(checked, known) if has_tools else None,
    )


@routes.get("/v1/runs/{run}/calls/{call:path}")
async def get_call(caller: CurrentCaller, run: str, call: str) -> CallDetails:
    """A call's tool and arguments, where they came from, and the schema of a result for `resolve`."""
    await caller.readable_run(run)
    return await caller.service.store.read(_call, caller.service.tools, run, call)


def _call(connection: Connection, tools: Toolbox | None, run: str, call: str) -> CallDetails:
    record = calls.rows(connection, run, [call]).get(call) if call.isprintable() else None
    if record is None or (revision := runs.latest_revision(connection, run)) is None:
        raise NotFound(f"Run {run!r} has made no call {call[:200]!r}.", code="UNKNOWN_STEP")
    place = CallInPlan(connection, run, revision, call)
    return _details(place, _specs(connection, tools, run), record.tool, blobs.shown(connection, record.args))
