"""Reading the requests that runs have put to people."""

import time
from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, not_, or_, select

from sagaplan.engine.decisions import Request
from sagaplan.engine.ids import CallPath
from sagaplan.engine.records import CallRecord
from sagaplan.plan.model import Plan
from sagaplan.plan.policy import ApprovalPolicy
from sagaplan.store import blobs, calls
from sagaplan.store.runs import latest_revision
from sagaplan.store.tables import requests, runs
from sagaplan.store.views import RequestView

_BLOCK_KEYS = ("description", "playbook", "as", "keep", "steps", "result")


def _lapsed() -> ColumnElement[bool]:
    """Past its expiry with no decision on the way, though no worker may have noticed."""
    due = and_(requests.c.expires_at.is_not(None), requests.c.expires_at < time.time())
    return and_(due, not_(requests.c.decision_sent))


def open_requests(
    connection: Connection, run: str | None = None, queue: str | None = None
) -> list[RequestView]:
    query = select(requests, runs.c.actor).join(runs).where(requests.c.closed.is_(None), not_(_lapsed()))
    if run is not None:
        query = query.where(requests.c.run == run)
    if queue is not None:
        query = query.where(runs.c.queue == queue)
    rows = connection.execute(query.order_by(runs.c.created_at, requests.c.event)).all()
    blocks = _Blocks(connection)
    return [
        RequestView.model_validate(
            row._asdict()
            | {"request": row.id, "requester": row.actor, "defaults": row.defaults or []}
            | {"args": blobs.shown(connection, row.args), "prepared": blobs.shown(connection, row.prepared)}
            | {"block": blocks.of(row.run, row.step) if row.kind == "approval" and not row.tool else None}
        )
        for row in rows
    ]


class _Blocks:
    """Finds what a block will do, reading each run's plan once."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._plans: dict[str, tuple[dict[str, Any], dict[str, CallRecord]]] = {}

    def of(self, run: str, call: str) -> dict[str, Any] | None:
        if run not in self._plans:
            revision = latest_revision(self._connection, run)
            plan = Plan.model_validate(blobs.shown(self._connection, revision.plan)) if revision else None
            self._plans[run] = plan.document() if plan else {}, calls.rows(self._connection, run)
        step, records = self._plans[run]
        for name in CallPath.parse(call).names:
            inner = [*step.get("steps", ()), *step.get("fallback", {}).get("steps", ())]
            step = next((one for one in inner if one["id"] == name), {})
        if call in records and records[call].variant:
            step = step.get("fallback", {})
        return {key: step[key] for key in _BLOCK_KEYS if key in step} if "steps" in step else None


def lapsed_steps(connection: Connection, run: str) -> set[str]:
    query = select(requests.c.step).where(requests.c.run == run, requests.c.closed.is_(None), _lapsed())
    return set(connection.scalars(query))


def named(connection: Connection, run: str, name: str) -> list[Request]:
    """A request by its id; or a step's open requests, and if it has none, its latest.

    A step inside a block is named by its call id, or for all items as `people.account`.
    """
    if not name.isprintable():
        return []
    near = requests.c.step.startswith(CallPath.parse(name).names[0], autoescape=True)
    query = select(requests).where(requests.c.run == run, or_(requests.c.id == name, near))
    found = [
        Request(
            row.id,
            row.step,
            row.kind,
            ApprovalPolicy(quorum=row.quorum, roles=row.roles),
            row.expires_at,
            row.votes,
            row.closed,
            row.closed_by,
        )
        for row in connection.execute(query.order_by(requests.c.event))
        if name == row.id or CallPath.parse(row.step).is_named_by(name)
    ]
    return [request for request in found if not request.closed] or found[-1:]


def mark_decision_sent(connection: Connection, run: str, ids: Collection[str]) -> None:
    sent = requests.update().where(
        requests.c.run == run, requests.c.id.in_(ids), requests.c.expires_at.is_not(None)
    )
    connection.execute(sent.values(decision_sent=True))
