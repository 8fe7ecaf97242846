"""Runs that are written straight into a store, for tests of how a run reads."""

import secrets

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
