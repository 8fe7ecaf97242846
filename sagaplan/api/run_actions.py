"""The routes that start runs and send decisions to them. The actor is always the caller."""

import asyncio
from typing import Annotated, Any, Self
from urllib.parse import quote

from fastapi import Response
from pydantic import BaseModel, Field, model_validator
from sqlalchemy import Connection

from sagaplan.api.catalog import GivenPlan, parse_plan
from sagaplan.api.routing import CurrentCaller, router
from sagaplan.api.service import Caller, forbidden
from sagaplan.client import signals
from sagaplan.client.run import Run
from sagaplan.engine.decisions import REQUESTS_A_SIGNAL, Action, Name, Request, SignalResult
from sagaplan.engine.ids import is_request_id
from sagaplan.errors import Refused
from sagaplan.plan.check import check_parsed
from sagaplan.plan.model import OnFailure, Plan
from sagaplan.plan.policy import Budget
from sagaplan.store import authorization, requests, runs
from sagaplan.store.views import AS_JSON, RunView

routes = router("Starting and steering")

Reason = Annotated[str | None, Field(max_length=2000)]
RequestNames = Annotated[
    Name | Annotated[list[Name], Field(min_length=1, max_length=REQUESTS_A_SIGNAL)],
    Field(description="A request's id, or a list of them. A step's id stands for its open requests."),
]
RunId = Annotated[str | None, Field(description="Chosen by you, so that the request is safe to repeat.")]


class _Body(BaseModel, extra="forbid"):
    pass


class RunDefinition(_Body):
    goal: str | None = None
    plan: GivenPlan | None = None
    inputs: dict[str, Any] = {}
    review: bool = Field(False, description="The plan waits for approval before anything runs.")
    reflect: bool = False
    budget: Budget | None = None
    on_failure: OnFailure | None = None

    @model_validator(mode="after")
    def _require_goal_or_plan(self) -> Self:
        if (self.goal is None) == (self.plan is None):
            raise ValueError("Give either a goal or a plan")
        return self


class NewRun(RunDefinition):
    id: RunId = None
    follows: str | None = Field(None, description="An earlier run, which the planner is shown.")


class Rejection(_Body):
    request: RequestNames
    reason: Reason = None


class ApprovalBody(Rejection):
    args: dict[str, Any] | None = Field(None, description="Replaces these arguments, and keeps the rest.")


class Edit(_Body):
    request: Name
    args: dict[str, Any] = Field(min_length=1, description="Replaces these arguments, and keeps the rest.")
    reason: Reason = None


class Answer(_Body):
    request: Name
    value: Any


class SentValue(_Body):
    step: str = Field(description="The id of a `receive` call, such as `people[3].shipped`.")
    value: Any = None


class Resolution(_Body):
    step: Name
    action: Action
    result: Any = None
    reason: Reason = None
    attention_id: Name | None = None


class Cancellation(_Body):
    reason: Reason = None


class RetryBody(_Body):
    id: RunId = None


@routes.post("/v1/runs", status_code=201)
async def start_run(caller: CurrentCaller, body: NewRun, response: Response) -> RunView:
    """Start a run of a goal or a plan. Repeating your request with the same `id` returns that run."""
    if body.follows is not None:
        await caller.service.store.read(authorization.check_followable, caller.person, body.follows)
    what = await goal_or_plan(caller, body)
    options = body.model_dump(exclude={"goal", "plan"})
    return await created(await caller.client.start(what, actor=caller.person, **options), response)


async def goal_or_plan(caller: Caller, body: RunDefinition) -> str | Plan:
    return body.goal if body.goal is not None else await asyncio.to_thread(_plan, caller, body)


def _plan(caller: Caller, body: RunDefinition) -> Plan:
    assert body.plan is not None
    parsed = parse_plan(body.plan)
    # The parsed plan is checked even if it is malformed, so that a structural problem does not hide the
    # others.
    check_parsed(
        parsed,
        caller.service.toolbox().specs(),
        actor=caller.person,
        review=body.review,
        playbooks=caller.service.playbooks,
    ).accepted()
    return parsed.plan_or_raise()


