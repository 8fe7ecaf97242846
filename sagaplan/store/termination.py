"""The record of a run whose workflow is no longer there to keep it."""

import secrets
import time

from sqlalchemy import Connection

from sagaplan.engine import events
from sagaplan.engine.events import PendingEvent, RunEvent
from sagaplan.engine.values import Failure, Value
from sagaplan.store import calls, event_log, ledger, runs


def record_termination(connection: Connection, run: str, error: Failure) -> None:
    """End a run that Temporal ended without running its code. Nothing is compensated."""
    row = runs.get(connection, run, lock=True)
    if row.ended:
        return
    now = time.time()
    writes = {entry.call: entry for entry in ledger.standing(connection, row.chain)}
    revision = runs.latest_revision(connection, run)
    statuses = {step["id"]: "pending" for step in revision.outline} if revision else {}
    statuses |= {name: call.status for name, call in calls.rows(connection, run).items()}
    added = [_last_event(name, status, writes.get(name), error) for name, status in statuses.items()]
    added.append(events.RunEnded(status="failed", error=error))
    event_log.append(
        connection, run, [(secrets.randbits(63), PendingEvent.of(one, now)) for one in added if one]
    )


def _last_event(call: str, status: str, write: ledger.Entry | None, error: Failure) -> RunEvent | None:
    """What the ledger says became of a call that had not ended. `write` is its standing write, if any."""
    if status == "compensating":
        return (
            events.CompensationFailed(step=call, error=error) if write else events.StepCompensated(step=call)
        )
    if status not in ("pending", "waiting", "running"):
        return None
    if write and write.done:
        return events.StepDone(step=call, result=write.result or Value())
    return (
        events.StepUnknown(step=call, error=error)
        if write
        else events.StepSkipped(step=call, reason=error.message)
    )
