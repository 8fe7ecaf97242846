"""Continuing a failed or cancelled run as a new one. `engine/resume.py` decides what it keeps."""

from sqlalchemy import Connection, literal, select

from sagaplan.engine import resume
from sagaplan.engine.commands import Inheritance
from sagaplan.errors import Refused
from sagaplan.plan.graph import Graph
from sagaplan.store import blobs, calls, ledger, runs
from sagaplan.store.database import insert
from sagaplan.store.runs import Revision, RunRow
from sagaplan.store.tables import blob_uses


def open_retry(connection: Connection, old_id: str, new: RunRow) -> RunRow:
    """Add the run that continues an old one. `new` gives its id, its salt and its options."""
    old = runs.get(connection, old_id, lock=True)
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
    lineage = old.chain
    if unknown := ledger.unknown_outcomes(connection, lineage):
        raise Refused(
            f"Run {old.id!r} cannot be retried while the outcome of {unknown[0].call!r} is unknown. Find out "
            f"what happened, then say so: sagaplan resolve {old.id} {unknown[0].call} done|fail",
            code="OUTCOME_UNKNOWN",
        )
    _refuse_lost_work(connection, old)
    same = {name: getattr(old, name) for name in ("queue", "goal", "plan", "inputs", "follows")}
    row = runs.create(connection, new.model_copy(update=same | {"retry_of": old.id, "lineage": lineage}))
    runs.amend(connection, old.id, retried_as=row.id)
    uses = select(literal(row.id), blob_uses.c.digest).where(blob_uses.c.run == old.id)
    connection.execute(
        insert(connection, blob_uses).from_select(["run", "digest"], uses).on_conflict_do_nothing()
    )
    return row


def _refuse_lost_work(connection: Connection, old: RunRow) -> None:
    revision = runs.latest_revision(connection, old.id)
    if revision and (call := resume.lost_work(revision.passed, ledger.undone(connection, old.id))):
        raise Refused(
            f"Run {old.id!r} cannot be retried: its revised plan counts on {call!r}, which has been "
            "compensated. Start its goal again.",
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
    standing = ledger.standing(connection, run.lineage)
    salts = {name: runs.get(connection, name).salt for name in {entry.run for entry in standing}}
    writes = {
        one.call: resume.StandingWrite(one.tool, one.variant, one.result, salts[one.run]) for one in standing
    }
    graph = Graph({step["id"]: step["needs"] for step in revision.outline})
    carried = resume.carry_over(graph, revision.passed, calls.rows(connection, earlier), writes)
    calls.save(connection, run.id, carried.records)
    lists = {}
    for step, value in carried.lists.items():
        items = blobs.opened(connection, value)
        lists[step] = (blobs.keep(connection, run.id, items, inline=0), len(items))
    return Inheritance(kept=carried.kept, lists=lists, passed=revision.passed)
