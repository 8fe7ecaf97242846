"""Writes and compensations: claimed in the ledger, run to their end, and recorded."""

import asyncio
import math
import time
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

from temporalio import activity

from sagaplan.activities.arguments import CallArguments, context_for, for_invoke, for_repeat
from sagaplan.activities.attempts import Attempt, AttemptResult
from sagaplan.activities.large_values import before_call, in_thread, in_thread_if_large, is_brief
from sagaplan.activities.limiters import Limiter
from sagaplan.activities.rates import Turn, taking_turn
from sagaplan.activities.reads import RetryAttempt, open_value, store_blobs
from sagaplan.activities.secrets import vault_for
from sagaplan.activities.services import WAIT_SECONDS, NotStarted, Services, retry_store
from sagaplan.activities.tool_compat import live_tool
from sagaplan.engine.commands import Compensate, Invoke, Outcome
from sagaplan.engine.values import Failure
from sagaplan.errors import SagaplanError
from sagaplan.messages import RunRef
from sagaplan.secrets.scrubbing import scrubbed
from sagaplan.secrets.vault import Vault
from sagaplan.store import arguments, calls, ledger
from sagaplan.store.core import StoreUnavailable
from sagaplan.store.ledger import ClaimRequest, Entry, Granted, Running
from sagaplan.store.liveness import DEAD_SECONDS
from sagaplan.tools.functions import Job
from sagaplan.tools.tool import Tool

_POLL_SECONDS = 0.25
# Polls are counted, so that time in which this worker was itself stalled does not count against another.
_POLLS_UNTIL_DEAD = DEAD_SECONDS / _POLL_SECONDS


async def write(services: Services, run: RunRef, command: Invoke) -> Outcome:
    wanted = Entry(key=command.key, phase="write", run=run.id, call=command.call, tool=command.tool)
    args, given = await open_value(services, command.args), await open_value(services, command.given)
    attempted = None
    if not command.final and (activity.info().attempt > 1 or command.spent or command.order):
        attempted = await retry_store(lambda: services.store.read(arguments.attempted, command.key))
    try:
        tool = live_tool(services.tools, command)
        vault = await vault_for(services, run, [args, given, attempted], tool.returns, stores=tool.secrets)
        call = await before_call(
            tool, [args, given], lambda: for_invoke(tool, command, args, given, attempted, vault)
        )
        stored = await in_thread_if_large(call.final, lambda: call.as_stored(tool, vault, args, given))
    except SagaplanError as error:
        # The ledger must still answer, because the write may have been made before the tool changed.
        return await _refuse(
            services,
            _claim_request(wanted, command, idempotent=command.policy.idempotent),
            Failure.from_error(error),
        )
    wanted.args, wanted.args_digest, wanted.prepared = stored.final, stored.final_digest, command.prepared
    wanted.variant, wanted.revision = command.variant, command.revision
    wanted.given_digest = stored.given_digest
    await store_blobs(services, run, stored.final_blobs)
    limiter = services.limiters.of(tool)
    if not await limiter.enter(WAIT_SECONDS):
        raise NotStarted
    request = _claim_request(
        wanted, command, idempotent=command.policy.idempotent and tool.spec.policy.idempotent
    )
    return await _attempt(services, run, command, tool, request, limiter, call)


async def compensate(services: Services, run: RunRef, command: Compensate) -> Outcome:
    wanted = Entry(
        key=command.key, phase="undo", run=run.id, call=command.call, tool=command.tool, scope=command.scope
    )
    try:
        tool = live_tool(services.tools, command)
    except SagaplanError as error:
        return await _refuse(services, _claim_request(wanted, command), Failure.from_error(error))
    return await _attempt(services, run, command, tool, _claim_request(wanted, command))


def _claim_request(wanted: Entry, command: Invoke | Compensate, *, idempotent: bool = True) -> ClaimRequest:
    return ClaimRequest(
        wanted,
        holder=uuid4().hex,
        execution=activity.info().workflow_run_id or "",
        attempts=command.attempt_policy.attempts,
        repeatable=idempotent,
        order=command.order,
        withdrawn=isinstance(command, Invoke) and command.withdrawn,
        scopes=command.scopes if isinstance(command, Invoke) else (),
    )


async def _refuse(services: Services, request: ClaimRequest, refusal: Failure) -> Outcome:
    outcome = await _claim(services, request, refusal, Turn(services))
    assert isinstance(outcome, Outcome)
    return outcome


async def _attempt(
    services: Services,
    run: RunRef,
    command: Invoke | Compensate,
    tool: Tool[..., Any],
    request: ClaimRequest,
    limiter: Limiter | None = None,
    call: CallArguments | None = None,
) -> Outcome:
    async def work() -> Outcome | RetryAttempt | NotStarted:
        try:
            async with taking_turn(services, run, command.call, tool) as turn:
                with services.leases.holding(request.wanted.key, request.holder):
                    refusal = limiter.refusal() if limiter and turn.held else None
                    # Also with no turn, since the ledger may have the outcome, and then nothing need wait.
                    claimed = await _claim(services, request, refusal, turn)
                    if isinstance(claimed, Outcome):
                        return turn.wait_outcome(claimed.attempts) if claimed.status == "again" else claimed
                    ending = await _run(services, run, command, tool, request, claimed, call, turn)
                    if limiter:
                        limiter.note(healthy=ending.healthy)
                    return await _record(services, request, claimed, ending)
        except NotStarted as delay:
            return delay
        finally:
            if limiter:
                limiter.leave()

    # Returned and not raised, because nobody may be waiting any more.
    outcome = await services.run_to_completion(work())
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