async def created(run: Run, response: Response) -> RunView:
    response.headers["Location"] = f"/v1/runs/{quote(run.id, safe='')}"
    return await run.status(limits=AS_JSON)


@routes.post("/v1/runs/{run}/approve")
async def approve(caller: CurrentCaller, run: str, body: ApprovalBody) -> SignalResult:
    """Approve a call or a plan, with edited arguments if you give them."""
    return await _decide(caller, run, body.request, "approve", reason=body.reason, args=body.args or None)


@routes.post("/v1/runs/{run}/edit")
async def edit(caller: CurrentCaller, run: str, body: Edit) -> SignalResult:
    """Change a call's arguments without approving it. That makes a new request, with a new preview."""
    return await _decide(caller, run, body.request, "edit", reason=body.reason, args=body.args)


@routes.post("/v1/runs/{run}/reject")
async def reject(caller: CurrentCaller, run: str, body: Rejection) -> SignalResult:
    """Reject a call, a plan or a question. A reason sends a model's plan back for another draft."""
    return await _decide(caller, run, body.request, "reject", reason=body.reason)


@routes.post("/v1/runs/{run}/answer")
async def answer(caller: CurrentCaller, run: str, body: Answer) -> SignalResult:
    """Answer an `ask` step."""
    return await _decide(caller, run, body.request, "answer", value=body.value)


async def _decide(
    caller: Caller, run: str, names: str | list[str], verdict: str, **fields: Any
) -> SignalResult:
    person, requester = caller.person, await caller.requester_of(run)
    found = await caller.service.store.read(_requests, run, [names] if isinstance(names, str) else names)
    for request in found.values():
        if obstacle := authorization.obstacle(person, requester, request.deciders):
            raise forbidden(f"The request for {request.step!r} {obstacle}.")
    # The decision names requests by id, so that one that opens after the check above is not decided too.
    session, identity = caller.service.session, {"by": person.name, "roles": list(person.roles)}
    return await signals.decide(session, run, list(found), verdict=verdict, **identity, **fields)


def _requests(connection: Connection, run: str, names: list[str]) -> dict[str, Request]:
    found: dict[str, Request] = {}
    for name in names:
        if not (named := requests.named(connection, run, name)):
            raise Refused(
                f"Run {run!r} has no request {name!r}. The open ones are listed at /v1/approvals.",
                code="STALE_REQUEST" if is_request_id(name) else "NOT_AWAITING_APPROVAL",
            )
        found |= {request.id: request for request in named}
    return found


@routes.post("/v1/runs/{run}/send")
async def send(caller: CurrentCaller, run: str, body: SentValue) -> SignalResult:
    """Give a `receive` step its value. For the requester and admins."""
    return await (await caller.controllable_run(run)).send(body.step, body.value)


@routes.post("/v1/runs/{run}/resolve")
async def resolve(caller: CurrentCaller, run: str, body: Resolution) -> SignalResult:
    """Resolve a call that needs attention. For the requester and admins."""
    return await (await caller.controllable_run(run)).resolve(by=caller.person.name, **body.model_dump())


@routes.post("/v1/runs/{run}/cancel", status_code=202)
async def cancel(caller: CurrentCaller, run: str, body: Cancellation | None = None) -> RunView:
    """Ask the run to stop and compensate. For the requester and admins."""
    handle = await caller.controllable_run(run)
    await handle.cancel(by=caller.person.name, reason=body.reason if body else None)
    return await handle.status(limits=AS_JSON)


@routes.post("/v1/runs/{run}/retry", status_code=201)
async def retry(
    caller: CurrentCaller, run: str, response: Response, body: RetryBody | None = None
) -> RunView:
    """Continue a failed or cancelled run as a new one, in your name. For the requester and admins."""
    handle, store = await caller.controllable_run(run), caller.service.store
    if (await store.read(runs.get, run)).follows:
        await store.read(authorization.check_followable, caller.person, run)
    return await created(await handle.retry(id=body.id if body else None, actor=caller.person), response)
