"""Reading runs and their events. None of this needs a worker."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, get_args

from sqlalchemy import ColumnElement, Connection, bindparam, func, select, tuple_

from sagaplan.engine import machine
from sagaplan.engine.decisions import Action
from sagaplan.engine.events import Event, StepFailed
from sagaplan.engine.ids import CallPath
from sagaplan.engine.values import Failure
from sagaplan.plan.sealed import masked
from sagaplan.store import blobs, calls, ledger, requests, runs, step_tree, tables
from sagaplan.store.step_tree import Branch
from sagaplan.store.views import FailedAttempt, FailedItem, RevisionView, RunSummary, RunView, StepView, Usage

EVENT_RESULT_BYTES = 1 << 20

_tried, _spent = tables.attempts.c, tables.model_calls.c
_FAILED = select(tables.attempts).where(_tried.run == bindparam("of")).order_by(_tried.at)
_USAGE = select(func.count(), func.sum(_spent.input_tokens), func.sum(_spent.output_tokens)).where(
    _spent.run == bindparam("of")
)


def view(connection: Connection, run: str, *, values: bool = True) -> RunView:
    """Without `values`, the steps come without their arguments and results."""
    row = runs.get(connection, run)
    revision = runs.latest_revision(connection, run)
    rows = calls.rows(connection, run)
    for step in () if row.ended else requests.lapsed_steps(connection, run) & rows.keys():
        machine.follow(rows[step], StepFailed(step=step))
        rows[step].error = Failure(code="APPROVAL_EXPIRED", message="Nobody decided in time.", step=step)
    asked = [] if row.ended else requests.open_requests(connection, run)
    branches = list(step_tree.walk(step_tree.arrange(revision.outline if revision else [], rows)))
    failed = _failed_attempts(connection, run)
    attention = [call.id for call in rows.values() if call.attention and not row.ended]
    actions = _actions(connection, run, attention)
    return RunView.model_validate(
        row.model_dump(exclude={"plan", "inputs"})
        | {
            "actor": row.options.actor.name,
            "result": blobs.shown(connection, row.result),
            "standing": list(dict.fromkeys(e.call for e in ledger.standing(connection, row.chain))),
            "steps": [
                _step(connection, one, failed[one.path.id], actions.get(one.path.id, []), values)
                for one in branches
            ],
            "failed_items": [item for one in branches for item in _failed_items(connection, one)],
            "approvals": [request for request in asked if request.kind != "question"],
            "questions": [request for request in asked if request.kind == "question"],
            "attention": attention,
            "usage": usage(connection, run),
            "revision": revision.number if revision else None,
        }
    )


def _step(
    connection: Connection, branch: Branch, failed: list[FailedAttempt], actions: list[Action], values: bool
) -> StepView:
    row, path, step = branch.record, branch.path, branch.step
    tried = max((one.number for one in failed if one.phase != "undo"), default=0)
    fields = vars(row) | {
        "status": branch.status,
        "parent": branch.parent,
        "kind": "tool" if row.tool and not path.is_step else step["kind"],
        "attempts": max(row.attempts, tried, int(branch.status == "running" and row.tool is not None)),
        "failed_attempts": failed,
        "degraded": row.variant > 0 or any(member.record.left_out for member in branch.members),
        "reason": masked(row.reason),
        "left_out": bool(row.left_out),
        "actions": actions,
        "awaits": branch.awaits,
        "args": blobs.shown(connection, row.args) if values else None,
        "result": blobs.shown(connection, row.result) if values else None,
    }
    if path.is_step:
        needs = [CallPath(name, block=path.block).id for name in step["needs"]]
        fields |= {"description": step["description"], "needs": needs, "loop": step.get("loop", False)}
    return StepView.model_validate(fields)


def _failed_items(connection: Connection, whole: Branch) -> list[FailedItem]:
    if not (left_out := [member.record for member in whole.members if member.record.left_out]):
        return []
    items = blobs.shown(connection, whole.record.args) or []
    return [
        FailedItem(id=one.id, step=one.step, index=one.item, item=items[one.item], error=one.error)
        for one in left_out
        if one.error and one.item is not None and one.item < len(items)
    ]


def _actions(connection: Connection, run: str, calls: list[str]) -> dict[str, list[Action]]:
    """The resolutions that each of these calls will take."""
    log = tables.events.c
    query = select(log.step, log.data).where(log.run == run, log.type == "attention_needed")
    latest = dict(connection.execute(query.order_by(log.number)).all()) if calls else {}
    return {
        call: [one for one in get_args(Action) if one != "retry" or latest.get(call, {}).get("retry", True)]
        for call in calls
    }


def _failed_attempts(connection: Connection, run: str) -> defaultdict[str, list[FailedAttempt]]:
    found: defaultdict[str, list[FailedAttempt]] = defaultdict(list)
    for row in connection.execute(_FAILED, {"of": run}):
        found[row.call].append(FailedAttempt(phase=row.phase, number=row.number, at=row.at, **row.error))
    return found


def usage(connection: Connection, run: str) -> Usage:
    count, taken, given = connection.execute(_USAGE, {"of": run}).one()
    return Usage(model_calls=count, input_tokens=taken or 0, output_tokens=given or 0)


def revisions(connection: Connection, run: str) -> list[RevisionView]:
    runs.progress(connection, run)
    return [
        RevisionView.model_validate(one.model_dump() | {"plan": blobs.shown(connection, one.plan)})
        for one in runs.revisions_of(connection, run)
    ]


def events(
    connection: Connection, run: str, after: int = 0, limit: int = 500, types: Collection[str] | None = None
) -> list[Event]:
    log = tables.events.c
    query = select(tables.events).where(log.run == run, log.number > after).order_by(log.number).limit(limit)
    found = []
    for row in connection.execute(query if types is None else query.where(log.type.in_(types))).all():
        data = masked(row.data) | {name: _part(connection, name, part) for name, part in row.parts.items()}
        found.append(Event(run=run, number=row.number, type=row.type, at=row.at, step=row.step, data=data))
    return found


def _part(connection: Connection, name: str, part: dict[str, Any]) -> Any:
    if name == "result" and part.get("size", 0) > EVENT_RESULT_BYTES:
        return {"omitted_bytes": part["size"]}
    return blobs.shown(connection, part)


def summaries(
    connection: Connection,
    *,
    statuses: Collection[str] = (),
    queue: str | None = None,
    before: str | None = None,
    limit: int = 50,
    where: ColumnElement[bool] | None = None,
) -> list[RunSummary]:
    """Newest first. `before` is the id of the last run of the page before."""
    table = tables.runs.c
    query = select(*(table[name] for name in RunSummary.model_fields))
    if statuses:
        query = query.where(table.status.in_(statuses))
    if queue is not None:
        query = query.where(table.queue == queue)
    if before is not None:
        query = query.where(
            tuple_(table.created_at, table.id) < (runs.get(connection, before).created_at, before)
        )
    if where is not None:
        query = query.where(where)
    rows = connection.execute(query.order_by(table.created_at.desc(), table.id.desc()).limit(limit))
    return [RunSummary.model_validate(row._asdict()) for row in rows]
