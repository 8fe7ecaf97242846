"""The record of a run whose workflow is no longer there to keep it."""

import secrets
import time
from collections.abc import Iterable, Mapping

from sqlalchemy import Connection

from sagaplan.engine import events, machine
from sagaplan.engine.events import PendingEvent, RunEvent
from sagaplan.engine.ids import CallPath
from sagaplan.engine.records import CallRecord, apply
from sagaplan.engine.values import Failure, Value
from sagaplan.store import calls, event_log, ledger, runs, step_tree
from sagaplan.store.step_tree import Branch

_CODES = ("TERMINATED", "LOST")
_UNLOGGED_WRITE = "unlogged_write"
"""In the details of a terminated run's error: a write that began after the last event that was stored."""


def record_termination(
    connection: Connection, run: str, error: Failure, execution: str | None = None
) -> None:
    """End a run that Temporal ended without running its code. Nothing is compensated.

    Events and writes of the `execution` that are still on their way are turned away from now on, so the
    ledger has to supply what the log lacks.
    """
    ledger.hold_back_claims(connection, run)
    row = runs.get(connection, run)
    if row.ended:
        return
    if execution:
        runs.amend(connection, run, closed_execution=execution)
    now = time.time()
    writes = {entry.call: entry for entry in ledger.standing(connection, row.chain)}
    if unlogged := _log_starts(connection, run, writes.values()):
        error = error.model_copy(update={"details": error.details | {_UNLOGGED_WRITE: unlogged[0]}})
    revision = runs.latest_revision(connection, run)
    records = calls.rows(connection, run)
    branches = list(step_tree.walk(step_tree.arrange(revision.outline if revision else [], records)))
    blocks = {one.path.id: one for one in branches if _has_begun_its_parts(one)}
    records = {one.path.id: one.record for one in branches} | records
    added = [
        _last_of_block(blocks[name], writes, error)
        if name in blocks
        else _last_event(name, record.status, writes.get(name), error)
        for name, record in records.items()
    ]
    # A call that has ended may have been waiting for a lock, in order to be compensated.
    calls.save(
        connection,
        run,
        [one.model_copy(update={"waits_for": None}) for one in records.values() if one.waits_for],
    )
    added.append(events.RunEnded(status="failed", error=error))
    _log(connection, run, [PendingEvent.of(one, now) for one in added if one])


def record_if_unchanged(connection: Connection, seen: runs.RunRow, error: Failure, execution: str) -> bool:
    """Record a termination, unless the run has logged more since it was seen, as it does after a reset."""
    ledger.hold_back_claims(connection, seen.id)
    if unchanged := runs.progress(connection, seen.id).last_event == seen.last_event:
        record_termination(connection, seen.id, error, execution)
    return unchanged


def unlogged_write(row: runs.RunRow) -> str | None:
    """A write of a terminated run whose lead-up is missing from the log, if there is one."""
    # The details of a step's error are the tool's own, and may have any name.
    return row.error.details.get(_UNLOGGED_WRITE) if row.error and row.error.step is None else None


def follow_late_ends(connection: Connection, row: runs.RunRow, records: Mapping[str, CallRecord]) -> None:
    """Show what became of the attempts that outlived the workflow. Only the ledger has heard of that."""
    if not (row.error and row.error.code in _CODES):
        return
    undone = ledger.undone(connection, row.id)
    for record in records.values():
        if record.status == "compensation_failed" and record.id in undone:
            machine.follow(record, events.StepCompensated(step=record.id))
            record.error = None
        elif record.status == "unknown" and (end := _late_end(connection, row.id, record.id)):
            apply(record, end, record.ended_at or 0)


def _late_end(connection: Connection, run: str, call: str) -> RunEvent | None:
    """How a write has ended, if that is known."""
    writes = ledger.writes_of(connection, run, call)
    if not writes or any(one.holder or one.outcome_unknown for one in writes):
        return None
    if (last := writes[-1]).done:
        return events.StepDone(step=call, result=last.result or Value(), attempts=last.attempts)
    return events.StepFailed(step=call, error=last.error, attempts=last.attempts) if last.error else None


def _log(connection: Connection, run: str, added: Iterable[PendingEvent]) -> None:
    event_log.append(connection, run, [(secrets.randbits(63), one) for one in added])


def _log_starts(connection: Connection, run: str, writes: Iterable[ledger.Entry]) -> list[str]:
    """A write does not wait for its `step_started` to be stored, so that may have been lost.

    So may those of the blocks and the `for_each` around it. Returns the writes whose start was lost.
    """
    logged = {call for call, record in calls.rows(connection, run).items() if record.started_at is not None}
    unlogged = [one for one in writes if one.run == run and one.attempts and one.call not in logged]
    starts = []
    for write in unlogged:
        around = (name for one in CallPath.parse(write.call).ancestry[::-1] for name in (one.step_id, one.id))
        for call in (name for name in around if name not in logged):
            logged.add(call)
            tool, args = (write.tool, write.args) if call == write.call else (None, None)
            starts.append(PendingEvent.of(events.StepStarted(step=call, tool=tool, args=args), write.at))
    _log(connection, run, starts)
    return [write.call for write in unlogged]


def _has_begun_its_parts(branch: Branch) -> bool:
    """Whether it is a block that has started, or a step in the middle of its items or tool calls."""
    if branch.holds_steps:
        return branch.record.started_at is not None
    return bool(branch.members) and branch.record.status == "running"


def _last_of_block(block: Branch, writes: Mapping[str, ledger.Entry], error: Failure) -> RunEvent | None:
    """A block that had begun was cut short, whether it was going forward or rolling back."""
    call = block.path.id
    if block.record.status in ("pending", "waiting", "running"):
        return events.StepFailed(step=call, error=error)
    if block.record.status != "done" or not block.rollback_has_begun:
        return None
    if any(inner.path.id in writes for inner in step_tree.walk([block])):
        return events.CompensationFailed(step=call, error=error)
    return events.StepCompensated(step=call)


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
