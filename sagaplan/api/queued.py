"""Starts the runs that were recorded while Temporal was down, without waiting for somebody to read them."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from sqlalchemy import Connection, select

from sagaplan.client.reconciliation import reconcile_all
from sagaplan.client.session import Session
from sagaplan.errors import SagaplanError
from sagaplan.store.tables import runs

_PAUSE_SECONDS = 5.0


@asynccontextmanager
async def launching_queued_runs(session: Session) -> AsyncIterator[None]:
    task = asyncio.create_task(_keep_launching(session, since=time.time()))
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def _keep_launching(session: Session, since: float) -> None:
    while True:
        await asyncio.sleep(_PAUSE_SECONDS)
        with suppress(SagaplanError):
            await reconcile_all(session, await session.store.read(_unlaunched, since))


def _unlaunched(connection: Connection, since: float) -> list[str]:
    query = select(runs.c.id).where(runs.c.status == "queued", runs.c.created_at >= since, ~runs.c.launched)
    return list(connection.scalars(query))
