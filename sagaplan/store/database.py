"""Opening SQLite and PostgreSQL."""

import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from sqlalchemy import Connection, Engine, Executable, Table, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError

from sagaplan.errors import SetupError

_BUSY_SECONDS = 10
_PATIENCE = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}


def open_engine(url: str) -> Engine:
    """Make a pooled engine. Nothing connects until it is used."""
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        raise SetupError(
            "SAGAPLAN_DATABASE_URL is not a database URL. "
            "Give postgresql://USER:PASSWORD@HOST/NAME or sqlite:///PATH, or unset it."
        ) from None
    backend = parsed.get_backend_name()
    if backend in ("postgres", "postgresql"):
        engine = create_engine(
            parsed.set(drivername="postgresql+psycopg"),
            pool_size=8,
            max_overflow=8,
            pool_pre_ping=True,
            connect_args={name: value for name, value in _PATIENCE.items() if name not in parsed.query},
        )
        event.listen(engine, "connect", _tune_postgres)
        return engine
    if backend != "sqlite" or parsed.database in (None, "", ":memory:"):
        raise SetupError(f"The store cannot be {parsed!r}. Give a PostgreSQL database or a SQLite file.")
    engine = create_engine(
        parsed.set(drivername="sqlite"), pool_size=8, max_overflow=8, connect_args={"timeout": _BUSY_SECONDS}
    )
    event.listen(engine, "connect", _tune_sqlite)
    return engine


def _tune_postgres(connection: Any, _: Any) -> None:
    # A frozen worker would otherwise keep its run's row locked, and with it every other worker's writers.
    connection.execute("SET idle_in_transaction_session_timeout = '30s'")
    connection.commit()


def _tune_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    # `transaction` begins transactions itself; the driver's own would start too late to lock.
    connection.isolation_level = None
    deadline = time.monotonic() + _BUSY_SECONDS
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
def transaction(engine: Engine, *, write: bool = True) -> Iterator[Connection]:
    """One transaction. A reading one sees a single snapshot; on SQLite a writing one holds the write lock."""
    with engine.connect() as connection:
        if engine.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
        elif not write:
            connection.execution_options(isolation_level="REPEATABLE READ")
        yield connection
        connection.commit()


def insert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An insert that can take an `on_conflict` clause."""
    return _insert(connection.dialect.name, table)


def insert_new(connection: Connection, table: Table, row: Mapping[str, Any]) -> None:
    """Add a row, unless one has its key."""
    connection.execute(_insert_new(connection.dialect.name, table), row)


def upsert(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Add rows, or overwrite the given columns of those that have their keys."""
    if rows:
        connection.execute(_upsert(connection.dialect.name, table, tuple(rows[0])), rows)


def _insert(dialect: str, table: Table) -> postgresql.Insert | sqlite.Insert:
    return postgresql.insert(table) if dialect == "postgresql" else sqlite.insert(table)


@cache
def _insert_new(dialect: str, table: Table) -> Executable:
    return _insert(dialect, table).on_conflict_do_nothing()


@cache
def _upsert(dialect: str, table: Table, columns: tuple[str, ...]) -> Executable:
    statement, key = _insert(dialect, table), table.primary_key.columns.keys()
    fresh = {name: statement.excluded[name] for name in columns if name not in key}
    return statement.on_conflict_do_update(index_elements=key, set_=fresh)
