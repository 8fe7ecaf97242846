"""Opening SQLite and PostgreSQL."""

import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal

from pydantic import Field
from sqlalchemy import Connection, Engine, Executable, Table, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError

from sagaplan.errors import SetupError
from sagaplan.settings import EnvSettings

Condition = Literal["full", "read-only", "locked", "unreachable"]

# By SQLSTATE for PostgreSQL, and by primary result code for SQLite.
_CONDITIONS: dict[str | int, Condition] = {
    "53100": "full",
    "25006": "read-only",
    "42501": "read-only",
    "55P03": "locked",
    sqlite3.SQLITE_FULL: "full",
    sqlite3.SQLITE_READONLY: "read-only",
    sqlite3.SQLITE_BUSY: "locked",
}
_SLOW_FACTOR = 40


class StoreSettings(EnvSettings):
    store_timeout: float = Field(default=15, ge=1, le=86_400)


def open_engine(url: str) -> Engine:
    """Make a pooled engine, for use through `transaction`. Nothing connects until then."""
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        raise SetupError(
            "SAGAPLAN_DATABASE_URL is not a database URL. "
            "Give postgresql://USER:PASSWORD@HOST/NAME or sqlite:///PATH, or unset it."
        ) from None
    backend, timeout = parsed.get_backend_name(), StoreSettings.load().store_timeout
    options = {
        "pool_size": 8,
        "max_overflow": 8,
        "pool_timeout": timeout,
        "execution_options": {"store_timeout": timeout},
    }
    if backend in ("postgres", "postgresql"):
        # The driver is slow to import.
        from sagaplan.store import postgres

        return postgres.pooled_engine(parsed, timeout, **options)
    if backend != "sqlite" or parsed.database in (None, "", ":memory:"):
        raise SetupError(f"The store cannot be {parsed!r}. Give a PostgreSQL database or a SQLite file.")
    engine = create_engine(parsed.set(drivername="sqlite"), connect_args={"timeout": timeout}, **options)
    event.listen(engine, "connect", lambda connection, _: _tune_sqlite(connection, timeout))
    return engine


def timeout_of(engine: Engine) -> float:
    return float(engine.get_execution_options()["store_timeout"])


def _tune_sqlite(connection: sqlite3.Connection, timeout: float) -> None:
    # `transaction` begins transactions itself; the driver's own would start too late to lock.
    connection.isolation_level = None
    deadline = time.monotonic() + timeout
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            break
        except sqlite3.OperationalError as error:
            # Switching a new file to WAL does not wait for the busy timeout.
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    connection.execute("PRAGMA synchronous=FULL")
    connection.execute("PRAGMA foreign_keys=ON")


@contextmanager
def transaction(engine: Engine, *, write: bool = True, slow: bool = False) -> Iterator[Connection]:
    """One transaction. A reading one sees a single snapshot; on SQLite a writing one holds the write lock.

    No wait for the database lasts longer than the engine's timeout. `slow` allows much more, for bulk work.
    """
    if on_sqlite := engine.dialect.name == "sqlite":
        connection = engine.connect()
    else:
        from sagaplan.store import postgres

        timeout = timeout_of(engine)
        limit = timeout * _SLOW_FACTOR if slow else timeout
        connection = postgres.connect(engine, write=write, timeout=timeout, limit=limit)
    with connection:
        try:
            if on_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection
            connection.commit()
        except DBAPIError as error:
            if condition_of(error) == "read-only":
                # This connection may stay so after the store has been repaired, or has failed over.
                connection.invalidate()
            raise


def condition_of(error: DBAPIError) -> Condition:
    code = getattr(error.orig, "sqlstate", None) or getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
    return _CONDITIONS.get(code, "unreachable")


def insert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An insert that can take an `on_conflict` clause."""
    return _insert(connection.dialect.name, table)


def insert_new(connection: Connection, table: Table, row: Mapping[str, Any]) -> bool:
    """Add a row, unless one has its key. Returns whether it was added."""
    return connection.execute(_insert_new(connection.dialect.name, table), row).rowcount == 1


def upsert(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Add rows, or overwrite the given columns of those that have their keys."""
    if rows:
        connection.execute(_upsert(connection.dialect.name, table, tuple(rows[0])), rows)


def _insert(dialect: str, table: Table) -> postgresql.Insert | sqlite.Insert:
    return postgresql.insert(table) if dialect == "postgresql" else sqlite.insert(table)


@cache
def _insert_new(dialect: str, table: Table) -> Executable:
    return _insert(dialect, table).on_conflict_do_nothing().execution_options(preserve_rowcount=True)


@cache
def _upsert(dialect: str, table: Table, columns: tuple[str, ...]) -> Executable:
    statement, key = _insert(dialect, table), table.primary_key.columns.keys()
    fresh = {name: statement.excluded[name] for name in columns if name not in key}
    return statement.on_conflict_do_update(index_elements=key, set_=fresh)
