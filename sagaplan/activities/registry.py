"""The activities that a worker registers. Outcomes are translated for Temporal here."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from sagaplan import messages
from sagaplan.activities import (
    acceptance,
    callbacks,
    human_input,
    listeners,
    locks,
    planner_calls,
    reads,
    tasks,
    writes,
)
from sagaplan.activities.evaluation import Evaluator
from sagaplan.activities.inline import InlineReads
from sagaplan.activities.model_waits import WaitForModel
from sagaplan.activities.reads import RetryAttempt
from sagaplan.activities.services import NotStarted, Services, log
from sagaplan.activities.tool_compat import ToolChanged, change_behind
from sagaplan.engine.commands import Collect, Invoke, Outcome, SyncLocks, ToolUse
from sagaplan.engine.values import Failure, Value
from sagaplan.errors import SagaplanError
from sagaplan.messages import (
    Chunk,
    EvaluationBatch,
    EvaluationResults,
    Job,
    Record,
    Recorded,
    RunRef,
    Withdrawal,
)
from sagaplan.secrets import scrubbing
from sagaplan.store import blobs, ledger
from sagaplan.store.core import StoreUnavailable
from sagaplan.tools.toolbox import listeners_of

_HANDLERS: dict[str, Callable[[Services, RunRef, Any], Awaitable[Outcome]]] = {
    "accept": acceptance.accept,
    "consult": planner_calls.call_planner,
    "think": tasks.run_model_turn,
    "prepare": reads.prepare,
    "compensate": writes.compensate,
    "pose": human_input.prepare_request,
    "vet": human_input.validate_answer,
    "settle": human_input.record_resolution,
    "collect": callbacks.collect,
    "locks": lambda services, run, command: locks.sync(services.store, run.id, command),
}


class Activities:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._evaluator = Evaluator(services)
        self._inline_reads = InlineReads()

    def all(self) -> list[Callable[..., Any]]:
        return [
            self.command,
            self.record,
            self.notify,
            self.evaluate,
            self.withdraw,
            self.save,
            self.load,
            self.cancel,
        ]

    @activity.defn(dynamic=True)
    async def command(self, arguments: Sequence[RawValue]) -> Outcome:
        """Dynamic, so that the activity's type can be the tool's name."""
        job = activity.payload_converter().from_payload(arguments[0].payload, Job)
        with self._services.serving(job.run), scrubbing.one_call():
            self._services.event_writer.record_soon(job.run.id, job.events)
            try:
                outcome = await (self._handle_inline(job) if activity.info().is_local else self._handle(job))
            except NotStarted:
                spent = (
                    job.command.spent + activity.info().attempt - 1 if isinstance(job.command, Invoke) else 0
                )
                return job.command.answer(status="again", attempts=0 if job.command.in_ledger else spent)
            except RetryAttempt as retry:
                if retry.outcome.retry_after and activity.info().is_local:
                    # A local activity would wait in this worker's memory, and hold up its workflow.
                    attempts, pause = retry.outcome.attempts, retry.outcome.retry_after
                    return Outcome(status="again", attempts=attempts, retry_after=pause)
                raise _for_temporal(job, retry.outcome, final=False) from None
        if outcome.status in ("failed", "unknown"):
            if outcome.failure.code == ToolChanged.code:
                outcome = outcome.model_copy(
                    update={"change": change_behind(self._services.tools, job.command)}
                )
            raise _for_temporal(job, outcome, final=True)
        return (
            outcome.model_copy(update={"recorded": self._services.event_writer.recorded(job.run.id)})
            if job.events
            else outcome
        )

    async def _handle_inline(self, job: Job) -> Outcome:
        if not isinstance(job.command, Invoke):
            return await self._handle(job)
        if refusal := await self._inline_reads.refusal(job.command, job.rebuilt_at):
            return refusal
        with self._inline_reads.timing(job.command):
            return await self._handle(job)

    async def _handle(self, job: Job) -> Outcome:
        command = job.command
        handler = _HANDLERS.get(command.kind) or (writes.write if job.command.in_ledger else reads.read)
        try:
            return await handler(self._services, job.run, command)  # type: ignore[arg-type]
        except (NotStarted, RetryAttempt, StoreUnavailable, WaitForModel):
            raise
        except Exception as error:
            if job.command.in_ledger:
                # Only the ledger may say that a write had no effect. Temporal will ask it again.
                raise
            if isinstance(command, Collect | SyncLocks):
                # They cannot fail, only be late.
                raise
            if isinstance(error, SagaplanError):
                return command.answer(status="failed", error=Failure.from_error(error))
            log.exception("A fault in sagaplan failed a step of run %s.", job.run.id)
            message = f"A fault in sagaplan itself: {type(error).__name__}: {error}. See the worker's log."
            return command.answer(status="failed", error=Failure.of("INTERNAL", scrubbing.scrubbed(message)))

    @activity.defn(name=messages.RECORD)
    async def record(self, record: Record) -> Recorded:
        with self._services.serving(record.run):
            await self._services.event_writer.record(record.run.id, record.events)
        types = {event.type for _, event in record.events}
        return Recorded(heard=any(listeners_of(self._services.tools, kind) for kind in types))

    @activity.defn(name=messages.NOTIFY)
    async def notify(self, run: RunRef) -> None:
        with self._services.serving(run):
            await listeners.notify(self._services, run)

    @activity.defn(name=messages.EVALUATE)
    async def evaluate(self, batch: EvaluationBatch) -> EvaluationResults:
        with self._services.serving(batch.run):
            return await self._evaluator.evaluate(batch)

    @activity.defn(name=messages.WITHDRAW)
    async def withdraw(self, withdrawal: Withdrawal) -> bool:
        entry = ledger.Entry(key=withdrawal.key, phase="write", run=withdrawal.run.id, call=withdrawal.call)
        with self._services.serving(withdrawal.run):
            return await self._services.store.write(
                ledger.withdraw, entry, activity.info().workflow_run_id or "", withdrawal.order
            )

    @activity.defn(name=messages.SAVE)
    async def save(self, chunk: Chunk) -> str:
        with self._services.serving(chunk.run):
            return str((await self._services.store.write(blobs.keep, chunk.run.id, chunk.content, 0)).handle)

    @activity.defn(name=messages.LOAD)
    async def load(self, chunk: Chunk) -> str:
        with self._services.serving(chunk.run):
            return str(await self._services.store.read(blobs.opened, Value(handle=chunk.content)))

    @activity.defn(name=messages.CANCEL)
    async def cancel(self, run: RunRef) -> None:
        with self._services.serving(run):
            await (
                activity.client().get_workflow_handle(run.id, run_id=activity.info().workflow_run_id).cancel()
            )


def _for_temporal(job: Job, outcome: Outcome, *, final: bool) -> ApplicationError:
    """A failed attempt fails its activity, so that the Temporal UI shows it. The outcome rides along."""
    error = outcome.failure
    if isinstance(job.command, ToolUse):
        log.info(
            "%s of run %s: attempt %d failed. %s",
            job.command.call,
            job.run.id,
            outcome.attempts,
            error.message,
        )
    return ApplicationError(
        error.message,
        outcome,
        type=error.code,
        non_retryable=final,
        next_retry_delay=_next_retry_delay(job, outcome),
        category=ApplicationErrorCategory.BENIGN,
    )


def _next_retry_delay(job: Job, outcome: Outcome) -> timedelta | None:
    """The pause that the tool asked for, unless its retry policy has a longer one."""
    if not (outcome.retry_after and isinstance(job.command, ToolUse)):
        return None
    policy = job.command.attempt_policy
    # The exponent is bounded so that the power cannot overflow.
    backed_off = policy.delay * policy.backoff ** min(activity.info().attempt - 1, 100)
    return timedelta(seconds=max(outcome.retry_after, policy.delay, min(backed_off, policy.max_delay)))
