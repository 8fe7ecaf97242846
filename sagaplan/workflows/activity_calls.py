"""Carrying out one command as an activity, and reading how it ended."""

import asyncio
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError, TimeoutError, TimeoutType

from sagaplan import messages
from sagaplan.engine.commands import CallPlanner, Command, Invoke, Outcome, Prepare, RunModelTurn, ToolUse
from sagaplan.engine.values import Failure
from sagaplan.messages import LEDGER_HEARTBEAT_TIMEOUT_SECONDS, SLACK_SECONDS, Job, not_started
from sagaplan.workflows import ui_text
from sagaplan.workflows.internal_activities import HEARTBEAT_TIMEOUT, internal_activity
from sagaplan.workflows.router import Router

_BYTES_VALIDATED_A_SECOND = 100_000
"""On a worker that is very busy."""
_NOT_INLINE = (messages.TASK_LOST, messages.SLOW_INLINE, messages.RATE_WAIT)


async def execute(job: Job, router: Router, *, inline: bool = False) -> Outcome:
    command = job.command
    try:
        if isinstance(command, ToolUse):
            return await _execute_tool(job, command, router, inline)
        name, summary = ui_text.of_command(command)
        if inline:
            return await _try_inline(name, job, summary)
        calls_model = isinstance(command, CallPlanner | RunModelTurn)
        queue = messages.planner_queue(workflow.info().task_queue) if calls_model else None
        return await internal_activity(name, job, command.answer, summary=summary, queue=queue)
    except ActivityError as error:
        outcome = _outcome_of(command, error.cause)
        if outcome.status == "again" and isinstance(error.cause, ApplicationError):
            # Temporal pauses only between one activity's attempts, and this fault may come again at once.
            await workflow.sleep(2, summary="Pause before asking again")
        return outcome
    except (ApplicationError, TimeoutError, CancelledError) as error:
        # A local activity's failure comes unwrapped.
        return _outcome_of(command, error)


async def _try_inline(name: str, job: Job, summary: str) -> Outcome:
    outcome: Outcome = await workflow.execute_local_activity(
        name,
        job,
        result_type=job.command.answer,
        summary=summary,
        start_to_close_timeout=timedelta(seconds=5),
        retry_policy=RetryPolicy(maximum_attempts=1),
    )
    return outcome


async def _execute_tool(job: Job, command: ToolUse, router: Router, inline: bool) -> Outcome:
    """A call that has to go to another queue answers `again`, so the run can stop or continue as new."""
    route = router.route(command)
    if inline and (rebuilt_at := router.rebuilt_at()):
        job = job.model_copy(update={"rebuilt_at": rebuilt_at})
    try:
        outcome = await _start_tool(job, command, route.queue, router.start_timeout(route), inline)
    except (ActivityError, ApplicationError) as error:
        cause = error.cause if isinstance(error, ActivityError) else error
        if queue := _redirected_to(cause):
            await router.on_redirect(command, route, queue)
            return _outcome_of(job.command, cause)
        if isinstance(cause, TimeoutError) and cause.type == TimeoutType.SCHEDULE_TO_START:
            router.on_not_taken(command, route)
            return not_started(command, _attempts_made(command, cause.cause))
        router.on_served(command)
        raise
    if outcome.status == "again" and outcome.failure.code == messages.QUEUE_GONE:
        router.on_queue_gone(command)
        return not_started(command, outcome.attempts)
    if outcome.status == "again" and outcome.failure.code in _NOT_INLINE:
        router.on_not_inline(command, any_tool=outcome.failure.code == messages.TASK_LOST)
    router.on_served(command)
    return outcome


def _redirected_to(cause: BaseException | None) -> str | None:
    """The queue to which a worker sent the activity, if that is why it failed."""
    # A tool's own error may have the same code, but then its only detail is an outcome.
    if isinstance(cause, ApplicationError) and cause.type == messages.REDIRECT and cause.details:
        return queue if isinstance(queue := cause.details[-1], str) else None
    return None


def _attempts_made(command: ToolUse, last_failure: BaseException | None) -> int:
    """How many attempts an activity made before no worker took the next. Temporal keeps only the last one."""
    if isinstance(last_failure, ApplicationError) and last_failure.details:
        return Outcome.model_validate(last_failure.details[0]).attempts - command.attempts_spent
    return 0 if last_failure is None or _is_transient(last_failure) else 1


async def _start_tool(
    job: Job, command: ToolUse, queue: str, start_timeout: timedelta | None, inline: bool
) -> Outcome:
    attempt_policy = command.attempt_policy
    name, summary = ui_text.of_command(job.command)
    # The tool's own time begins only once its arguments are validated.
    size = command.args.size if isinstance(command, Invoke | Prepare) else 0
    slack = SLACK_SECONDS + size // _BYTES_VALIDATED_A_SECOND
    options: dict[str, Any] = {
        "result_type": command.answer,
        "summary": summary,
        "start_to_close_timeout": timedelta(seconds=attempt_policy.timeout + slack),
        "retry_policy": RetryPolicy(
            initial_interval=timedelta(seconds=attempt_policy.delay),
            backoff_coefficient=attempt_policy.backoff,
            maximum_interval=timedelta(seconds=max(attempt_policy.delay, attempt_policy.max_delay)),
            maximum_attempts=max(attempt_policy.attempts - command.attempts_spent, 1),
        ),
    }
    if not inline:
        heartbeat_timeout = (
            timedelta(seconds=LEDGER_HEARTBEAT_TIMEOUT_SECONDS) if command.in_ledger else HEARTBEAT_TIMEOUT
        )
        options |= {
            "task_queue": queue,
            "schedule_to_start_timeout": start_timeout,
            "heartbeat_timeout": heartbeat_timeout,
        }
    start: Any = workflow.execute_local_activity if inline else workflow.execute_activity
    outcome: Outcome = await start(name, job, **options)
    return outcome


def _is_transient(cause: BaseException | None) -> bool:
    return isinstance(cause, ApplicationError) and cause.type in (
        messages.STORE_MISMATCH,
        "STORE_UNREACHABLE",
    )


def _outcome_of(command: Command, cause: BaseException | None) -> Outcome:
    if isinstance(cause, CancelledError):
        raise asyncio.CancelledError
    if isinstance(cause, ApplicationError) and cause.details:
        return command.answer.model_validate(cause.details[0])
    if _is_transient(cause) or command.in_ledger or not isinstance(command, ToolUse):
        # What became of a write is never guessed from a timeout. The next activity asks the ledger.
        return command.answer(status="again", attempts=command.attempts_spent)
    error = Failure.of("WORKER_LOST", "The worker stopped during the last attempt.")
    if isinstance(cause, TimeoutError) and cause.type == TimeoutType.START_TO_CLOSE:
        error = Failure.of("TOOL_TIMEOUT", "The worker did not report the last attempt in time.")
    return command.answer(status="failed", error=error, attempts=command.attempt_policy.attempts)
