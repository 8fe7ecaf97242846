"""Sending a decision or a resolution to a run, and finding out what became of it."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from typing import Any, TypeVar
from uuid import uuid4

from pydantic import BaseModel, ValidationError

from sagaplan.client.progress import changes
from sagaplan.client.reconciliation import is_polled, reconcile
from sagaplan.client.sealing import seal_edits, seal_result
from sagaplan.client.session import RPC_TIMEOUT, NoWorkflow, Session, temporal_errors
from sagaplan.engine.decisions import (
    REQUESTS_A_SIGNAL,
    SIGNAL_BYTES,
    Decision,
    Resolution,
    SignalResult,
    objection,
)
from sagaplan.engine.ids import PLAN, CallPath, is_request_id
from sagaplan.engine.machine import ENDINGS
from sagaplan.errors import BadInput, NotFound, Refused
from sagaplan.messages import SignalName
from sagaplan.plan import limits
from sagaplan.plan.jsondata import clean, encode
from sagaplan.plan.problems import did_you_mean
from sagaplan.store import calls, liveness, queries, requests, resolutions, runs
from sagaplan.store.views import RunView

M = TypeVar("M", bound=BaseModel)

_WAIT_SECONDS = 20.0


def build(model: type[M], what: str, **fields: Any) -> M:
    try:
        return model.model_validate(clean(fields, limits.NESTING))
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors()[:3])
        raise BadInput(f"{what} is not valid. {faults}.") from None


async def decide(session: Session, run: str, name: str | Sequence[str], **said: Any) -> SignalResult:
    """`name` is some requests' ids, or one, or a step's id, which stands for its open requests."""
    row = await session.store.read(runs.get, run)
    ids = await _request_ids(session, run, name) if isinstance(name, str) else list(dict.fromkeys(name))
    if not ids:
        raise BadInput("Name a request or a step to decide.")
    # Each request gets its own edits, because asterisks in them stand for that request's secrets.
    edits = {one: await seal_edits(session, run, one, said["args"]) for one in ids if said.get("args")}
    size = 1 if said.get("args") or said["verdict"] == "answer" else REQUESTS_A_SIGNAL
    said |= {"id": uuid4().hex, "at": time.time()}
    parts = [ids[at : at + size] for at in range(0, len(ids), size)]
    decisions = [
        build(
            Decision,
            "The decision",
            request=part if part[1:] else part[0],
            **said | {"args": edits.get(part[0])},
        )
        for part in parts
    ]

    async def predict() -> SignalResult | None:
        latest = await session.store.read(requests.named, run, ids[0])
        return objection(latest[0] if latest else None, decisions[0], row.options.actor.name, time.time())

    if await predict() is None:
        for part in parts:
            await session.store.write(requests.mark_decision_sent, run, part)
    results = await _send(session, row, "decide", [*decisions], len(ids))
    if results is None:
        queued = SignalResult(outcome="queued", message="The decision is sent, and waits for a worker.")
        results = [await predict() or queued]
    return _combined(results)


async def _request_ids(session: Session, run: str, name: str) -> list[str]:
    found = await session.store.read(requests.named, run, name)
    if not found and not is_request_id(name):
        await _require_step(session, run, name)
        raise Refused(
            f"Step {name[:200]!r} of run {run!r} has not asked for an approval or an answer. "
            f"See: sagaplan status {run}",
            code="NOT_AWAITING_APPROVAL",
        )
    return [request.id for request in found] or [name]


async def _require_step(session: Session, run: str, name: str) -> RunView:
    view = await session.store.read(queries.view, run, values=False)
    known = [step.id for step in view.steps]
    known = list(dict.fromkeys([*known, *(CallPath.parse(call).name_in_plan for call in known)]))
    if known and name not in (*known, PLAN):
        hint = did_you_mean(name, known) or f" See its steps: sagaplan status {run}"
        raise NotFound(f"Run {run!r} has no step {name[:200]!r}.{hint}", code="UNKNOWN_STEP")
    return view


async def resolve(session: Session, run: str, **said: Any) -> SignalResult:
    resolution = build(Resolution, "The resolution", id=uuid4().hex, **said | {"result": None})
    row = await session.store.read(runs.get, run)
    if said.get("result") is not None:
        result = await seal_result(session, run, resolution.step, said["result"])
        resolution = resolution.model_copy(update={"result": result})
    view = await _require_step(session, run, resolution.step)
    waiting = await session.store.read(calls.needing_attention, run)
    if resolution.step not in waiting and await _repeats_done(session, view, resolution):
        return SignalResult(outcome="repeat", message=f"Step {resolution.step!r} is already done.")
    if not view.ended and resolution.step not in waiting:
        hint = f" These do: {', '.join(list(waiting)[:5])}." if waiting else ""
        raise Refused(f"Step {resolution.step!r} needs no attention.{hint}", code="NOT_RESOLVABLE")
    if resolution.attention_id is None:
        # The record is all that the person can have seen, however far it lags behind the run.
        resolution = resolution.model_copy(update={"attention_id": waiting.get(resolution.step)})
    results = await _send(session, row, "resolve", [resolution], 1)
    if results is None and (await session.store.read(runs.get, run)).ended:
        dead = await liveness.dead_attempts(session.store, run, resolution.step) or frozenset()
        results = [await session.store.write(resolutions.resolve_after_end, run, resolution, dead)]
    return _combined(
        results or [SignalResult(outcome="queued", message="The resolution is sent, and waits for a worker.")]
    )


async def _repeats_done(session: Session, view: RunView, resolution: Resolution) -> bool:
    """Whether it says `done` of a call that an earlier resolution, or the ledger in its place, left done."""
    done = any(step.id == resolution.step and step.status == "done" for step in view.steps)
    if not (done and resolution.action == "done" and resolution.result is None):
        return False
    earlier = await session.store.read(queries.events, view.id, 0, limits.CALLS, ("resolution",))
    return any(event.step == resolution.step for event in earlier)


async def _send(
    session: Session, row: runs.RunRow, name: SignalName, messages: list[Decision | Resolution], expected: int
) -> list[SignalResult] | None:
    """Returns None if the run ended first, or no worker got to it."""
    payloads = [message.model_dump(mode="json", exclude_none=True) for message in messages]
    for payload in payloads:
        encode(payload, SIGNAL_BYTES)
    if row.ended:
        return None
    try:
        with temporal_errors():
            for payload in payloads:
                await (await session.handle(row.id)).signal(name, payload, rpc_timeout=RPC_TIMEOUT)
    except NoWorkflow:
        if notes := await reconcile(session, row):
            raise Refused(notes[0], code="LOST") from None
        return None
    if not await is_polled(session, row.queue, workflows=True):
        return None
    return await _results(session, row, lambda data: data.get("id") == messages[0].id, expected)


async def _results(
    session: Session, row: runs.RunRow, mine: Callable[[dict[str, Any]], bool], expected: int
) -> list[SignalResult] | None:
    results: list[SignalResult] = []
    after, types = row.last_event, ("decision", "resolution")
    with suppress(TimeoutError):
        async with asyncio.timeout(_WAIT_SECONDS) as waiting, aclosing(changes(session, row.id)) as changed:
            async for status, _ in changed:
                while events := await session.store.read(queries.events, row.id, after, 500, types):
                    results += [
                        SignalResult.model_validate(event.data) for event in events if mine(event.data)
                    ]
                    after = events[-1].number
                    waiting.reschedule(asyncio.get_running_loop().time() + _WAIT_SECONDS)
                if len(results) >= expected:
                    return results
                if status in ENDINGS:
                    break
    return None


def _combined(results: list[SignalResult]) -> SignalResult:
    if refused := [result for result in results if result.outcome == "refused"]:
        part = f" That applies to {len(refused)} of {len(results)} requests." if results[1:] else ""
        raise Refused(refused[0].message + part, code=refused[0].code)
    if not results[1:]:
        return results[0]
    return results[0].model_copy(
        update={"message": f"{results[0].message} The same applies to {len(results) - 1} more."}
    )
