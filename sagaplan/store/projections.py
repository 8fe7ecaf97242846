"""Keeping the tables of calls, requests, revisions and runs in step with a run's event log."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

from sagaplan.engine import events, machine, records
from sagaplan.engine.decisions import person_key
from sagaplan.engine.events import PendingEvent, RunEvent
from sagaplan.engine.records import CallRecord
from sagaplan.engine.saga import Saga
from sagaplan.plan.model import Plan
from sagaplan.store import blobs, calls, ledger, runs, step_tree
from sagaplan.store.database import upsert
from sagaplan.store.runs import Progress
from sagaplan.store.tables import requests, revisions


def update(connection: Connection, run: str, before: Progress, added: Sequence[PendingEvent]) -> Progress:
    """Follow the events that have just been added to the log, in the same transaction."""
    timed = [(one.typed(), one.at) for one in added]
    _follow_calls(connection, run, timed)
    status, number = before
    changes: dict[str, Any] = {}
    if status in machine.ENDINGS:
        # Only a Temporal reset makes a run go on after its end.
        changes = {"result": None, "error": None, "ended_at": None}
    for number, (event, at) in enumerate(timed, before.last_event + 1):
        status = machine.run_status_after(status, event)
        _follow_requests(connection, run, number, event, at)
        changes |= _follow_run(connection, run, event, at)
    runs.amend(connection, run, status=status, last_event=number, launched=True, **changes)
    return Progress(status, number)


def _follow_calls(connection: Connection, run: str, timed: Sequence[tuple[RunEvent, float]]) -> None:
    named = {call for event, _ in timed if (call := records.call_of(event))}
    rolls_back = any(isinstance(event, events.RollbackStarted) for event, _ in timed)
    named |= calls.needing_attention(connection, run).keys() if rolls_back else set()
    rows = calls.rows(connection, run, named) if named else {}
    for event, at in timed:
        if call := records.call_of(event):
            records.apply(rows.setdefault(call, CallRecord.blank(call)), event, at)
        elif isinstance(event, events.RollbackStarted):
            # Every call has been withdrawn by now, which a run that release 0.1.0 began does not report.
            for row in rows.values():
                records.apply(row, events.AttentionWithdrawn(step=row.id), at)
    calls.save(connection, run, rows.values())
    if isinstance(last := timed[-1][0], events.RunEnded) and last.status == "failed":
        # After a reset, the workflow may have reported as done what was compensated before it.
        undone = calls.rows(connection, run, ledger.undone(connection, run)).values()
        stale = [row for row in undone if row.status == "done"]
        for row in stale:
            machine.follow(row, events.StepCompensated(step=row.id))
        calls.save(connection, run, stale)


def _follow_requests(connection: Connection, run: str, number: int, event: RunEvent, at: float) -> None:
    if isinstance(event, events.RequestOpened):
        row = event.model_dump(exclude={"type", "request", "by"}) | {
            "run": run,
            "id": event.request,
            "event": number,
            "named": event.by,
            "named_keys": event.by and list(map(person_key, event.by)),
        }
        undecided: dict[str, Any] = {"votes": [], "closed": None, "closed_by": None, "closed_at": None}
        upsert(connection, requests, [row | undecided | {"opened_at": at}])
    elif isinstance(event, events.RequestClosed):
        closed = {"closed": event.closure, "closed_by": event.content, "closed_at": at}
        _amend_request(connection, run, event.request, closed)
    elif isinstance(event, events.DecisionReceived) and event.counted_for:
        _amend_request(connection, run, event.counted_for, {"votes": event.votes, "decision_sent": False})
    elif isinstance(event, events.RunEnded):
        left_open = requests.update().where(requests.c.run == run, requests.c.closed.is_(None))
        connection.execute(left_open.values(closed="withdrawn", closed_at=at))


def _amend_request(connection: Connection, run: str, request: str, values: dict[str, Any]) -> None:
    connection.execute(requests.update().where(requests.c.run == run, requests.c.id == request), values)


def _follow_run(connection: Connection, run: str, event: RunEvent, at: float) -> dict[str, Any]:
    """Returns the columns of the run's own row that the event changes, other than its status."""
    if isinstance(event, events.RollbackStarted):
        return {"error": event.error}
    if isinstance(event, events.PlanConfirmed):
        _note_reflection(connection, run, event.steps)
    if isinstance(event, events.RunEnded):
        return {"error": event.error, "result": event.result, "ended_at": at}
    if isinstance(event, events.PlanAccepted):
        _add_revision(connection, run, event, at)
        return {"source": event.source}
    return {}


def _add_revision(connection: Connection, run: str, event: events.PlanAccepted, at: float) -> None:
    plan = Plan.model_validate(blobs.opened(connection, event.plan))
    outline = step_tree.outline_of(plan.steps)
    # After a reset, the run may take another way from this revision on.
    connection.execute(revisions.delete().where(revisions.c.run == run, revisions.c.number >= event.revision))
    row = event.model_dump(include={"source", "reasoning", "passed", "plan", "inputs", "saga"})
    connection.execute(
        revisions.insert(), row | {"run": run, "number": event.revision, "outline": outline, "at": at}
    )


def _note_reflection(connection: Connection, run: str, steps: list[str]) -> None:
    revision = runs.latest_revision(connection, run)
    assert revision
    saga = revision.saga or Saga()
    saga = saga.model_copy(update={"reflected": [*saga.reflected, *steps]})
    this = revisions.update().where(revisions.c.run == run, revisions.c.number == revision.number)
    connection.execute(this.values(saga=saga))
