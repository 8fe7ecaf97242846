"""Reads, and the `prepare` of any tool. Both are safe to repeat, so Temporal counts their attempts."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

from temporalio import activity

from sagaplan.activities import approvers, model_waits
from sagaplan.activities.arguments import CallArguments, Stored, context_for, for_invoke, for_prepare
from sagaplan.activities.attempts import Attempt, AttemptResult
from sagaplan.activities.inline import LONGEST_SECONDS
from sagaplan.activities.large_values import before_call, in_thread_if_large
from sagaplan.activities.rates import taking_turn
from sagaplan.activities.secrets import vault_for
from sagaplan.activities.services import WAIT_SECONDS, NotStarted, Services, retry_store
from sagaplan.activities.tool_compat import live_tool
from sagaplan.engine.commands import Invoke, Outcome, Prepare, Prepared, ToolUse
from sagaplan.engine.ids import CallPath
from sagaplan.engine.values import Failure, Value
from sagaplan.messages import RunRef
from sagaplan.plan import limits
from sagaplan.plan.jsondata import clean, decode
from sagaplan.store import arguments, blobs, calls, ledger
from sagaplan.store.core import StoreUnavailable
from sagaplan.tools.functions import Job
from sagaplan.tools.tool import Tool


class RetryAttempt(Exception):
    """The attempt failed, and the retry policy allows another."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


def inline_limit_for_request(call: str) -> int:
    """How large a value may be and still sit in the workflow while it waits. Items may be thousands."""
    return 2048 if CallPath.parse(call).item is None else 512


async def open_value(services: Services, value: Value | None, timeout: float = WAIT_SECONDS) -> Any:
    if value is None or value.handle is None:
        return value and value.data
    text = await retry_store(partial(services.store.read, blobs.fetch, value.handle), timeout)
    return await in_thread_if_large(text, lambda: decode(text))


async def store_blobs(services: Services, run: RunRef, pending_blobs: blobs.PendingBlobs) -> None:
    if pending_blobs:
        await retry_store(lambda: services.store.write(blobs.put, run.id, pending_blobs))


async def read(services: Services, run: RunRef, command: Invoke) -> Outcome:
    number = command.spent + activity.info().attempt
    tool = live_tool(services.tools, command)
    args, given, prepared = [
        await open_value(services, one) for one in (command.args, command.given, command.prepared)
    ]
    vault = await vault_for(services, run, [args, given, prepared], tool.returns)

    def call_job() -> Job:
        call = for_invoke(tool, command, args, given, vault=vault)
        ctx = context_for(tool, command, run, number, call.final, prepared, vault)
        return tool.call_job(ctx, call.keywords)

    job = await before_call(tool, [args, given, prepared], call_job)
    limiter = services.limiters.of(tool)
    if not await limiter.enter(WAIT_SECONDS):
        raise NotStarted
    try:
        async with taking_turn(services, run, command.call, tool) as turn:
            if not turn.held:
                return turn.wait_outcome(number - 1)
            if refusal := limiter.refusal():
                return Outcome(status="failed", error=refusal, attempts=number - 1)
            turn.begin()
            ending = await _attempt(services, command, job, partial(tool.returns.dump, vault=vault))
    finally:
        # Also if its thread runs on: a read may overlap itself, and one that hangs must not keep the slot.
        limiter.leave()
    limiter.note(healthy=ending.healthy)
    if ending.error and (waiting := await model_waits.of_search(services, run, command, number, ending)):
        return waiting
    if ending.error:
        return await _failed(services, run, command, "read", number, ending)
    await store_blobs(services, run, ending.pending_blobs)
    return Outcome(value=ending.value, attempts=number)


