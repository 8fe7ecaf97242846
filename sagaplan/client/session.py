"""A client's store, and its connection to Temporal, which is made only when something needs it."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection as StoreConnection
from temporalio.client import WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from sagaplan.settings import Settings
from sagaplan.store import open_runs
from sagaplan.store.core import Store
from sagaplan.store.runs import RunRow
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
        raise Unreachable(f"Temporal did not accept the request: {error.message}. Try again.") from None


class Session:
    def __init__(self, settings: Settings, store: Store, max_open_runs: int = 0) -> None:
        self.settings = settings
        self.store = store
        self.watcher = Watcher(store)
        self.connection: Connection | None = None
        self._connecting = asyncio.Lock()
        self._max_open_runs = max_open_runs

    async def add_run(self, add: Callable[[StoreConnection, RunRow], RunRow], new: RunRow) -> RunRow:
        """Store a run within the limit on open runs. An earlier run that `add` returns is exempt."""

        def admit(connection: StoreConnection) -> RunRow:
            row = add(connection, new)
            if self._max_open_runs and row.salt == new.salt:
                open_runs.refuse_excess(connection, row, self._max_open_runs)
            return row

        return await self.store.write(admit)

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
