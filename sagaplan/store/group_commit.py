"""SQLite's one writing thread. The writes that wait for it share a transaction, and so a sync to disk.

Each write is still all or nothing, and nobody hears how it ended until the commit is on disk. PostgreSQL
groups its syncs itself, and there a shared transaction would make one run wait for another's row locks.
"""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.exc import OperationalError

Work = Callable[[Connection], Any]

_GROUP_SECONDS = 0.025
"""A transaction takes in no more writes after this long, since the first of them waits for the last."""


@dataclass
class _Write:
    work: Work
    before: Callable[[], None]
    ended: Future[Any] = field(default_factory=Future)
    result: Any = None
    error: BaseException | None = None


class GroupCommit:
    def __init__(self, transact: Callable[[Work], Any]) -> None:
        self._transact = transact
        self._waiting: deque[_Write] = deque()
        self._thread = ThreadPoolExecutor(1, "sagaplan-write")

    def submit(self, work: Work, before: Callable[[], None]) -> Future[Any]:
        """`before` is called when the write's turn comes, and may raise to refuse it."""
        self._waiting.append(write := _Write(work, before))
        self._thread.submit(self._commit_group)
        return write.ended

    def _next(self) -> _Write | None:
        while self._waiting:
            write = self._waiting.popleft()
            if write.ended.set_running_or_notify_cancel():
                try:
                    write.before()
                    return write
                except Exception as error:
                    write.ended.set_exception(error)
        return None

    def _commit_group(self) -> None:
        if (first := self._next()) is None:
            return
        group = [first]
        try:
            self._transact(lambda connection: self._fill(connection, group))
        except BaseException as error:
            for write in group:
                write.error = error
        for write in group:
            if write.error:
                write.ended.set_exception(write.error)
            else:
                write.ended.set_result(write.result)

    def _fill(self, connection: Connection, group: list[_Write]) -> None:
        closes_at = time.monotonic() + _GROUP_SECONDS
        # If the first write fails, the transaction has nothing else to lose.
        group[0].result = group[0].work(connection)
        while time.monotonic() < closes_at and (write := self._next()):
            group.append(write)
            connection.exec_driver_sql("SAVEPOINT write")
            try:
                write.result = write.work(connection)
            except OperationalError:
                # SQLite may have rolled the whole transaction back, as it does when the disk is full.
                raise
            except Exception as error:
                write.error = error
                connection.exec_driver_sql("ROLLBACK TO write")
