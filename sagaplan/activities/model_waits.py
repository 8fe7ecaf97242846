"""Waiting for a model server's fault to pass.

The activity fails, and tells Temporal when to try it again. So the wait holds no worker, outlives any, ends
with a cancel, and adds nothing to the history. `status` shows the failure's message as a note.
"""

import random
import time
from datetime import timedelta
from typing import NoReturn

from sqlalchemy import Connection
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from sagaplan.activities.services import Services
from sagaplan.llm.exchange import ModelError
from sagaplan.messages import MODEL_WAIT, MODEL_WAIT_NOTE, RunRef
from sagaplan.plan.durations import format_duration
from sagaplan.store import ledger, runs

_LONGEST_BACKOFF = 60.0
_LONGEST_PAUSE = 3_600.0
"""A server that asks for more is asked again all the same, in case its limit has been raised."""


class WaitForModel(ApplicationError):
    """Makes Temporal run the activity again after a pause."""


def wait(error: ModelError, outlook: str) -> NoReturn:
    """End this attempt. The next begins when the server asks for it, or else after a growing pause."""
    waited = seconds_waited()
    # Temporal hands the last heartbeat's details to the next attempt.
    activity.heartbeat(time.time() - waited)
    pause = min(max(error.retry_after or min(waited / 2, _LONGEST_BACKOFF), 1.0), _LONGEST_PAUSE)
    raise WaitForModel(
        f"{MODEL_WAIT_NOTE} {error.message} {outlook}",
        type=MODEL_WAIT,
        # The spread keeps runs that were refused together from coming back together.
        next_retry_delay=timedelta(seconds=pause * random.uniform(1.0, 1.1)),
        category=ApplicationErrorCategory.BENIGN,
    ) from None


def may_pass(services: Services, error: ModelError) -> bool:
    return error.retryable and services.planner.settings.model_wait > 0


def wait_within_limit(services: Services, error: ModelError) -> None:
    """Raise WaitForModel, unless the wait that the settings allow is used up."""
    limit = services.planner.settings.model_wait
    if seconds_waited() + (error.retry_after or 0) < limit:
        wait(error, f"The wait lasts up to {format_duration(limit)} (SAGAPLAN_MODEL_WAIT).")


def given_up(services: Services, error: ModelError) -> ModelError:
    """The error that a run reports once its wait is used up."""
    limit = format_duration(services.planner.settings.model_wait)
    asked = f" It asks for a wait of {format_duration(error.retry_after)}." if error.retry_after else ""
    message = f"{error.message}{asked} A run waits {limit} at most (SAGAPLAN_MODEL_WAIT). Try again later."
    return ModelError(error.fault, message, error.details["reply"])


def seconds_waited() -> float:
    """The time since the first fault that this activity met."""
    details = activity.info().heartbeat_details
    return max(time.time() - details[0], 0.0) if details else 0.0


async def has_writes(services: Services, run: RunRef) -> bool:
    def look(connection: Connection) -> bool:
        return bool(ledger.standing(connection, runs.get(connection, run.id).chain))

    return await services.store.read(look)
