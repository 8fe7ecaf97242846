"""Asking a worker for a copy of a live run's state."""

from datetime import timedelta

from temporalio.client import WorkflowQueryFailedError
from temporalio.service import RPCError

from sagaplan.client.reconciliation import is_polled
from sagaplan.client.session import Session
from sagaplan.engine.live_state import STATE_QUERY, LiveState
from sagaplan.store.runs import RunRow

_TIMEOUT = timedelta(seconds=15)


async def live_state(session: Session, row: RunRow) -> LiveState | None:
    """Returns None if no worker answers. One of release 0.1.0 does not know the query."""
    if not await is_polled(session, row.queue, workflows=True):
        return None
    try:
        handle = await session.handle(row.id)
        state: LiveState | None = await handle.query(STATE_QUERY, result_type=LiveState, rpc_timeout=_TIMEOUT)
    except (WorkflowQueryFailedError, RPCError):
        return None
    return state
