"""The open store: runs the functions of this package in transactions, off the event loop."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DatabaseError, DBAPIError, InterfaceError, InternalError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from sagaplan.errors import SetupError
from sagaplan.settings import Settings
from sagaplan.store.database import open_engine, transaction
from sagaplan.store.schema import migrate

P = ParamSpec("P")
T = TypeVar("T")


class StoreUnavailable(SetupError):
    code = "STORE_UNREACHABLE"
    maybe_committed = False


@contextmanager
def _reaching(engine: Engine, fault: type[DatabaseError] = OperationalError) -> Iterator[None]:
    try:
        yield
    except (DBAPIError, PoolTimeout) as error:
        # An InternalError is how PostgreSQL ends an idle transaction, or refuses a write once demoted.
        if not isinstance(error, fault | InterfaceError | InternalError | PoolTimeout):
            raise
        cause = str(error.orig if isinstance(error, DBAPIError) else error).strip().splitlines()[0]
        raise StoreUnavailable(
            f"Cannot use the store at {engine.url!r}: {cause}. Fix that, "
            "or set SAGAPLAN_DATABASE_URL to another database."
        ) from None


class Store:
    def __init__(self, engine: Engine, identity: str) -> None:
        self.engine = engine
        self.id = identity
        self._readers = ThreadPoolExecutor(6, "sagaplan-read")
        # SQLite takes one writer at a time, and makes the others sleep.
        self._writers = ThreadPoolExecutor(1 if engine.dialect.name == "sqlite" else 8, "sagaplan-write")

    @classmethod
    async def open(cls, settings: Settings) -> "Store":
        engine = open_engine(settings.store_url())
        try:
            with _reaching(engine, DatabaseError):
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
        job = partial(self.now, lambda connection: work(connection, *args, **kwargs), write=False)
        return await asyncio.get_running_loop().run_in_executor(self._readers, job)

    async def write(
        self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        job = partial(self.now, lambda connection: work(connection, *args, **kwargs), write=True)
        return await asyncio.get_running_loop().run_in_executor(self._writers, job)

    def now(self, work: Callable[[Connection], T], *, write: bool) -> T:
        """Run a transaction on this thread."""
        committing = False
        try:
            with _reaching(self.engine), transaction(self.engine, write=write) as connection:
                result = work(connection)
                committing = True
        except StoreUnavailable as error:
            error.maybe_committed = committing
            raise
        return result
