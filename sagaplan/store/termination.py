"""The record of a run whose workflow is no longer there to keep it."""

import secrets
import time

from sqlalchemy import Connection

from sagaplan.engine import events, machine
from sagaplan.engine.decisions import Resolution, SignalResult, refusal, result_needed
from sagaplan.engine.events import PendingEvent, RunEvent
from sagaplan.engine.ids import CallPath
from sagaplan.engine.records import CallRecord
from sagaplan.engine.values import Failure, Value
from sagaplan.plan.checked import (
    CheckedPlan,
)
from sagaplan.plan.model import Plan
from sagaplan.store import blobs, calls, event_log, ledger, runs


def record_termination(connection: Connection, run: str, error: Failure) -> None:
    """End a run that Temporal ended without running its code. Nothing is compensated."""
    row = runs.get(connection, run, lock=True)
    if row.ended:
        return
    now = time.time()
    writes = {entry.call: entry for entry in ledger.standing(connection, [run])}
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


def resolve_after_end(connection: Connection, run: str, resolution: Resolution) -> SignalResult:
    """Resolve an unknown outcome that outlived its run, so that the run can be retried."""
    row = runs.get(connection, run, lock=True)
    unknown = [one for one in ledger.unknown_outcomes(connection, row.chain) if one.call == resolution.step]
    if not unknown:
        return refusal("NOT_RESOLVABLE", f"Run {run!r} has ended, and {resolution.step!r} is not in doubt.")
    if resolution.action not in ("done", "fail"):
        return refusal("NOT_RESOLVABLE", f"Run {run!r} has ended. Say done or fail, then retry the run.")
    entry, happened = unknown[-1], resolution.action == "done"
    if happened and entry.phase == "write" and resolution.result is None and _is_read(connection, entry):
        return result_needed(entry.call)
    result = None if resolution.result is None else blobs.keep(connection, run, resolution.result)
    ledger.resolve(connection, entry.model_copy(update={"result": result}), happened=happened)
    call = calls.rows(connection, run, [entry.call]).get(entry.call) or CallRecord.blank(entry.call)
    if entry.phase == "write":
        machine.follow(call, (events.StepDone if happened else events.StepFailed)(step=call.id))
        call.result = result
    elif happened:
        machine.follow(call, events.StepCompensated(step=call.id))
    call.reason = f"Resolved by {resolution.by} after the run ended: {resolution.action}."
    calls.save(connection, run, [call])
    return SignalResult(outcome="accepted", message=f"Resolved {entry.call!r}: {resolution.action}.")


def _is_read(connection: Connection, entry: ledger.Entry) -> bool:
    if (revision := runs.latest_revision(connection, entry.run)) is None:
        return False
    plan = CheckedPlan(Plan.model_validate(blobs.opened(connection, revision.plan)))
    return plan.is_read(CallPath.parse(entry.call).step)
