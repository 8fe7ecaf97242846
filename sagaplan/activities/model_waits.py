"""Waiting for a model server's fault to pass.

A planner's or a task's activity fails, and tells Temporal when to try it again. A search of the knowledge
base has only a tool's few attempts, so it asks for a timer in the workflow. Either wait holds no worker,
outlives any, ends with a cancel, and is shown by `status` as a note.
"""

import random
import time
from contextlib import suppress
from datetime import timedelta
from typing import NoReturn
from uuid import uuid4

from sqlalchemy import Connection
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from sagaplan.activities.attempts import AttemptResult
from sagaplan.activities.services import Services, model_wait_details
from sagaplan.engine.commands import Invoke, Outcome
from sagaplan.engine.values import Failure
from sagaplan.llm.exchange import ModelError
from sagaplan.llm.faults import error_from_status
from sagaplan.messages import MODEL_WAIT, MODEL_WAIT_NOTE, RunRef
from sagaplan.plan.durations import format_duration
from sagaplan.store import calls, ledger, runs
from sagaplan.store.core import StoreUnavailable

_LONGEST_BACKOFF = 60.0
_LONGEST_PAUSE = 3_600.0
"""A server that asks for more is asked again all the same, in case its limit has been raised."""


class WaitForModel(ApplicationError):
    """Makes Temporal run the activity again after a pause."""


def wait(error: ModelError, outlook: str) -> NoReturn:
    """End this attempt. The next begins when the server asks for it, or else after a growing pause."""
    waited = seconds_waited()
    # Temporal hands the last heartbeat's details to the next attempt.
    activity.heartbeat({MODEL_WAIT: time.time() - waited})
    raise WaitForModel(
        f"{MODEL_WAIT_NOTE} {error.message} {outlook}",
        type=MODEL_WAIT,
        next_retry_delay=timedelta(seconds=_next_pause(error, waited)),
        category=ApplicationErrorCategory.BENIGN,
    ) from None


def _next_pause(error: ModelError, waited: float) -> float:
    pause = min(max(error.retry_after or min(waited / 2, _LONGEST_BACKOFF), 1.0), _LONGEST_PAUSE)
    # The spread keeps runs that were refused together from coming back together.
    return pause * random.uniform(1.0, 1.1)


def may_pass(services: Services, error: ModelError) -> bool:
    return error.retryable and services.planner.settings.model_wait > 0


def wait_within_limit(services: Services, error: ModelError) -> None:
    """Raise WaitForModel, unless the wait that the settings allow is used up."""
    if outlook := _outlook(services, error, seconds_waited()):
        wait(error, outlook)


def _outlook(services: Services, error: ModelError, waited: float) -> str | None:
    """What a note says of the wait, or None if it is used up."""
    limit = services.planner.settings.model_wait
    if waited + (error.retry_after or 0) >= limit:
        return None
    return f"The wait lasts up to {format_duration(limit)} (SAGAPLAN_MODEL_WAIT)."


def given_up(services: Services, error: ModelError) -> ModelError:
    """The error that a run reports once its wait is used up."""
    limit = format_duration(services.planner.settings.model_wait)
    asked = f" It asks for a wait of {format_duration(error.retry_after)}." if error.retry_after else ""
    message = f"{error.message}{asked} A run waits {limit} at most (SAGAPLAN_MODEL_WAIT)."
    return ModelError(error.fault, message, error.details["reply"])


def seconds_waited() -> float:
    """The time since the first fault that this activity met."""
    details = model_wait_details()
    return max(time.time() - details[0][MODEL_WAIT], 0.0) if details else 0.0


async def has_writes(services: Services, run: RunRef) -> bool:
    def look(connection: Connection) -> bool:
        return bool(ledger.standing(connection, runs.get(connection, run.id).chain))

    return await services.store.read(look)


async def of_search(
    services: Services, run: RunRef, command: Invoke, number: int, ending: AttemptResult
) -> Outcome | None:
    """The outcome of a read that failed for a passing fault of the embeddings endpoint, and else None."""
    failure, error = ending.error, _embeddings_fault(ending)
    if not (failure and error and may_pass(services, error)):
        return None
    if not (outlook := _outlook(services, error, command.waited)):
        failure = failure.model_copy(update={"message": given_up(services, error).message})
        return Outcome(status="failed", error=failure, attempts=number, pause=await has_writes(services, run))
    note = Failure.of(MODEL_WAIT, f"{MODEL_WAIT_NOTE} {error.message} {outlook}")
    with suppress(StoreUnavailable):
        await services.store.write(
            calls.note_failed_attempt, run.id, uuid4().hex, command.call, "read", number, note
        )
    pause = _next_pause(error, command.waited)
    return Outcome(status="again", attempts=number - 1, retry_after=pause, waited=command.waited + pause)


def _embeddings_fault(ending: AttemptResult) -> ModelError | None:
    """Judge the endpoint's answer, which `search_knowledge` puts in its error, as any model server's."""
    failure = ending.error
    if not (failure and failure.code == "KNOWLEDGE_UNAVAILABLE" and "status" in failure.details):
        return None
    if (status := failure.details["status"]) is None:
        return ModelError("unreachable", failure.message)
    judged = error_from_status(status, failure.details.get("reply", ""), {}, "")
    return ModelError(judged.fault, failure.message, retry_after=ending.retry_after or judged.retry_after)
