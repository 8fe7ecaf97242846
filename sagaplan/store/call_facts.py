"""What is true of a run's calls and is not in their records: their size, and what a retry did to them."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Text, or_, select, type_coerce

from sagaplan.store import ledger, runs, tables
from sagaplan.store.step_tree import Branch, walk


def of(connection: Connection, run: runs.RunRow, branches: Sequence[Branch]) -> dict[str, dict[str, Any]]:
    """For each of these calls, the fields of its `StepView` that its record does not have."""
    facts: dict[str, dict[str, Any]] = {branch.path.id: {} for branch in branches}
    sized = {one.path.id: one for one in branches if _is_list(one) or one.step["kind"] == "wait"}
    for call, data in _starts(connection, run.id, list(sized)).items():
        facts[call]["seconds"] = data.get("seconds")
        if (total := data.get("count")) is not None:
            started = {member.path.item for member in sized[call].members}
            facts[call] |= {"total": total, "not_started": max(0, total - len(started))}
    for call, retry in _undone_later(connection, run, branches).items():
        facts[call]["undone_by"] = retry
    return facts


def _is_list(branch: Branch) -> bool:
    return branch.path.is_step and bool(branch.step.get("each")) and not branch.step.get("loop")


def _starts(connection: Connection, run: str, calls: list[str]) -> dict[str, dict[str, Any]]:
    """The data of the latest `step_started` of each of these lists and timers."""
    if not calls:
        return {}
    log = tables.events.c
    has_size = or_(*(type_coerce(log.data, Text).contains(f'"{key}":') for key in ("count", "seconds")))
    query = select(log.step, log.data).where(log.run == run, log.type == "step_started", has_size)
    query = query.where(log.step == calls[0]) if len(calls) == 1 else query
    latest = dict(connection.execute(query.order_by(log.number)).all())
    return {call: latest[call] for call in calls if call in latest}


def _undone_later(connection: Connection, run: runs.RunRow, branches: Sequence[Branch]) -> dict[str, str]:
    """The calls whose writes a retry compensated, with its id. A block counts once none of its own stands."""
    if not run.retried_as or not (undone := _undone_outside(connection, run.chain)):
        return {}
    standing = {entry.call for entry in ledger.standing(connection, run.chain)}
    found = {}
    for branch in branches:
        inside = [one.path.id for one in walk([branch])]
        retry = next((undone[call] for call in inside if call in undone), None)
        if retry and (branch.path.id in undone or branch.status == "done") and standing.isdisjoint(inside):
            found[branch.path.id] = retry
    return found


def _undone_outside(connection: Connection, chain: list[str]) -> dict[str, str]:
    """The calls that one of these runs made and another run compensated, each with that run."""
    write, undo = tables.ledger, tables.ledger.alias("undo")
    query = select(write.c.call, undo.c.run).join(undo, undo.c.key == write.c.key)
    query = query.where(write.c.phase == "write", write.c.run.in_(chain))
    query = query.where(undo.c.phase == "undo", undo.c.done, undo.c.run.not_in(chain))
    return dict(connection.execute(query).all())
