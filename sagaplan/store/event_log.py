"""Adding to a run's event log, and keeping the rest of its record in step with it."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, select

from sagaplan.engine.events import PendingEvent
from sagaplan.engine.state import ENDINGS
from sagaplan.engine.values import Failure
from sagaplan.plan.model import Plan
from sagaplan.store import blobs, calls, ledger, runs
from sagaplan.store.calls import CallRow
from sagaplan.store.database import upsert
from sagaplan.store.runs import Progress
from sagaplan.store.tables import events, requests, revisions
from sagaplan.store.tables import runs as runs_table

Entry = tuple[int, PendingEvent]
"""A fact under an id that is the same however often it is sent."""

_STATUS_AFTER: dict[str, Any] = {
    "approval_requested": "waiting",
    "answer_requested": "waiting",
    "step_started": "running",
    "step_polled": "running",
    "step_degraded": "running",
    "step_done": "done",
    "step_failed": "failed",
    "step_unknown": "unknown",
    "step_skipped": "skipped",
    "compensation_started": "compensating",
    "step_compensated": "compensated",
    "compensation_failed": "compensation_failed",
}
_ABOUT_CALLS = {*_STATUS_AFTER, "attention_needed", "resolution", "request_closed"}


_HEAD = (
    select(runs_table.c.last_event, runs_table.c.status)
    .where(runs_table.c.id == bindparam("run"))
    .with_for_update(key_share=True)
)
_KNOWN = select(events.c.uid).where(
    events.c.run == bindparam("run"), events.c.uid.in_(bindparam("uids", expanding=True))
)
_ADD = events.insert()


def append(connection: Connection, run: str, entries: Sequence[Entry]) -> Progress:
    """Number the facts that are new. Any batch may come twice, or overlap an earlier one."""
    if (found := connection.execute(_HEAD, {"run": run}).first()) is None:
        raise runs.missing(connection, run)
    last, status = found
    known = set(connection.scalars(_KNOWN, {"run": run, "uids": [uid for uid, _ in entries]}))
    new = ((uid, _held_to_the_ledger(connection, run, fact)) for uid, fact in entries if uid not in known)
    fresh = list(enumerate(new, last + 1))
    if not fresh:
        return Progress(status, last)
    connection.execute(_ADD, [_event_row(run, number, *entry) for number, entry in fresh])
    _follow_calls(connection, run, [fact for _, (_, fact) in fresh])
    changes: dict[str, Any] = {"last_event": last + len(fresh), "launched": True}
    if status in ENDINGS:
        # Only a Temporal reset makes a run go on after its end.
        changes |= {"status": "running", "result": None, "error": None, "ended_at": None}
    for number, (_, fact) in fresh:
        _follow_requests(connection, run, number, fact)
        changes |= _follow_run(connection, run, fact)
    runs.amend(connection, run, **changes)
    return Progress(changes.get("status", status), changes["last_event"])


def _held_to_the_ledger(connection: Connection, run: str, fact: PendingEvent) -> PendingEvent:
    """After a reset, a workflow may complete on the strength of writes that have since been undone."""
    completes = fact.type == "run_ended" and fact.data["status"] == "completed"
    if completes and (error := ledger.superseded(connection, run)):
        return PendingEvent(
            type="run_ended", at=fact.at, data={"status": "failed", "error": error.model_dump()}
        )
    return fact


def _event_row(run: str, number: int, uid: int, fact: PendingEvent) -> dict[str, Any]:
    return {
        "run": run,
        "number": number,
        "uid": uid,
        "type": fact.type,
        "step": fact.step,
        "at": fact.at,
        "data": fact.data,
        "parts": fact.values,
    }


def _is_about_a_call(fact: PendingEvent) -> bool:
    ignored = fact.data.get("kind") == "plan" or fact.data.get("outcome") == "refused"
    return fact.type in _ABOUT_CALLS and not ignored


def _follow_calls(connection: Connection, run: str, facts: list[PendingEvent]) -> None:
    about = [(fact.step, fact) for fact in facts if fact.step and _is_about_a_call(fact)]
    rows = calls.rows(connection, run, {call for call, _ in about}) if about else {}
    for call, fact in about:
        _follow_call(rows.setdefault(call, CallRow.blank(call)), fact)
    calls.save(connection, run, rows.values())
    if facts[-1].type == "run_ended" and facts[-1].data["status"] == "failed":
        # After a reset, the workflow may have reported as done what was compensated before it.
        undone = calls.rows(connection, run, ledger.undone(connection, run)).values()
        stale = [row.model_copy(update={"status": "compensated"}) for row in undone if row.status == "done"]
        calls.save(connection, run, stale)


def _follow_call(row: CallRow, fact: PendingEvent) -> None:
    data = fact.data
    row.attention = fact.type == "attention_needed"
    row.status = _STATUS_AFTER.get(fact.type, row.status)
    if data.get("closure") == "approved":
        row.status = "pending"
    row.tool = data.get("tool", None if fact.type == "step_degraded" else row.tool)
    row.variant = data.get("variant", row.variant)
    row.attempts = data.get("attempts", row.attempts)
    row.args = fact.values.get("args") or fact.values.get("items") or row.args
    if fact.type == "step_started":
        row.started_at, row.ended_at, row.error = fact.at, None, None
    if fact.type in ("step_done", "step_failed", "step_unknown", "step_skipped"):
        row.result, row.ended_at, row.error = fact.values.get("result"), fact.at, None
    if fact.type == "step_degraded":
        row.reason = data["error"]["message"]
    elif "error" in data:
        row.error = Failure.model_validate(data["error"])
    elif fact.type in ("step_polled", "step_skipped") or (fact.type == "step_done" and not row.variant):
        row.reason = data.get("reason")


def _follow_requests(connection: Connection, run: str, number: int, fact: PendingEvent) -> None:
    data = fact.data
    if fact.type in ("approval_requested", "answer_requested"):
        row: dict[str, Any] = {
            "event": number,
            "step": fact.step,
            **{
                name: data.get(name)
                for name in ("kind", "tool", "reversible", "quorum", "roles", "expires_at")
            },
            **{name: fact.values.get(name) for name in ("args", "prepared")},
            "votes": [],
            "closed": None,
            "closed_by": None,
            "closed_at": None,
            "opened_at": fact.at,
        }
        upsert(connection, requests, [row | {"run": run, "id": data["request"]}])
    elif fact.type == "request_closed":
        closed = {"closed": data["closure"], "closed_by": data.get("content"), "closed_at": fact.at}
        _amend_request(connection, run, data["request"], closed)
    elif fact.type == "decision" and "counted_for" in data:
        _amend_request(connection, run, data["counted_for"], {"votes": data["votes"], "decision_sent": False})
    elif fact.type == "run_ended":
        left_open = requests.update().where(requests.c.run == run, requests.c.closed.is_(None))
        connection.execute(left_open.values(closed="withdrawn", closed_at=fact.at))


def _amend_request(connection: Connection, run: str, request: str, values: dict[str, Any]) -> None:
    connection.execute(requests.update().where(requests.c.run == run, requests.c.id == request), values)


def _follow_run(connection: Connection, run: str, fact: PendingEvent) -> dict[str, Any]:
    data = fact.data
    if fact.type == "run_status":
        return {"status": data["status"]}
    if fact.type == "rollback_started":
        return {"error": data.get("error")}
    if fact.type == "run_ended":
        result = fact.values.get("result")
        return {"status": data["status"], "error": data.get("error"), "result": result, "ended_at": fact.at}
    if fact.type != "plan_accepted":
        return {}
    plan = Plan.model_validate(blobs.opened(connection, fact.values["plan"]))
    outline = [
        {"id": s.id, "kind": s.kind, "tool": s.tool, "description": s.description, "needs": s.needs()}
        for s in plan.steps
    ]
    connection.execute(
        revisions.delete().where(revisions.c.run == run, revisions.c.number >= data["revision"])
    )
    row = {
        "run": run,
        "number": data["revision"],
        **fact.values,
        "outline": outline,
        "at": fact.at,
    }
    connection.execute(
        revisions.insert(), row | {name: data.get(name) for name in ("source", "reasoning", "passed")}
    )
    return {"source": data["source"]}
