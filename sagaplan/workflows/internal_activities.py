"""Calling sagaplan's own activities, which are safe to repeat and wait out any outage."""

from datetime import timedelta
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from sagaplan.messages import HEARTBEAT_TIMEOUT_SECONDS, REDIRECT

T = TypeVar("T")

HEARTBEAT_TIMEOUT = timedelta(seconds=HEARTBEAT_TIMEOUT_SECONDS)
_RETRY_FOREVER = RetryPolicy(
    initial_interval=timedelta(seconds=0.5),
    maximum_interval=timedelta(seconds=5),
    non_retryable_error_types=[REDIRECT],
)


async def internal_activity(name: str, argument: Any, result: type[T], *, summary: str | None = None) -> T:
    queue = None
    while True:
        try:
            answer: T = await workflow.execute_activity(
                name,
                argument,
                result_type=result,
                task_queue=queue,
                start_to_close_timeout=timedelta(hours=2),
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=_RETRY_FOREVER,
                summary=summary,
            )
        except ActivityError as error:
            if (queue := redirected_to(error.cause)) is None:
                raise
        else:
            return answer


def redirected_to(cause: BaseException | None) -> str | None:
    """The queue to which a worker sent the activity, if that is why it failed."""
    # A tool's own error may have the same code, but then its only detail is an outcome.
    if isinstance(cause, ApplicationError) and cause.type == REDIRECT and cause.details:
        return queue if isinstance(queue := cause.details[-1], str) else None
    return None
