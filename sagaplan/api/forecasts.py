"""The route that says what a rejection, a resolution, a cancel or a retry would do. It changes nothing."""

import asyncio
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from sagaplan.api.routing import CurrentCaller, router
from sagaplan.client.live_state import live_state
from sagaplan.engine.decisions import REQUESTS_A_SIGNAL, Action, Decision, Name, Resolution
from sagaplan.engine.forecast import Choice, Course, Forecast, forecast
from sagaplan.engine.live_state import LiveState
from sagaplan.errors import NotFound, Refused
from sagaplan.plan import limits
from sagaplan.plan.policy import Actor
from sagaplan.store import authorization, blobs, calls, ledger, retries, retry_forecast, runs

routes = router("Starting and steering")

_WITH_ARGUMENTS = 20


class Rejecting(BaseModel, extra="forbid"):
    choice: Literal["reject"]
    requests: list[Name] = Field(min_length=1, max_length=limits.CALLS)
    reason: str | None = Field(None, max_length=2000)


class Resolving(BaseModel, extra="forbid"):
    choice: Literal["resolve"]
    step: str = Field(pattern=r"\S", max_length=1000)
    action: Action


class Steering(BaseModel, extra="forbid"):
    choice: Literal["cancel", "retry"]


class Write(BaseModel):
    step: str
    tool: str | None
    undo: str | None = Field(description="The name of its compensation, if it has one.")
    args: Any = Field(
        None,
        description=f"Those of its last call, for the first {_WITH_ARGUMENTS} of each list. A retry works "
        "them out again, without earlier edits.",
    )


class ForecastView(BaseModel):
    course: Course | Literal["refused", "ended", "unknown"] = Field(
        description="What the run does next. It is `unknown` while no worker answers."
    )
    message: str | None = Field(None, description="Why it would be refused.")
    needs_result: bool = False
    undone: list[Write] = []
    kept: list[Write] = Field([], description="The writes that stay in effect.")
    repeated: list[Write] = Field([], description="The writes that are sent again.")
    remaining: list[Write] = Field([], description="The steps of a retry that have other writes to make.")
    in_doubt: list[Write] = Field([], description="A rollback or a retry waits until these are resolved.")
    withdrawn: list[str] = Field([], description="The steps whose requests close undecided.")
    skipped: list[str] = []
    left_out: list[str] = []
    falls_back: list[str] = []


@routes.post("/v1/runs/{run}/forecast")
async def forecast_choice(
    caller: CurrentCaller,
    run: str,
    body: Annotated[Rejecting | Resolving | Steering, Field(discriminator="choice")],
) -> ForecastView:
    """Which writes a choice would undo, keep or repeat, given the run's current state. Nothing changes."""
    await caller.readable_run(run)
    store = caller.service.store
    if body.choice == "retry":
        return await store.read(_of_retry, caller.person, run)
    if (row := await store.read(runs.get, run)).ended:
        return ForecastView(course="ended")
    if (state := await live_state(caller.service.session, row)) is None:
        return ForecastView(course="unknown")
    found, needs_result = await asyncio.to_thread(_play, state, body, caller.person)
    if found.refusal:
        return ForecastView(course="refused", message=found.refusal.message)
    lists = {name: getattr(found, name) for name in ("undone", "kept", "repeated", "in_doubt")}
    writes = await store.read(_writes, run, lists, found.tools)
    return ForecastView.model_validate(vars(found) | writes | {"needs_result": needs_result})


def _play(state: LiveState, body: Rejecting | Resolving | Steering, person: Actor) -> tuple[Forecast, bool]:
    """The forecast, and whether the choice must come with a result."""
    choice: Choice = "cancel"
    if isinstance(body, Resolving):
        choice = Resolution(step=body.step, action=body.action, by=person.name)
    elif isinstance(body, Rejecting):
        ids, size = body.requests, REQUESTS_A_SIGNAL
        said = {"verdict": "reject", "by": person.name, "roles": person.roles, "reason": body.reason}
        choice = [
            Decision.model_validate(said | {"request": ids[at : at + size]})
            for at in range(0, len(ids), size)
        ]
    found = forecast(state, choice)
    if isinstance(choice, Resolution) and found.refusal and found.refusal.code == "RESULT_NEEDED":
        return forecast(state, choice.model_copy(update={"result": {}})), True
    return found, False


def _of_retry(connection: Connection, person: Actor, run: str) -> ForecastView:
    row = runs.get(connection, run)
    try:
        retries.require_retryable(connection, row)
        if row.follows:
            authorization.check_followable(connection, person, run)
    except (Refused, NotFound) as refusal:
        in_doubt = list(dict.fromkeys(entry.call for entry in ledger.unknown_outcomes(connection, row.chain)))
        writes = _writes(connection, run, {"in_doubt": in_doubt}, {})
        return ForecastView(course="refused", message=refusal.message, in_doubt=writes["in_doubt"])
    found = retry_forecast.of(connection, row)
    lists = {"kept": found.kept, "repeated": found.repeated, "remaining": found.remaining}
    return ForecastView.model_validate(
        _writes(connection, found.run, lists, found.tools)
        | {"course": "replans" if found.replans else "goes_on"}
    )


def _writes(
    connection: Connection, run: str, lists: Mapping[str, list[str]], tools: Mapping[str, str]
) -> dict[str, list[Write]]:
    policies = runs.policies_of(connection, run)
    records = calls.rows(connection, run, [call for one in lists.values() for call in one[:_WITH_ARGUMENTS]])

    def write(call: str) -> Write:
        policy, record = policies.get(tools.get(call, "")), records.get(call)
        undo = policy.undo.name if policy and policy.undo else None
        args = blobs.shown(connection, record.args) if record else None
        return Write(
            step=call, tool=tools.get(call), undo=undo, args=args if isinstance(args, dict) else None
        )

    return {name: list(map(write, one)) for name, one in lists.items()}
