"""PostgreSQL connections that never wait for ever, and that keep nothing in their session.

A pooler such as PgBouncer may give each transaction another session. So no statement is prepared, and every
setting is made with SET LOCAL.
"""

import logging
import os
import re
import socket
import time
from collections.abc import Generator
from functools import partial
from typing import Any

import psycopg
from sqlalchemy import URL, Connection, Engine, create_engine, event, text
from sqlalchemy.exc import DBAPIError

log = logging.getLogger("sagaplan.store")

_NETWORK: dict[str, Any] = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
_PING_SECONDS = 3.0
"""Short enough that a worker replaces a dead connection before its claims are taken for dead."""

_WRITER = "sagaplan writer "
_STALLED = text(
    """
    SELECT application_name,
           CASE WHEN now() - state_change > make_interval(secs => :frozen) THEN pg_terminate_backend(pid) END
    FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user AND starts_with(application_name, :writer)
      AND wait_event_type = 'Client' AND now() - state_change > make_interval(secs => :stalled)
    """
)


class _Connection(psycopg.Connection[Any]):
    """It closes itself once the server has been silent for too long.

    Neither the server's timeouts nor TCP's notice a proxy that takes bytes and passes none on.
    """

    silence: float

    def wait(self, gen: Generator[Any, Any, Any], *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._until_silent(gen), *args, **kwargs)

    def _until_silent(self, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        # The driver resumes an exchange when its socket is ready, and several times a second when it is not.
        ready, heard = None, time.monotonic()
        while True:
            try:
                wanted = exchange.send(ready)
            except StopIteration as end:
                return end.value
            if ready := (yield wanted):
                heard = time.monotonic()
            elif time.monotonic() - heard > self.silence:
                self.close()
                raise psycopg.OperationalError(f"no answer in {self.silence:g} s")


def engine_for(url: URL, silence: float, **options: Any) -> Engine:
    """An engine whose connections give up after `silence` seconds without a byte from the server."""
    engine = create_engine(url.set(drivername="postgresql+psycopg"), **options)

    @event.listens_for(engine, "do_connect")
    def connect(_dialect: Any, _record: Any, args: Any, parameters: dict[str, Any]) -> _Connection:
        connection = _Connection.connect(*args, **_NETWORK | parameters)
        connection.prepare_threshold = None
        connection.silence = silence
        return connection

    return engine


def pooled_engine(url: URL, timeout: float, **options: Any) -> Engine:
    """An engine for `connect`."""
    return engine_for(url, timeout, connect_args={"autocommit": True}, **options)


def connect(engine: Engine, *, write: bool, timeout: float, limit: float) -> Connection:
    """Take a connection and begin a transaction, whose statements may each take `limit` seconds.

    The BEGIN also tests the connection. If it was lost while idle, the pool drops all that are as old.
    """
    begin = partial(_begun, engine, write=write, timeout=timeout, limit=limit)
    try:
        return begin(min(timeout, _PING_SECONDS))
    except DBAPIError as error:
        if not error.connection_invalidated:
            raise
        if str(error.orig).startswith("no answer"):
            log.warning("A connection to %r hangs (%s), and is being replaced.", engine.url, error.orig)
    return begin(limit)


def _begun(engine: Engine, silence: float, *, write: bool, timeout: float, limit: float) -> Connection:
    settings = {
        "statement_timeout": _milliseconds(limit),
        "lock_timeout": _milliseconds(_lock_wait(limit)),
        "idle_in_transaction_session_timeout": _milliseconds(frozen_after(timeout)),
    }
    if write:
        host = re.sub(r"[^\w.-]", "", socket.gethostname(), flags=re.ASCII)
        settings["application_name"] = f"'{f'{_WRITER}{os.getpid()}@{host}':.63}'"
    statements = [
        f"BEGIN ISOLATION LEVEL {'READ COMMITTED' if write else 'REPEATABLE READ'}",
        *(f"SET LOCAL {name} = {value}" for name, value in settings.items()),
    ]
    connection = engine.connect()
    try:
        driver: Any = connection.connection.driver_connection
        driver.silence = silence
        connection.exec_driver_sql("; ".join(statements))
        driver.silence = limit
    except BaseException:
        connection.close()
        raise
    return connection


def frozen_after(timeout: float) -> float:
    """The seconds after which a transaction whose client is silent is ended."""
    return 2 * timeout


def end_frozen_writers(connection: Connection, timeout: float) -> list[str]:
    """Returns the processes that have stalled in a write, and ends the transactions of those that are frozen.

    PostgreSQL ends an idle transaction itself, but not one whose client stopped in the middle of a batch.
    """
    limits = {"writer": _WRITER, "stalled": _lock_wait(timeout) / 2, "frozen": frozen_after(timeout)}
    return sorted({name.removeprefix(_WRITER) for name in connection.scalars(_STALLED, limits)})


def _lock_wait(limit: float) -> float:
    # Each waiter takes up a connection that other runs need.
    return limit / 3


def _milliseconds(seconds: float) -> str:
    return str(min(int(seconds * 1000) + 1, 2**31 - 1))
