"""A client's store, and its connection to Temporal, which is made only when something needs it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from temporalio.client import WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from sagaplan.settings import Settings
from sagaplan.store.core import Store
from sagaplan.store.watcher import Watcher
from sagaplan.temporal.connection import Connection, Unreachable, connect

RPC_TIMEOUT = timedelta(seconds=10)


class NoWorkflow(Exception):
    """Temporal has no open workflow with the run's id."""


@contextmanager
def temporal_errors() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:
            raise NoWorkflow from None
        raise Unreachable(f"Temporal did not take the request: {error.message}. Try again.") from None


class Session:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.settings = settings
        self.store = store
        self.watcher = Watcher(store)
        self.connection: Connection | None = None
        self._connecting = asyncio.Lock()

    async def temporal(self) -> Connection:
        async with self._connecting:
            self.connection = self.connection or await connect(self.settings)
            return self.connection

    async def handle(self, run: str) -> WorkflowHandle[Any, Any]:
        return (await self.temporal()).client.get_workflow_handle(run)

    async def close(self) -> None:
        if self.connection:
            await self.connection.close()
        self.store.close()