async def prepare(services: Services, run: RunRef, command: Prepare) -> Outcome:
    if command.policy.writes and not command.edits:
        done = await retry_store(lambda: services.store.read(ledger.finished, command.key))
        if done and done.args:
            return Prepared(
                value=done.args, prepared=done.prepared, digest=str(done.args_digest), settled=True
            )
    tool = live_tool(services.tools, command)
    shown = {}
    if command.edits:
        shown = await retry_store(lambda: services.store.read(arguments.shown, run.id, command.call))
    args = await open_value(services, command.args)
    # The call's own result counts too, so that nobody is asked to approve what would fail for want of a key.
    vault = await vault_for(
        services, run, [args, command.edits, shown], tool.prepared, tool.returns, stores=tool.secrets
    )
    number, inline = activity.info().attempt, inline_limit_for_request(command.call)

    def made_final() -> tuple[CallArguments, Stored, Job | None]:
        call = for_prepare(tool, command, args, shown, vault)
        job = tool.prepare_job(context_for(tool, command, run, number, call.final))
        return call, call.as_stored(tool, vault, args, command.edits, inline=inline), job

    call, stored, job = await before_call(tool, [args, command.edits], made_final)
    if command.policy.writes and (refusal := await _repeated(services, run, command, stored)):
        return Prepared(status="failed", error=refusal)
    ending = AttemptResult()
    if job:
        ending = await _attempt(services, command, job, partial(tool.prepared.dump, vault=vault), inline)
    if ending.error:
        # A person waits to hear about their edit, and can send it again.
        ending = replace(ending, final=ending.final or bool(command.edits))
        return await _failed(services, run, command, "prepare", number, ending)
    # `given` is kept even if it equals the final arguments: its absence marks those that 0.1 prepared.
    await store_blobs(services, run, ending.pending_blobs | stored.final_blobs | stored.given_blobs)
    return Prepared(
        value=stored.final,
        given=stored.given,
        defaults=list(call.defaults),
        prepared=ending.value,
        digest=stored.final_digest,
        gated=await _is_gated(services, tool, command, call.final),
        named=await approvers.of_call(services, tool, command, call.final),
    )


async def _attempt(
    services: Services,
    command: ToolUse,
    job: Job,
    dump: Callable[[Any], Any],
    inline: int = limits.INLINE_BYTES,
    *,
    longest: float = math.inf,
) -> AttemptResult:
    """Raises NotStarted, which spends no attempt, for a failure that may not be the function's fault."""
    timeout = min(command.attempt_policy.timeout, longest)
    attempt = Attempt(job, timeout, services.store, dump, inline, tool=command.tool)
    # However long it is held up, it must answer before Temporal's own timeout.
    ending = await attempt.ending(LONGEST_SECONDS if activity.info().is_local else timeout + WAIT_SECONDS)
    if ending.excused:
        raise NotStarted
    return ending


async def _repeated(services: Services, run: RunRef, command: Prepare, stored: Stored) -> Failure | None:
    """Nobody is asked about a write that the ledger would refuse, and no failed `prepare` gets round that."""
    entry = ledger.Entry(key=command.key, phase="write", run=run.id, call=command.call, tool=command.tool)
    entry.args_digest, entry.given_digest = stored.final_digest, stored.given_digest
    entry.revision = command.revision
    # A run that release 0.1.0 began does not say its revision here, so the ledger judges it at the claim.
    return (
        await retry_store(lambda: services.store.read(ledger.repeated, entry)) if command.revision else None
    )


async def _is_gated(services: Services, tool: Tool[..., Any], command: Prepare, args: dict[str, Any]) -> bool:
    if (job := await in_thread_if_large(args, lambda: tool.gate_job(clean(args)))) is None:
        return command.policy.gate is not None
    ending = await _attempt(services, command, job, bool, longest=WAIT_SECONDS)
    return ending.value is None or bool(ending.value.data)


async def _failed(
    services: Services, run: RunRef, command: ToolUse, phase: str, number: int, ending: AttemptResult
) -> Outcome:
    error: Failure | None = ending.error
    assert error
    with suppress(StoreUnavailable):
        await services.store.write(
            calls.note_failed_attempt, run.id, uuid4().hex, command.call, phase, number, error
        )
    outcome = command.answer(status="failed", error=error, attempts=number)
    if ending.final or number >= command.attempt_policy.attempts:
        return outcome
    raise RetryAttempt(outcome.model_copy(update={"retry_after": ending.retry_after}))
