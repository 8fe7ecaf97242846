"""Writes and compensations: claimed in the ledger, run to their end, and recorded."""

import asyncio
import math
from collections.abc import Callable
from typing import Any
from uuid import uuid4

from temporalio import activity

from sagaplan.activities.attempts import Attempt, Ending
from sagaplan.activities.limiters import Limiter
from sagaplan.activities.matching import context_for, final_arguments, live_tool
from sagaplan.activities.reads import TryAgain, open_value, put_away
from sagaplan.activities.services import PATIENCE_SECONDS, NotYet, Services, patiently
from sagaplan.engine.commands import Compensate, Invoke, Outcome
from sagaplan.engine.values import Failure
from sagaplan.errors import SagaplanError
from sagaplan.messages import RunRef
from sagaplan.plan.jsondata import digest
from sagaplan.store import blobs, calls, ledger
from sagaplan.store.core import StoreAway
from sagaplan.store.ledger import Entry, Granted, Running, Ticket
from sagaplan.tools.tool import Tool

DEAD_SECONDS = 5.0
"""A claim is dead once its beat was seen to stand still for this long."""

_LOOK_SECONDS = 0.25
# Looks are counted, so that time in which this worker was itself held up is not held against another.
_LOOKS_UNTIL_DEAD = DEAD_SECONDS / _LOOK_SECONDS


async def write(services: Services, run: RunRef, command: Invoke) -> Outcome:
    wanted = Entry(key=command.key, phase="write", run=run.id, call=command.call, tool=command.tool)
    parcel: blobs.Parcel = {}
    given = await open_value(services, command.args)
    try:
        tool = live_tool(services.tools, command)
        args = final_arguments(tool, command, given, fixed=command.final)
    except SagaplanError as error:
        # Still the ledger's to answer: the write may have been made before the tool changed.
        return await _refuse(services, _ticket(wanted, command), Failure.from_error(error))
    wanted.args, wanted.args_digest, wanted.prepared = (
        blobs.seal(args, parcel),
        digest(args),
        command.prepared,
    )
    wanted.variant, wanted.revision = command.variant, command.revision
    await put_away(services, run, parcel)
    limiter = services.limiters.of(tool)
    if not await limiter.enter(PATIENCE_SECONDS):
        raise NotYet
    return await _attempt(services, run, command, tool, _ticket(wanted, command), limiter)


async def compensate(services: Services, run: RunRef, command: Compensate) -> Outcome:
    wanted = Entry(key=command.key, phase="undo", run=run.id, call=command.call, tool=command.tool)
    try:
        tool = live_tool(services.tools, command)
    except SagaplanError as error:
        return await _refuse(services, _ticket(wanted, command), Failure.from_error(error))
    return await _attempt(services, run, command, tool, _ticket(wanted, command), None)


def _ticket(wanted: Entry, command: Invoke | Compensate) -> Ticket:
    return Ticket(
        wanted,
        holder=uuid4().hex,
        execution=activity.info().workflow_run_id or "",
        attempts=command.patience.attempts,
        repeatable=command.policy.idempotent or isinstance(command, Compensate),
        order=command.order,
    )


async def _refuse(services: Services, ticket: Ticket, refusal: Failure) -> Outcome:
    outcome = await _claim(services, ticket, refusal)
    assert isinstance(outcome, Outcome)
    return outcome


async def _attempt(
    services: Services,
    run: RunRef,
    command: Invoke | Compensate,
    tool: Tool[..., Any],
    ticket: Ticket,
    limiter: Limiter | None,
) -> Outcome:
    async def work() -> Outcome | TryAgain | NotYet:
        try:
            with services.leases.holding(ticket.wanted.key, ticket.holder):
                claimed = await _claim(services, ticket, limiter.refusal() if limiter else None)
                if isinstance(claimed, Outcome):
                    return claimed
                ending = await _run(services, run, command, tool, ticket, claimed)
                if limiter:
                    limiter.note(healthy=ending.healthy)
                return await _record(services, ticket, claimed, ending)
        except NotYet as delay:
            return delay
        finally:
            if limiter:
                limiter.leave()

    # Returned and not raised, because nobody may be waiting any more.
    outcome = await services.to_the_end(work())
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


async def _claim(services: Services, ticket: Ticket, refusal: Failure | None) -> Granted | Outcome:
    loop = asyncio.get_running_loop()
    deadline = loop.time() + PATIENCE_SECONDS
    seen, looks, unsure = None, 0, False
    while True:
        try:
            dead = seen if looks >= _LOOKS_UNTIL_DEAD else None
            answer = await services.store.write(ledger.claim, ticket, refusal, dead)
        except StoreAway as error:
            # The claim may have been committed. Giving up on it would leave a doubt where nothing ran.
            unsure |= error.maybe_committed
            if loop.time() > deadline and not unsure:
                raise NotYet from None
            seen, looks = None, 0
            await asyncio.sleep(2 * _LOOK_SECONDS)
            continue
        if not isinstance(answer, Running):
            return answer
        still = answer == seen and not services.leases.holds(answer.holder)
        if loop.time() > deadline and seen and not still:
            raise NotYet
        seen, looks = answer, looks + 1 if still else 0
        await asyncio.sleep(_LOOK_SECONDS)


async def _run(
    services: Services,
    run: RunRef,
    command: Invoke | Compensate,
    tool: Tool[..., Any],
    ticket: Ticket,
    granted: Granted,
) -> Ending:
    write = granted.write
    values = (write.args, write.prepared, write.result if isinstance(command, Compensate) else None)
    args, prepared, result = [await open_value(services, value, math.inf) for value in values]
    try:
        ctx = context_for(tool, command, run, granted.number, args or {}, prepared)
        job = tool.undo_job(ctx, result) if isinstance(command, Compensate) else tool.call_job(ctx)
    except Exception as error:
        return Ending(error=Failure.of("INVALID_ARGUMENTS", f"{type(error).__name__}: {error}"), final=True)
    assert job
    dump: Callable[[Any], Any] = tool.returns.dump if isinstance(command, Invoke) else lambda _: None
    attempt = Attempt(job, command.patience.timeout, services.store, dump)
    ending = await attempt.ending()
    if not attempt.running.done():
        await _outlast(services, ticket, granted, attempt)
    return ending


async def _outlast(services: Services, ticket: Ticket, granted: Granted, attempt: Attempt) -> None:
    """Keep the claim until a timed-out attempt has really ended, so that nothing overtakes it."""
    await asyncio.wait([attempt.running], timeout=1)
    if not attempt.running.done():
        wanted = ticket.wanted
        note = Failure.of(
            "STILL_RUNNING", "The attempt is past its timeout and cannot be stopped. The run waits."
        )
        about = (wanted.run, f"{ticket.holder}-late", wanted.call, wanted.phase, granted.number, note)
        await patiently(lambda: services.store.write(calls.note_failed_attempt, *about), math.inf)
        await asyncio.wait([attempt.running])


async def _record(
    services: Services, ticket: Ticket, granted: Granted, ending: Ending
) -> Outcome | TryAgain | NotYet:
    def record() -> Any:
        if ending.error is None:
            return services.store.write(ledger.succeed, ticket, ending.value, ending.parcel)
        return services.store.write(ledger.fail, ticket, ending.error, doubt=ending.doubt, final=ending.final)

    outcome: Outcome | None = await patiently(record, math.inf)
    if outcome:
        return outcome
    return (
        TryAgain(Outcome(status="again", error=ending.error, attempts=granted.number))
        if ending.error
        else NotYet()
    )
