"""What each schedule starts, and what became of its firings. When it fires is kept in Temporal."""

import time
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import Connection, select

from sagaplan.engine.machine import ENDINGS
from sagaplan.errors import BadInput, NotFound
from sagaplan.plan.problems import did_you_mean
from sagaplan.store import runs, tables
from sagaplan.store.database import insert_new
from sagaplan.store.runs import RunRow
from sagaplan.store.tables import schedules

_runs = tables.runs.c


class ScheduleRow(BaseModel, frozen=True):
    name: str
    cron: str
    timezone: str
    template: RunRow
    """What each run is copied from. Its id is one that no run can have, and its secrets are sealed to it."""
    created_at: float = Field(default_factory=time.time)
    skipped: int = 0
    problem: str | None = None
    """Why the last firing started no run."""


def create(connection: Connection, row: ScheduleRow) -> ScheduleRow:
    """Add a schedule, or return the one that has its name and is the same."""
    insert_new(connection, schedules, row.model_dump(mode="json"))
    found = get(connection, row.name)
    if len({(one.cron, one.timezone, one.template.fingerprint) for one in (found, row)}) > 1:
        raise BadInput(
            f"The schedule {row.name!r} exists, with another time, goal, plan, input or option. "
            f"Choose a new name, or first remove it: sagaplan schedule remove {row.name}",
            code="SCHEDULE_EXISTS",
        )
    return found


def find(connection: Connection, name: str, *, lock: bool = False) -> ScheduleRow | None:
    query = select(schedules).where(schedules.c.name == name)
    row = (
        connection.execute(query.with_for_update() if lock else query).first() if name.isprintable() else None
    )
    return ScheduleRow.model_validate(row._asdict()) if row else None


def get(connection: Connection, name: str, *, lock: bool = False) -> ScheduleRow:
    if found := find(connection, name, lock=lock):
        return found
    raise unknown(name, did_you_mean(name, connection.scalars(select(schedules.c.name))))


def unknown(name: str, hint: str = "") -> NotFound:
    return NotFound(
        f"No schedule has the name {name[:200]!r}.{hint} See them with: sagaplan schedule list",
        code="UNKNOWN_SCHEDULE",
    )


def listed(connection: Connection) -> list[ScheduleRow]:
    rows = connection.execute(select(schedules).order_by(schedules.c.name))
    return [ScheduleRow.model_validate(row._asdict()) for row in rows]


def amend(connection: Connection, /, name: str, **values: Any) -> None:
    connection.execute(schedules.update().where(schedules.c.name == name).values(values))


def remove(connection: Connection, name: str) -> None:
    connection.execute(schedules.delete().where(schedules.c.name == name))


def open_runs(connection: Connection, name: str) -> list[str]:
    """The schedule's runs that have not ended. A retry of one of its runs is its run too."""
    return list(
        connection.scalars(select(_runs.id).where(_runs.schedule == name, _runs.status.not_in(ENDINGS)))
    )


def admit(connection: Connection, name: str, new: RunRow) -> RunRow | str:
    """Add the run of a firing, or say why it is skipped. The schedule's row makes firings take turns."""
    schedule = get(connection, name, lock=True)
    if not runs.progress_of(connection, [new.id]) and (still_open := open_runs(connection, name)):
        reason = f"It was skipped, because the run {still_open[0]} was still open."
        amend(connection, name, skipped=schedule.skipped + 1, problem=reason)
        return reason
    amend(connection, name, problem=None)
    return runs.create(connection, new)
