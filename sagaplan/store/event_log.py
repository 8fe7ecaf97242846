"""Adding to a run's event log."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, select

from sagaplan.engine.events import PendingEvent, RunEnded
from sagaplan.engine.machine import ENDINGS
from sagaplan.store import ledger, projections, runs
from sagaplan.store.runs import Progress
from sagaplan.store.tables import events
from sagaplan.store.tables import runs as runs_table

Entry = tuple[int, PendingEvent]
"""An event, under an id that is the same however often it is sent."""

_HEAD = (
    select(runs_table.c.last_event, runs_table.c.status, runs_table.c.closed_execution)
    .where(runs_table.c.id == bindparam("run"))
    .with_for_update(key_share=True)
)
_KNOWN = select(events.c.uid).where(
    events.c.run == bindparam("run"), events.c.uid.in_(bindparam("uids", expanding=True))
)
_ADD = events.insert()


def append(
    connection: Connection, run: str, entries: Sequence[Entry], execution: str | None = None
) -> Progress:
    """Number the events that are new. Any batch may come twice, or overlap an earlier one.

    `execution` is Temporal's run id. Its late events are dropped once its termination has been recorded.
    """
    if (found := connection.execute(_HEAD, {"run": run}).first()) is None:
        raise runs.missing(connection, run)
    last, status, closed = found
    if status in ENDINGS and execution and execution == closed:
        return Progress(status, last)
    known = set(connection.scalars(_KNOWN, {"run": run, "uids": [uid for uid, _ in entries]}))
    new = [(uid, _checked_against_ledger(connection, run, one)) for uid, one in entries if uid not in known]
    if not new:
        return Progress(status, last)
    connection.execute(_ADD, [_row(run, number, *entry) for number, entry in enumerate(new, last + 1)])
    return projections.update(connection, run, Progress(status, last), [event for _, event in new])


def _checked_against_ledger(connection: Connection, run: str, event: PendingEvent) -> PendingEvent:
    """After a reset, a workflow may complete on the strength of writes that have since been compensated."""
    completes = event.type == "run_ended" and event.data["status"] == "completed"
    if completes and (error := ledger.superseded(connection, run)):
        return PendingEvent.of(RunEnded(status="failed", error=error), event.at)
    return event


def _row(run: str, number: int, uid: int, event: PendingEvent) -> dict[str, Any]:
    return {
        "run": run,
        "number": number,
        "uid": uid,
        "type": event.type,
        "step": event.step,
        "at": event.at,
        "data": event.data,
        "parts": event.values,
    }
