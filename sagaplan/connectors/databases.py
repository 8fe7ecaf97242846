"""Makes each kind of database refuse writes and enforce a time limit. The SQL itself is never inspected."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, NullPool, TextClause, create_engine, make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from sagaplan.connectors.config import SqlConfig
from sagaplan.connectors.secrets import expand, redact
from sagaplan.connectors.tables import BadConfig
from sagaplan.errors import ToolError
from sagaplan.plan.durations import format_duration
from sagaplan.plan.jsondata import shorten

QueryResult = tuple[Sequence[str], Iterable[Sequence[Any]]]

_SLACK_SECONDS = 2
"""How long after a time limit the server may take to say so, before its connection counts as hung."""

_ALLOWED_PRAGMAS = frozenset(
    {"data_version", "foreign_key_list", "index_info", "index_list", "index_xinfo"}
    | {"table_info", "table_list", "table_xinfo"}
)


class Database:
    """A database of any kind, used through an account that the user says is read-only."""

    def __init__(self, make_engine: Callable[..., Engine], config: SqlConfig, location: str) -> None:
        self._config, self._location = config, location
        # There is no pool, so any change that a query makes to its session ends with that query.
        self._engine = make_engine(poolclass=NullPool)
        self.dialect = self._engine.dialect.name

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Yield a connection whose transaction is never committed."""
        database_errors = (
            SQLAlchemyError,
            self._engine.dialect.loaded_dbapi.Error,
            OverflowError,
            UnicodeError,
        )
        try:
            connection = self._engine.connect()
        except database_errors as error:
            raise ToolError(
                f"Cannot connect to [{self._location}]: {_error_message(error)}", "SQL_UNAVAILABLE", True
            ) from None
        deadline = time.monotonic() + self._config.time_limit
        try:
            with connection:
                self._restrict(connection, deadline)
                yield connection
        except database_errors as error:
            if time.monotonic() >= deadline:
                limit = format_duration(self._config.time_limit)
                raise ToolError(
                    f"The query exceeded its time limit of {limit}. Make it more selective.", "SQL_TIMEOUT"
                ) from None
            raise ToolError(
                f"The database refused: {_error_message(error)}\n"
                "This tool runs one SELECT, and changes nothing.",
                "SQL_ERROR",
            ) from None

    def _restrict(self, connection: Connection, deadline: float) -> None:
        """Make the connection read-only and set its time limit, where the database supports that."""

    def fetch(self, connection: Connection, statement: TextClause, max_rows: int) -> QueryResult:
        result = connection.execute(statement, execution_options={"stream_results": True})
        return list(result.keys()), result


def _error_message(error: Exception) -> str:
    return shorten(redact(str(getattr(error, "orig", None) or error)).strip(), 1000)


class _Sqlite(Database):
    def __init__(self, url: URL, config: SqlConfig, location: str) -> None:
        name = (url.database or "").removeprefix("file:")
        if name in ("", ":memory:"):
            raise BadConfig(f"{location}.url names no file. Give sqlite:///PATH")
        address = f"{Path(name).expanduser().resolve().as_uri()}?mode=ro"
        connect = partial(sqlite3.connect, address, uri=True, timeout=config.time_limit)
        super().__init__(partial(create_engine, "sqlite://", creator=connect), config, location)

    def _restrict(self, connection: Connection, deadline: float) -> None:
        driver: Any = connection.connection.driver_connection
        # A file opened read-only still allows temporary tables, and ATTACH or VACUUM INTO of other files.
        driver.execute("PRAGMA query_only=ON")
        driver.set_authorizer(_authorize)
        driver.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 16 * 2**20)
        driver.set_progress_handler(lambda: time.monotonic() >= deadline, 1000)


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    risky_pragma = action == sqlite3.SQLITE_PRAGMA and (subject or "").lower() not in _ALLOWED_PRAGMAS
    return sqlite3.SQLITE_DENY if risky_pragma or action == sqlite3.SQLITE_ATTACH else sqlite3.SQLITE_OK


class _Postgres(Database):
    def __init__(self, url: URL, config: SqlConfig, location: str) -> None:
        from sagaplan.store.postgres import engine_for

        url = url.set(query={"connect_timeout": "10", **url.query})
        super().__init__(partial(engine_for, url, config.time_limit + _SLACK_SECONDS), config, location)

    def _restrict(self, connection: Connection, deadline: float) -> None:
        connection.exec_driver_sql("SET TRANSACTION READ ONLY")
        milliseconds = min(int(self._config.time_limit * 1000) + 1, 2**31 - 1)
        connection.exec_driver_sql(f"SET LOCAL statement_timeout = {milliseconds}")
        # After its first query, a transaction can no longer be made read-write.
        # A query can take on any role that its account is a member of, with set_config.
        superuser = connection.exec_driver_sql(
            "SELECT bool_or(rolsuper) FROM pg_roles WHERE pg_has_role(session_user, oid, 'MEMBER')"
        )
        if superuser.scalar() and not self._config.allow_superuser:
            raise ToolError(
                f"[{self._location}] logs in as a superuser or a member of one, "
                "whose queries can write files even in a read-only transaction. "
                "Use an ordinary role, or set allow_superuser = true.",
                "SQL_SUPERUSER",
            )

    def fetch(self, connection: Connection, statement: TextClause, max_rows: int) -> QueryResult:
        from sagaplan.connectors.postgres_values import read_every_value

        read_every_value(connection)
        # A server-side cursor takes only one query, so a COMMIT or SET cannot be appended to it. A single
        # FETCH does all the work, so its time limit is already running and the query cannot lift it.
        compiled = statement.compile(connection, compile_kwargs={"render_postcompile": True})
        driver: Any = connection.connection.driver_connection
        try:
            with driver.transaction(force_rollback=True), driver.cursor(name="query") as cursor:
                cursor.execute(str(compiled), compiled.params)
                return [column.name for column in cursor.description or ()], cursor.fetchmany(max_rows)
        finally:
            # Behind a pooler the session lives on, and a rollback does not free these locks.
            if not driver.closed:
                driver.execute("SELECT pg_advisory_unlock_all()")


def open_database(config: SqlConfig, location: str) -> Database:
    """Return the `Database` for the configured URL. Nothing connects until a tool is called."""
    try:
        url = make_url(expand(config.url, f"{location}.url").strip())
    except (ArgumentError, ValueError):
        raise BadConfig(
            f"{location}.url is not a database URL. Give sqlite:///PATH or "
            "postgresql://USER:PASSWORD@HOST/NAME"
        ) from None
    backend = url.get_backend_name()
    if backend == "sqlite":
        return _Sqlite(url, config, location)
    if backend in ("postgres", "postgresql"):
        return _Postgres(url, config, location)
    if not config.account_is_read_only:
        raise BadConfig(
            f"{location}: sagaplan cannot make {backend} refuse writes. "
            "Use an account that may only read, and say so with account_is_read_only = true."
        )
    try:
        return Database(partial(create_engine, url), config, location)
    except (ImportError, ArgumentError) as error:
        raise BadConfig(
            f"{location}: {_error_message(error)}. Install the driver for {url.drivername}."
        ) from None
