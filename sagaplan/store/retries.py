"""Continuing a failed or cancelled run as a new one: what it keeps."""

from collections import defaultdict
from graphlib import TopologicalSorter

from sqlalchemy import Connection, literal, select

from sagaplan.engine.commands import Inheritance, KeptCalls
from sagaplan.engine.values import Value
from sagaplan.errors import Refused
from sagaplan.store import blobs, calls, ledger, runs
from sagaplan.store.calls import CallRow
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
    if unknown := ledger.in_doubt(connection, lineage):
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
    """A revision that went round a half-finished step counted on what that step had done."""
    if revision := runs.latest_revision(connection, old.id):
        for call in ledger.undone(connection, old.id):
            if CallRow.blank(call).step in revision.passed:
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
    """Copy over the calls that still hold: standing writes, and results that rest on nothing undone."""
    old = calls.rows(connection, earlier)
    writes = {entry.call: entry for entry in ledger.standing(connection, run.lineage)}
    salts = {name: runs.get(connection, name).salt for name in {entry.run for entry in writes.values()}}
    for name, entry in writes.items():
        # The ledger may know of a write whose end the run never recorded.
        done = {
            "status": "done",
            "tool": entry.tool,
            "variant": entry.variant,
            "result": entry.result or Value(),
        }
        old[name] = old.get(name, CallRow.blank(name)).model_copy(
            update=done | {"error": None, "attention": False}
        )
    items: defaultdict[str, list[CallRow]] = defaultdict(list)
    for row in old.values():
        if row.item is not None:
            items[row.step].append(row)

    needs = {step["id"]: step["needs"] for step in revision.outline}
    again: set[str] = set()
    kept: list[CallRow] = []
    carried: list[CallRow] = []
    lists = {}
    for step in TopologicalSorter(needs).static_order():
        if step in revision.passed:
            kept += [row for row in (*items[step], old.get(step)) if row and row.id in writes]
            continue
        sound = again.isdisjoint(needs[step])
        whole = old.get(step, CallRow.blank(step))
        held = [row for row in items[step] if row.id in writes or (sound and row.status == "done")]
        intact = len(held) == sum(row.status != "skipped" for row in items[step])
        kept += held
        if step in writes or (whole.status == "done" and intact and (sound or held)):
            kept.append(whole)
            continue
        if not (sound and whole.status == "skipped"):
            again.add(step)
        if held and whole.args:
            listed = blobs.opened(connection, whole.args)
            lists[step] = (blobs.keep(connection, run.id, listed, inline=0), len(listed))
            # If this run too ends before the step starts, the next one must still find the list.
            carried.append(CallRow(id=step, step=step, tool=whole.tool, args=whole.args))
    carried += [old[name] for name in revision.passed if name in old and name not in writes]
    calls.save(connection, run.id, kept + carried)
    made_by = {name: salts[entry.run] for name, entry in writes.items()}
    return Inheritance(kept=_grouped(kept, made_by), lists=lists, passed=revision.passed)


def _grouped(rows: list[CallRow], salts: dict[str, str]) -> list[KeptCalls]:
    wholes = []
    groups: defaultdict[KeptCalls, list[int]] = defaultdict(list)
    for row in rows:
        kept = KeptCalls(step=row.step, tool=row.tool, salt=salts.get(row.id), variant=row.variant)
        if row.item is None:
            wholes.append(kept)
        else:
            groups[kept].append(row.item)
    return wholes + [kept.model_copy(update={"indices": sorted(items)}) for kept, items in groups.items()]
