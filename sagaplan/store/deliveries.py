"""The events that a listener has not taken yet, and when to offer each again.

A listener gets a run's events in order, so once one is waiting here, the later ones queue behind it.
A row with no `due_at` has been given up, and stays only to tell of that.
"""

import time
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, and_, select

from sagaplan.store.database import insert
from sagaplan.store.tables import deliveries, runs

GIVE_UP_SECONDS = 24 * 3600.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0
_BATCH = 20
_row = deliveries.c


@dataclass(frozen=True)
class Delivery:
    run: str
    listener: str
    event: int
    since: float
    due_at: float | None = None
    error: str | None = None


def _this(delivery: Delivery) -> ColumnElement[bool]:
    return and_(_row.run == delivery.run, _row.listener == delivery.listener, _row.event == delivery.event)


def of_run(connection: Connection, run: str) -> list[Delivery]:
    query = select(deliveries).where(_row.run == run).order_by(_row.event)
    return [Delivery(**row._asdict()) for row in connection.execute(query)]


def behind(connection: Connection, run: str) -> set[str]:
    """The listeners for which an event of this run is waiting."""
    return set(connection.scalars(select(_row.listener).where(_row.run == run, _row.due_at.is_not(None))))


def add(connection: Connection, waiting: list[Delivery]) -> None:
    if waiting:
        connection.execute(insert(connection, deliveries).on_conflict_do_nothing(), list(map(vars, waiting)))


def due(connection: Connection, queue: str) -> list[Delivery]:
    """Of each run and listener the first waiting event, if its time has come."""
    other = deliveries.alias().c
    earlier = select(other.event).where(
        other.run == _row.run, other.listener == _row.listener, other.event < _row.event, other.due_at > 0
    )
    query = select(deliveries).join(runs).where(_row.due_at <= time.time(), runs.c.queue == queue)
    query = query.where(~earlier.exists()).order_by(_row.due_at).limit(_BATCH)
    return [Delivery(**row._asdict()) for row in connection.execute(query)]


def claim(connection: Connection, delivery: Delivery, seconds: float) -> bool:
    """Keep other workers off a delivery for a time. False if one of them was first."""
    unclaimed = deliveries.update().where(_this(delivery), _row.due_at == delivery.due_at)
    return connection.execute(unclaimed.values(due_at=time.time() + seconds)).rowcount == 1


def succeeded(connection: Connection, delivery: Delivery) -> None:
    connection.execute(deliveries.delete().where(_this(delivery)))


def failed(connection: Connection, delivery: Delivery, error: str, *, final: bool) -> bool:
    """Set the time of the next try, which grows with the wait so far. False if there will be none."""
    waited = time.time() - delivery.since
    pause = min(max(waited / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE)
    due_at = None if final or waited > GIVE_UP_SECONDS else time.time() + pause
    connection.execute(deliveries.update().where(_this(delivery)).values(due_at=due_at, error=error))
    return due_at is not None
