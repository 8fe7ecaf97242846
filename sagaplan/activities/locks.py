"""Taking and freeing a run's locks, and freeing those of runs that Temporal has closed."""

import asyncio
from collections.abc import Iterable
from datetime import timedelta

from temporalio import activity
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DescribeWorkflowExecutionRequest
from temporalio.service import RPCError, RPCStatusCode

from sagaplan.engine.commands import LocksSynced, SyncLocks
from sagaplan.messages import CLOSED_STATUSES, WAKE
from sagaplan.store import liveness, locks
from sagaplan.store.core import Store

_RPC_TIMEOUT = timedelta(seconds=5)


async def sync(store: Store, run: str, command: SyncLocks) -> LocksSynced:
    info = activity.info()
    # Every attempt of an activity has the same scheduled time, and a later activity has a later one.
    word = (run, command.claims, info.scheduled_time.timestamp(), info.namespace)
    while synced := await store.write(locks.sync, *word):
        await wake(store, synced.unblocked)
        evicted = await asyncio.gather(*(_evict_if_closed(store, other) for other in synced.blockers))
        if all(unblocked is None for unblocked in evicted):
            return LocksSynced(waiting=synced.waiting)
        await wake(store, {other for unblocked in evicted for other in unblocked or ()} - {run})
    # If the workflow does still wait for this answer, it asks again at once.
    await asyncio.sleep(1)
    return LocksSynced(status="again")


async def wake(store: Store, runs: Iterable[str]) -> None:
    """Tell runs to look at their locks. One that this does not reach looks again by itself."""

    async def wake_one(run: str) -> None:
        try:
            await activity.client().get_workflow_handle(run).signal(WAKE, None, rpc_timeout=_RPC_TIMEOUT)
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                # It was terminated while it waited, so the turn passes on.
                await wake(store, await _evict_if_closed(store, run) or ())

    await asyncio.gather(*map(wake_one, runs))


async def _evict_if_closed(store: Store, run: str) -> set[str] | None:
    """Returns the runs that can go on, or None if the run keeps its claims."""
    client = activity.client()
    request = DescribeWorkflowExecutionRequest(
        namespace=client.namespace, execution=WorkflowExecution(workflow_id=run)
    )
    try:
        described = await client.workflow_service.describe_workflow_execution(request, timeout=_RPC_TIMEOUT)
    except RPCError as error:
        # Temporal forgets a closed workflow after its retention period.
        forgotten = error.status == RPCStatusCode.NOT_FOUND
        if not (forgotten and await store.read(locks.is_gone, run, client.namespace)):
            return None
        return await _evict(store, run, None, None)
    info = described.workflow_execution_info
    if info.status not in CLOSED_STATUSES:
        return None
    return await _evict(store, run, info.execution.run_id, info.close_time.ToMicroseconds() / 1e6)


async def _evict(store: Store, run: str, execution: str | None, closed_at: float | None) -> set[str] | None:
    """A write outlives its workflow, so the claims stay until it has ended or its worker is seen dead."""
    dead = await liveness.dead_attempts(store, run)
    return None if dead is None else await store.write(locks.evict, run, execution, closed_at, dead)
