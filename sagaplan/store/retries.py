"""Continuing a failed or cancelled run as a new one. `engine/carryover.py` decides what it keeps."""

from sqlalchemy import Connection, literal, select

from sagaplan.engine import carryover, legacy
from sagaplan.engine.accepted import Inheritance
from sagaplan.engine.saga import Saga
from sagaplan.errors import Refused
from sagaplan.plan.checked import CheckedPlan
from sagaplan.plan.model import Plan
from sagaplan.store import blobs, callbacks, calls, ledger, runs, termination
from sagaplan.store.database import insert
from sagaplan.store.runs import Revision, RunRow
from sagaplan.store.tables import blob_uses

_INHERITED = ("queue", "goal", "plan", "inputs", "follows", "key_id", "schedule")


def open_retry(connection: Connection, old_id: str, new: RunRow) -> RunRow:
    """Add the run that continues an old one. `new` gives its id, its salt and its options."""
    old = runs.get(connection, old_id, lock=True)
    require_retryable(connection, old)
    same = {name: getattr(old, name) for name in _INHERITED}
    row = runs.create(connection, new.model_copy(update=same | {"retry_of": old.id, "lineage": old.chain}))
    runs.amend(connection, old.id, retried_as=row.id)
    callbacks.hand_on(connection, old, row.id)
    uses = select(literal(row.id), blob_uses.c.digest).where(blob_uses.c.run == old.id)
    connection.execute(
        insert(connection, blob_uses).from_select(["run", "digest"], uses).on_conflict_do_nothing()
    )
    return row


def require_retryable(connection: Connection, old: RunRow) -> None:
    """Raise Refused, with the reason, unless a retry of this run may start."""
    if old.retried_as:
        raise Refused(
            f"Run {old.id!r} was already retried. Look at that run: sagaplan status {old.retried_as}",
            code="ALREADY_RETRIED",
            details={"run": old.retried_as},
        )
    if old.status not in ("failed", "cancelled"):
        raise Refused(
            f"Run {old.id!r} is {old.status}. Only a failed or cancelled run can be retried.",
            code="NOT_RETRYABLE",
        )
    if write := termination.unlogged_write(old):
        # The plan itself may be missing, or the list that says which item the write was for.
        raise Refused(
            f"Run {old.id!r} cannot be retried: it was terminated before the events that led to {write!r} "
            "were stored, so a retry could repeat a write. See which writes stand, and start a new run "
            f"for the rest: sagaplan status {old.id}",
            code="NOT_RETRYABLE",
        )
    if unknown := ledger.unknown_outcomes(connection, old.chain):
        # Of a write and its compensation that are both in doubt, `resolve` answers for the later.
        entry = [one for one in unknown if one.call == unknown[0].call][-1]
        what = f"the compensation of {entry.call!r}" if entry.phase == "undo" else repr(entry.call)
        advice = "Wait if a worker is still running it. Otherwise find out" if entry.holder else "Find out"
        raise Refused(
            f"Run {old.id!r} cannot be retried while the outcome of {what} is unknown. {advice} whether the "
            f"{entry.noun} took effect (done) or not (fail), and record that: "
            f"sagaplan resolve {old.id} {entry.call} done|fail",
            code="OUTCOME_UNKNOWN",
        )
    revision = runs.latest_revision(connection, old.id)
    if revision and (call := carryover.lost_work(as_left(connection, old, revision))):
        raise Refused(
            f"Run {old.id!r} cannot be retried: its plan depends on {call!r}, which has been compensated, "
            "and whose step would not run again. Start its goal again.",
            code="NOT_RETRYABLE",
        )


def planned_ancestor(connection: Connection, run: RunRow) -> tuple[str, Revision] | None:
    """The latest earlier run that got as far as a plan, with that plan."""
    for earlier in reversed(run.lineage):
        if revision := runs.latest_revision(connection, earlier):
            return earlier, revision
    return None


def inherit(connection: Connection, run: RunRow, earlier: str, revision: Revision) -> Inheritance:
    """Copy to a new run the records of the calls that it keeps, and return what its engine must know."""
    carried = carryover.carry_over(as_left(connection, runs.get(connection, earlier), revision))
    calls.save(connection, run.id, carried.records)
    lists, unfinished = {}, {}
    for step, (value, kept) in carried.lists.items():
        items = blobs.opened(connection, value)
        lists[step] = (blobs.keep(connection, run.id, items, inline=0), len(items))
        left = [item for index, item in enumerate(items) if index not in kept]
        unfinished[step] = blobs.keep(connection, run.id, left, inline=0)
    return Inheritance(
        kept=carried.kept,
        lists=lists,
        unfinished=unfinished,
        passed=carried.replaced,
        saga=carried.saga,
        locks=carried.locks,
        other_branches=carried.other_branches,
    )


def as_left(connection: Connection, run: RunRow, revision: Revision) -> carryover.EarlierRun:
    standing = ledger.standing(connection, run.chain)
    salts = {name: runs.get(connection, name).salt for name in {entry.run for entry in standing}}
    plan = Plan.model_validate(blobs.opened(connection, revision.plan))
    replans = run.options.failure_policy(plan, revision.source) == "replan"
    return carryover.EarlierRun(
        plan=CheckedPlan(plan),
        saga=revision.saga or _unrecorded_saga(connection, run),
        # Release 0.1.0 listed every failed step, even if no revision had been asked to replace it.
        replaced=revision.passed if revision.saga or replans else [],
        records=calls.rows(connection, run.id),
        standing={
            one.call: carryover.StandingWrite(
                one.tool, one.variant, one.result, salts[one.run], one.made_by_hand
            )
            for one in standing
        },
        compensated=ledger.undone(connection, run.id),
        compensated_by_blocks=ledger.undone(connection, run.id, by_blocks=True),
        void=set(callbacks.void(connection, run)),
    )


def _unrecorded_saga(connection: Connection, run: RunRow) -> Saga:
    revisions = [one for name in run.chain for one in runs.revisions_of(connection, name)]
    if not any(one.number for one in revisions):
        return Saga()
    return legacy.saga_of(
        [(one.number, blobs.opened(connection, one.plan)) for one in revisions],
        [number for name in run.chain for number in ledger.undone(connection, name).values()],
    )
