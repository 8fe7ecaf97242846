"""The open store: runs the functions of this package in transactions, off the event loop."""

import asyncio
import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DatabaseError

from sagaplan.settings import Settings
from sagaplan.store import holdups
from sagaplan.store.database import open_engine, timeout_of, transaction
from sagaplan.store.failures import StoreUnavailable as StoreUnavailable
from sagaplan.store.failures import reaching, unavailable
from sagaplan.store.group_commit import GroupCommit
from sagaplan.store.schema import migrate
from sagaplan.store.tables import identity

P = ParamSpec("P")
T = TypeVar("T")


class Store:
    def __init__(self, engine: Engine, identity: str) -> None:
        self.engine = engine
        self.id = identity
        self._readers = ThreadPoolExecutor(6, "sagaplan-read")
        self._writers = ThreadPoolExecutor(8, "sagaplan-write")
        # SQLite takes one writer at a time, and makes the others sleep.
        self._group = GroupCommit(partial(self.now, write=True)) if engine.dialect.name == "sqlite" else None

    @classmethod
    async def open(cls, settings: Settings) -> "Store":
        engine = open_engine(settings.store_url())
        try:
            with reaching(engine, DatabaseError):
                return cls(engine, await asyncio.to_thread(migrate, engine))
        except BaseException:
            engine.dispose()
            raise

    def close(self) -> None:
        """Give the connections back. A write that outlives its worker can still record its outcome."""
        self.engine.dispose()

    async def read(
        self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._in_thread(lambda connection: work(connection, *args, **kwargs), write=False)

    async def write(
        self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._in_thread(lambda connection: work(connection, *args, **kwargs), write=True)

    async def _in_thread(self, work: Callable[[Connection], T], *, write: bool) -> T:
        timeout, queued_at = timeout_of(self.engine), time.monotonic()

        def refuse_if_late() -> None:
            # Otherwise the last of many calls would wait out the timeouts of all the others.
            if time.monotonic() - queued_at > timeout:
                raise unavailable(self.engine, f"this query waited behind earlier ones for {timeout:g} s")

        def alone() -> T:
            refuse_if_late()
            return self.now(work, write=write)

        ended: Future[T]
        if write and self._group:
            ended = self._group.submit(work, refuse_if_late)
        else:
            ended = (self._writers if write else self._readers).submit(alone)
        with holdups.calling():
            return await asyncio.wrap_future(ended)

    def now(self, work: Callable[[Connection], T], *, write: bool) -> T:
        """Run a transaction on this thread."""
        committing = False
        try:
            with reaching(self.engine), transaction(self.engine, write=write) as connection:
                result = work(connection)
                committing = True
        except StoreUnavailable as error:
            error.maybe_committed = committing
            raise
        return result


def try_writing(connection: Connection) -> None:
    """Make a write that needs room and leaves nothing behind."""
    # A nearly full SQLite file may have room for a small write only. PostgreSQL indexes no long key.
    filler = os.urandom(32_768 if connection.dialect.name == "sqlite" else 512).hex()
    connection.execute(identity.insert().values(id=filler))
    connection.execute(identity.delete().where(identity.c.id == filler))
