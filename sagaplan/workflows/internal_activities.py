"""Calling sagaplan's own activities, which are safe to repeat and wait out any outage."""

from datetime import timedelta
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy

from sagaplan.messages import HEARTBEAT_TIMEOUT_SECONDS, records_queue

T = TypeVar("T")

HEARTBEAT_TIMEOUT = timedelta(seconds=HEARTBEAT_TIMEOUT_SECONDS)
_RETRY_FOREVER = RetryPolicy(initial_interval=timedelta(seconds=0.5), maximum_interval=timedelta(seconds=5))


async def internal_activity(
    name: str, argument: Any, result: type[T], *, summary: str | None = None, queue: str | None = None
) -> T:
    answer: T = await workflow.execute_activity(
        name,
        argument,
        result_type=result,
        task_queue=queue or records_queue(workflow.info().task_queue),
        start_to_close_timeout=timedelta(hours=2),
        heartbeat_timeout=HEARTBEAT_TIMEOUT,
        retry_policy=_RETRY_FOREVER,
        summary=summary,
    )
    return answer