async def _claim(
    services: Services, request: ClaimRequest, refusal: Failure | None, turn: Turn
) -> Granted | Outcome:
    loop = asyncio.get_running_loop()
    deadline = loop.time() + WAIT_SECONDS
    seen, polls, maybe_claimed = None, 0, False
    while True:
        try:
            dead = seen if polls >= _POLLS_UNTIL_DEAD else None
            answer = await services.store.write(
                ledger.claim, replace(request, may_begin=turn.held), refusal, dead
            )
        except StoreUnavailable as error:
            # The claim may have been committed, and giving up would leave its outcome unknown for nothing.
            maybe_claimed |= error.maybe_committed
            if loop.time() > deadline and not maybe_claimed:
                raise NotStarted from None
            seen, polls = None, 0
            await asyncio.sleep(2 * _POLL_SECONDS)
            continue
        if not isinstance(answer, Running):
            return answer
        still = answer == seen and not services.leases.holds(answer.holder)
        if loop.time() > deadline and seen and not still:
            raise NotStarted
        seen, polls = answer, polls + 1 if still else 0
        await asyncio.sleep(_POLL_SECONDS)


async def _run(
    services: Services,
    run: RunRef,
    command: Invoke | Compensate,
    tool: Tool[..., Any],
    request: ClaimRequest,
    granted: Granted,
    call: CallArguments | None,
    turn: Turn,
) -> AttemptResult:
    write = granted.write
    values = (write.args, write.prepared, write.result if isinstance(command, Compensate) else None)
    args, prepared, result = [await open_value(services, value, math.inf) for value in values]

    def job_with(vault: Vault) -> Job | None:
        opened = vault.open_recorded(args or {}, tool.secrets)
        ctx = context_for(tool, command, run, granted.number, opened, prepared, vault)
        if isinstance(command, Compensate):
            return tool.undo_job(ctx, result, vault)
        assert call
        return tool.call_job(ctx, for_repeat(tool, command, call, opened))

    try:
        gives = [tool.returns] if isinstance(command, Invoke) else []
        vault = await vault_for(services, run, [args, prepared, result], *gives, timeout=math.inf)
        if isinstance(command, Invoke) and is_brief(tool, args):
            job = job_with(vault)
        else:
            job = await in_thread([args, prepared, result], partial(job_with, vault))
    except SagaplanError as error:
        return AttemptResult(error=Failure.from_error(error), final=True)
    except Exception as error:
        message = scrubbed(f"{type(error).__name__}: {error}")
        return AttemptResult(error=Failure.of("INVALID_ARGUMENTS", message), final=True)
    assert job
    if not await _still_held(services, request, granted, turn):
        return AttemptResult(error=Failure.of("WORKER_LOST", "The worker stalled before the attempt began."))
    dump = partial(tool.returns.dump, vault=vault) if isinstance(command, Invoke) else None
    turn.begin()
    attempt = Attempt(job, command.attempt_policy.timeout, services.store, dump, tool=tool.name)
    ending = await attempt.ending()
    if not attempt.running.done():
        await _wait_for_thread(services, request, granted, attempt)
    return ending


async def _still_held(services: Services, request: ClaimRequest, granted: Granted, turn: Turn) -> bool:
    """A worker that has stalled since its claim asks again, lest it begin a write that was given up."""
    latest: Granted | None = granted
    while latest and (time.time() - latest.at > DEAD_SECONDS / 2 or not turn.held):
        await turn.regain()
        latest = await retry_store(lambda: services.store.write(ledger.renew, request, granted), math.inf)
    return latest is not None


async def _wait_for_thread(
    services: Services, request: ClaimRequest, granted: Granted, attempt: Attempt
) -> None:
    """Keep the claim until a timed-out attempt has really ended, so that nothing overtakes it."""
    await asyncio.wait([attempt.running], timeout=1)
    if not attempt.running.done():
        wanted = request.wanted
        note = Failure.of(
            "STILL_RUNNING", "The attempt is past its timeout and cannot be stopped. The run waits."
        )
        about = (wanted.run, f"{request.holder}-late", wanted.call, wanted.phase, granted.number, note)
        await retry_store(lambda: services.store.write(calls.note_failed_attempt, *about), math.inf)
        await asyncio.wait([attempt.running])


async def _record(
    services: Services, request: ClaimRequest, granted: Granted, ending: AttemptResult
) -> Outcome | RetryAttempt | NotStarted:
    def record() -> Any:
        if ending.error is None:
            return services.store.write(ledger.succeed, request, ending.value, ending.pending_blobs)
        return services.store.write(
            ledger.fail, request, ending.error, outcome_unknown=ending.outcome_unknown, final=ending.final
        )

    outcome: Outcome | None = await retry_store(record, math.inf)
    if outcome:
        return outcome
    again = Outcome(
        status="again", error=ending.error, attempts=granted.number, retry_after=ending.retry_after
    )
    return RetryAttempt(again) if ending.error else NotStarted()
