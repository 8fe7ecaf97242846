"""Freeing the calls that wait on a queue which the toolbox has stopped using. A worker does it as it starts.

A run finds a moved tool by itself, but only when its wait for a worker times out. That may be an hour away,
and an activity that release 0.1.0 scheduled has no such timeout.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from sqlalchemy import Connection, select
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from sagaplan.client.session import RPC_TIMEOUT
from sagaplan.engine.commands import Outcome
from sagaplan.engine.machine import ENDINGS
from sagaplan.engine.values import Failure
from sagaplan.messages import QUEUE_GONE
from sagaplan.store.core import Store, StoreUnavailable
from sagaplan.store.tables import runs

log = logging.getLogger("sagaplan.worker")

_PAUSE_SECONDS = 3.0


@asynccontextmanager
async def freeing_stranded_calls(
    client: Client, store: Store, toolbox: str, queues: Collection[str]
) -> AsyncIterator[None]:
    """Do it in the background. `queues` are all the task queues that the toolbox's workers poll."""
    task = asyncio.create_task(_free_all(client, store, toolbox, queues))
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled() and (error := task.exception()):
            log.error("The search for calls on unused queues failed.", exc_info=error)


async def _free_all(client: Client, store: Store, toolbox: str, queues: Collection[str]) -> None:
    left: list[str] | None = None
    while left != []:
        try:
            left = left or await store.read(_open_runs, toolbox)
            left = [run for run in left if not await _free(client, run, queues)]
        except StoreUnavailable as error:
            log.warning("%s", error)
        await asyncio.sleep(_PAUSE_SECONDS)


def _open_runs(connection: Connection, toolbox: str) -> list[str]:
    query = select(runs.c.id).where(runs.c.queue == toolbox, runs.c.status.not_in(ENDINGS))
    return list(connection.scalars(query.order_by(runs.c.created_at.desc())))


async def _free(client: Client, run: str, queues: Collection[str]) -> bool:
    """Answer `again` for each stranded activity that is due. Returns False if the run needs another look."""
    try:
        described = await client.get_workflow_handle(run).describe(rpc_timeout=RPC_TIMEOUT)
    except RPCError as error:
        return error.status == RPCStatusCode.NOT_FOUND
    stranded = [
        pending
        for pending in described.raw_description.pending_activities
        if (pending.activity_options.task_queue.name or described.task_queue) not in queues
    ]
    reason = Failure.of(QUEUE_GONE, "The toolbox has stopped using this queue.")
    for pending in filter(_is_due, stranded):
        outcome = Outcome(status="again", error=reason, attempts=pending.attempt - 1)
        handle = client.get_async_activity_handle(
            workflow_id=run, run_id=described.run_id, activity_id=pending.activity_id
        )
        try:
            await handle.complete(outcome, rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            # It is not found if another worker was quicker.
            if error.status != RPCStatusCode.NOT_FOUND:
                log.warning("Run %s waits on a queue that no tool uses, and was not moved: %s", run, error)
                return False
    return described.close_time is not None or all(map(_is_due, stranded))


def _is_due(pending: PendingActivityInfo) -> bool:
    """An attempt that is running, or the delay before the next one, is left to end first."""
    scheduled = pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
    return scheduled and not pending.HasField("next_attempt_schedule_time")
