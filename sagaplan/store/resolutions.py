"""Entering in the ledger what a person says became of a write or of its compensation."""

from sqlalchemy import Connection, select

from sagaplan.engine import events, machine
from sagaplan.engine.commands import RecordResolution, Resolved, ResolvedAs
from sagaplan.engine.decisions import Resolution, SignalResult, refusal, result_needed, stale_resolution
from sagaplan.engine.ids import CallPath, attention_id
from sagaplan.engine.records import CallRecord
from sagaplan.engine.values import Value
from sagaplan.plan.checked import CheckedPlan
from sagaplan.plan.expr.conditions import json_equal
from sagaplan.plan.jsondata import digest
from sagaplan.plan.model import Plan
from sagaplan.store import blobs, calls, ledger, runs, tables
from sagaplan.store.liveness import Attempts, running_attempts

_NEW_ATTEMPT = ("step_started", "compensation_started")

_FINDINGS: dict[ResolvedAs, tuple[ledger.Phase, bool | None]] = {
    "done": ("write", True),
    "no_effect": ("write", False),
    "given_up": ("write", None),
    "undone": ("undo", True),
    "undo_given_up": ("undo", None),
}
"""What each is about, and whether that happened."""


def record(connection: Connection, run: str, command: RecordResolution, result: Value | None) -> Resolved:
    """A success that the ledger already has overrules a resolution that says anything else."""
    assert command.key
    phase, happened = _FINDINGS[command.finding]
    same = {
        name: getattr(command, name) for name in ("call", "tool", "variant", "revision", "args", "prepared")
    }
    wanted = ledger.Entry(key=command.key, phase=phase, run=run, result=result, **same)
    if phase == "write" and command.args:
        wanted.args_digest = wanted.given_digest = digest(blobs.opened(connection, command.args))
    if (success := ledger.resolve(connection, wanted, happened=happened)) is None:
        return Resolved(value=result)
    same_result = result is None or json_equal(
        *(blobs.opened(connection, one) for one in (result, success.result))
    )
    return Resolved(value=success.result, overruled=not (happened and same_result))


def resolve_after_end(
    connection: Connection, run: str, resolution: Resolution, dead: Attempts = frozenset()
) -> SignalResult:
    """Resolve an unknown outcome that outlived its run, so that the run can be retried.

    An attempt outlives a terminated workflow. Unless it is among the `dead`, its effect may be yet to come.
    """
    row = runs.get(connection, run, lock=True)
    unknown = [one for one in ledger.unknown_outcomes(connection, row.chain) if one.call == resolution.step]
    if not unknown:
        return refusal(
            "NOT_RESOLVABLE",
            f"Run {run!r} has ended, and the outcome of {resolution.step!r} is already known. "
            f"See it: sagaplan status {run}",
        )
    if resolution.attention_id not in (None, _latest_attention(connection, run, resolution.step)):
        return stale_resolution(resolution.step)
    if resolution.action not in ("done", "fail"):
        return refusal(
            "NOT_RESOLVABLE",
            f"Run {run!r} has ended. Resolve the step with done or fail, then retry the run.",
        )
    if not running_attempts(connection, run, resolution.step) <= dead:
        return refusal(
            "NOT_RESOLVABLE",
            f"A worker is still running {resolution.step!r}, and will record its outcome. Wait for that.",
        )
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
    effect = f"The {entry.noun} {'took' if happened else 'had no'} effect."
    return SignalResult(outcome="accepted", message=f"Resolved {entry.call!r}: {resolution.action}. {effect}")


def _latest_attention(connection: Connection, run: str, call: str) -> str | None:
    log = tables.events.c
    asked = select(log.at).where(log.run == run, log.type == "attention_needed", log.step == call)
    if (at := connection.scalar(asked.order_by(log.number.desc()).limit(1))) is None:
        return None
    # An attempt that a person's `retry` began may have ended with the run, and asked nobody.
    tried = select(log.at).where(log.run == run, log.step == call, log.type.in_(_NEW_ATTEMPT), log.at > at)
    return None if connection.scalar(tried.limit(1)) else attention_id(call, at)


def _is_read(connection: Connection, entry: ledger.Entry) -> bool:
    if (revision := runs.latest_revision(connection, entry.run)) is None:
        return False
    plan = CheckedPlan(Plan.model_validate(blobs.opened(connection, revision.plan)))
    return plan.is_read(CallPath.parse(entry.call).names)
