"""The count of a run's model calls, and the turns of its tasks."""

import time
from typing import Any

from sqlalchemy import Connection, func, select

from sagaplan.store.database import upsert
from sagaplan.store.tables import model_calls, turns


def open_call(connection: Connection, run: str, call: str | None, purpose: str) -> int:
    """Count a model call before it is made. The caller holds the lock on the run's row."""
    last = connection.scalar(select(func.max(model_calls.c.number)).where(model_calls.c.run == run))
    row = {"run": run, "number": (last or 0) + 1, "call": call, "purpose": purpose, "at": time.time()}
    connection.execute(model_calls.insert(), row)
    return (last or 0) + 1


def close_call(connection: Connection, run: str, number: int, counted: dict[str, Any] | None) -> None:
    """Fill in what the server counted, or take back a call that it did not serve."""
    this = (model_calls.c.run == run, model_calls.c.number == number)
    if counted is None:
        connection.execute(model_calls.delete().where(*this))
    else:
        connection.execute(model_calls.update().where(*this), counted)


def turns_of(connection: Connection, run: str, call: str, first: int, last: int) -> dict[int, Any]:
    query = select(turns.c.turn, turns.c.data).where(
        turns.c.run == run, turns.c.call == call, turns.c.turn.between(first, last)
    )
    return {row.turn: row.data for row in connection.execute(query.order_by(turns.c.turn))}


def keep_turn(connection: Connection, run: str, call: str, turn: int, data: dict[str, Any]) -> None:
    upsert(connection, turns, [{"run": run, "call": call, "turn": turn, "data": data}])
