"""Telling the store's troubles from faults in a statement, and putting them into words."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import Engine
from sqlalchemy.exc import DatabaseError, DBAPIError, InterfaceError, InternalError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from sagaplan.errors import SetupError
from sagaplan.store.database import Condition, condition_of, timeout_of, transaction

_ADVICE: dict[Condition, str] = {
    "full": "Its disk is full, so free some space.",
    "read-only": "It is read-only, so allow writes, or point SAGAPLAN_DATABASE_URL at the primary.",
    "locked": "Another process holds a lock in it. If that process is frozen, resume it or end it.",
    "unreachable": "Fix that, or set SAGAPLAN_DATABASE_URL to another database.",
}


class StoreUnavailable(SetupError):
    code = "STORE_UNREACHABLE"
    condition: Condition = "unreachable"
    maybe_committed = False


def unavailable(
    engine: Engine, cause: str, condition: Condition = "unreachable", advice: str | None = None
) -> StoreUnavailable:
    error = StoreUnavailable(
        f"Cannot use the store at {engine.url!r}: {cause}. {advice or _ADVICE[condition]}"
    )
    error.condition = condition
    return error


@contextmanager
def reaching(engine: Engine, fault: type[DatabaseError] = OperationalError) -> Iterator[None]:
    """Raise `StoreUnavailable` for what may pass without a change to sagaplan."""
    try:
        yield
    except PoolTimeout:
        raise unavailable(engine, "all of this process's connections to it are busy") from None
    except DBAPIError as error:
        condition = condition_of(error)
        # An InternalError is how PostgreSQL ends an idle transaction.
        if condition == "unreachable" and not isinstance(error, fault | InterfaceError | InternalError):
            raise
        cause = str(error.orig).strip().partition("\n")[0]
        advice = _deal_with_lock(engine) if condition == "locked" else None
        raise unavailable(engine, cause, condition, advice) from None


def _deal_with_lock(engine: Engine) -> str | None:
    """Free the locks of frozen processes, and say who they are. SQLite can do neither."""
    if engine.dialect.name == "postgresql":
        from sagaplan.store import postgres

        timeout = timeout_of(engine)
        with suppress(DBAPIError, PoolTimeout), transaction(engine, write=False) as connection:
            if stalled := postgres.end_frozen_writers(connection, timeout):
                return (
                    f"The process {', '.join(stalled)} is frozen or cut off in the middle of a transaction. "
                    f"Its locks are freed once it has been silent for {postgres.frozen_after(timeout):g} s."
                )
    return None
