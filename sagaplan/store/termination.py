"""The record of a run whose workflow is no longer there to keep it."""

import secrets
import time

from sqlalchemy import Connection

from sagaplan.engine.decisions import Resolution, SignalResult, refusal, result_needed
from sagaplan.engine.events import PendingEvent
from sagaplan.engine.graph import Graph
from sagaplan.engine.values import Failure, Value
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
    facts = []
    for name, status in statuses.items():
        entry = writes.get(name)
        if status not in ("pending", "waiting", "running", "compensating"):
            continue
        if status == "compensating":
            kind = "compensation_failed" if entry else "step_compensated"
            facts.append(
                PendingEvent(
                    type=kind, at=now, step=name, data={"error": error.model_dump()} if entry else {}
                )
            )
        elif entry and entry.done:
            facts.append(
                PendingEvent(type="step_done", at=now, step=name, values={"result": entry.result or Value()})
            )
        elif entry:
            facts.append(
                PendingEvent(type="step_unknown", at=now, step=name, data={"error": error.model_dump()})
            )
        else:
            facts.append(PendingEvent(type="step_skipped", at=now, step=name, data={"reason": error.message}))
    facts.append(
        PendingEvent(type="run_ended", at=now, data={"status": "failed", "error": error.model_dump()})
    )
    event_log.append(connection, run, [(secrets.randbits(63), fact) for fact in facts])


def resolve_after_end(connection: Connection, run: str, resolution: Resolution) -> SignalResult:
    """Clear a doubt that outlived its run, so that the run can be retried."""
    row = runs.get(connection, run, lock=True)
    doubts = [one for one in ledger.in_doubt(connection, row.chain) if one.call == resolution.step]
    if not doubts:
        return refusal("NOT_RESOLVABLE", f"Run {run!r} has ended, and {resolution.step!r} is not in doubt.")
    if resolution.action not in ("done", "fail"):
        return refusal("NOT_RESOLVABLE", f"Run {run!r} has ended. Say done or fail, then retry the run.")
    entry, happened = doubts[-1], resolution.action == "done"
    if happened and entry.phase == "write" and resolution.result is None and _is_read(connection, entry):
        return result_needed(entry.call)
    result = None if resolution.result is None else blobs.keep(connection, run, resolution.result)
    ledger.settle(connection, entry.model_copy(update={"result": result}), happened=happened)
    call = calls.rows(connection, run, [entry.call]).get(entry.call) or calls.CallRow.blank(entry.call)
    if entry.phase == "write":
        call.status, call.result = "done" if happened else "failed", result
    elif happened:
        call.status = "compensated"
    call.reason = f"Resolved by {resolution.by} after the run ended: {resolution.action}."
    calls.save(connection, run, [call])
    return SignalResult(outcome="accepted", message=f"Resolved {entry.call!r}: {resolution.action}.")


def _is_read(connection: Connection, entry: ledger.Entry) -> bool:
    if (revision := runs.latest_revision(connection, entry.run)) is None:
        return False
    graph = Graph(Plan.model_validate(blobs.opened(connection, revision.plan)))
    return graph.is_read(calls.CallRow.blank(entry.call).step)
