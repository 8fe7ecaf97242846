"""Runs that are written straight into a store, for tests of how a run reads."""

import secrets
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import event

from sagaplan import Plan
from sagaplan.engine.events import PendingEvent, PlanAccepted
from sagaplan.engine.state import RunOptions
from sagaplan.engine.values import Value
from sagaplan.store import event_log, runs


def record(connection, run, steps, events):
    """Record a run of a plan with these steps, in which these events have happened."""
    options = RunOptions(actor={"name": "ana"})
    runs.create(connection, runs.RunRow(id=run, salt=run, queue="q", fingerprint=run, options=options))
    plan = Value(data=Plan(steps=steps).document())
    log = [PlanAccepted(revision=0, source="given", passed=[], plan=plan), *events]
    event_log.append(connection, run, [(secrets.randbits(63), PendingEvent.of(one, 1.0)) for one in log])


@dataclass
class Fetched:
    rows: int = 0
    bytes: int = 0


@contextmanager
def fetching(store):
    """Count the rows that a store's queries give, and the bytes of the text and the blobs in them."""
    fetched = Fetched()

    def note(row):
        fetched.rows += 1
        fetched.bytes += sum(len(cell) for cell in row if isinstance(cell, str | bytes))
        return tuple(row)

    def count(connection, cursor, *_):
        cursor.row_factory = (
            (lambda _, row: note(row)) if connection.dialect.name == "sqlite" else lambda _: note
        )

    event.listen(store.engine, "before_cursor_execute", count)
    try:
        yield fetched
    finally:
        event.remove(store.engine, "before_cursor_execute", count)
