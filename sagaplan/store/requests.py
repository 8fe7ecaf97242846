"""Reading the requests that runs have put to people."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache, partial
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, and_, not_, select

from sagaplan.engine.decisions import Deciders, Request
from sagaplan.engine.ids import CallPath, is_request_id
from sagaplan.errors import NotFound
from sagaplan.plan.model import Plan
from sagaplan.plan.policy import ApprovalPolicy
from sagaplan.store import blobs, calls
from sagaplan.store.runs import latest_revision
from sagaplan.store.tables import requests, runs
from sagaplan.store.views import WHOLE, RequestView

_BLOCK_KEYS = ("description", "playbook", "as", "keep", "steps", "result")


def _lapsed() -> ColumnElement[bool]:
    """Past its expiry with no decision on the way, though no worker may have noticed."""
    due = and_(requests.c.expires_at.is_not(None), requests.c.expires_at < time.time())
    return and_(due, not_(requests.c.decision_sent))


def is_open() -> ColumnElement[bool]:
    return and_(requests.c.closed.is_(None), not_(_lapsed()))


OLDEST_FIRST = (runs.c.created_at, runs.c.id, requests.c.event)


def open_requests(
    connection: Connection,
    run: str | None = None,
    queue: str | None = None,
    *,
    where: ColumnElement[bool] | None = None,
    allowance: blobs.Allowance | None = None,
) -> list[RequestView]:
    """Oldest first. Without an allowance, every value is whole."""
    query = select(requests, runs.c.actor).join(runs).where(is_open())
    if run is not None:
        query = query.where(requests.c.run == run)
    if queue is not None:
        query = query.where(runs.c.queue == queue)
    if where is not None:
        query = query.where(where)
    rows = connection.execute(query.order_by(*OLDEST_FIRST)).all()
    allowance = allowance or blobs.Allowance(blobs.Reader(connection), WHOLE.requests)
    blocks = _Blocks(connection, [row for row in rows if row.kind == "approval" and not row.tool])
    found = []
    for row in rows:
        values, omitted = allowance.shown(args=row.args, prepared=row.prepared)
        block, size = blocks.of(row)
        if not allowance.take(size):
            block, omitted = None, [*omitted, "block"]
        fields = {"request": row.id, "requester": row.actor, "defaults": row.defaults or []}
        fields |= deciders_of(row).model_dump()
        found.append(
            RequestView.model_validate(row._asdict() | fields | values | {"block": block, "omitted": omitted})
        )
    return found


def open_request(connection: Connection, run: str, request: str) -> RequestView:
    """One open request, with its values whole."""
    found = open_requests(connection, run, where=requests.c.id == request) if is_request_id(request) else []
    if not found:
        raise NotFound(
            f"Run {run!r} has no open request {request[:200]!r}. The open ones are listed at /v1/approvals.",
            code="STALE_REQUEST",
        )
    return found[0]


def deciders_of(row: Row[*tuple[Any, ...]]) -> Deciders:
    return Deciders(roles=row.roles, by=row.named or (), barred=row.barred or ())


class _Blocks:
    """Finds what the blocks of some requests will do, reading each run's plan once."""

    def __init__(self, connection: Connection, asking: Sequence[Row[Any]]) -> None:
        self._found: dict[tuple[str, str], tuple[dict[str, Any] | None, int]] = {}
        by_run: defaultdict[str, list[Row[Any]]] = defaultdict(list)
        for row in asking:
            by_run[row.run].append(row)
        for run, rows in by_run.items():
            revision = latest_revision(connection, run)
            plan = Plan.model_validate(blobs.shown(connection, revision.plan)).document() if revision else {}
            records = calls.rows(connection, run, {row.step for row in rows})
            describe = cache(partial(_block, plan))
            for row in rows:
                fell_back = row.step in records and records[row.step].variant > 0
                self._found[run, row.id] = describe(CallPath.parse(row.step).names, fell_back)

    def of(self, request: Row[Any]) -> tuple[dict[str, Any] | None, int]:
        return self._found.get((request.run, request.id), (None, 0))


def _block(
    plan: dict[str, Any], names: tuple[str, ...], fell_back: bool
) -> tuple[dict[str, Any] | None, int]:
    """What a block will do, and its size if that counts as large."""
    step = plan
    for name in names:
        inner = [*step.get("steps", ()), *step.get("fallback", {}).get("steps", ())]
        step = next((one for one in inner if one["id"] == name), {})
    if fell_back:
        step = step.get("fallback", {})
    block = {key: step[key] for key in _BLOCK_KEYS if key in step} if "steps" in step else None
    return block, blobs.pack_value(block, {}).size


def lapsed_steps(connection: Connection, run: str) -> set[str]:
    query = select(requests.c.step).where(requests.c.run == run, requests.c.closed.is_(None), _lapsed())
    return set(connection.scalars(query))


def named(connection: Connection, run: str, name: str) -> list[Request]:
    """A request by its id; or a step's open requests, and if it has none, its latest.

    A step inside a block is named by its call id, or for all items as `people.account`.
    """
    if not name.isprintable():
        return []
    path, query = CallPath.parse(name), select(requests).where(requests.c.run == run)
    rows = connection.execute(query.where(requests.c.id == name)).all() if is_request_id(name) else []
    if not rows:
        start = path.names[0] if name == path.name_in_plan else name
        near = requests.c.step.startswith(start, autoescape=True) if path.is_step else requests.c.step == name
        rows = connection.execute(query.where(near).order_by(requests.c.event)).all()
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
            tuple(row.named or ()),
            tuple(row.barred or ()),
        )
        for row in rows
        if name == row.id or CallPath.parse(row.step).is_named_by(name)
    ]
    return [request for request in found if not request.closed] or found[-1:]


def mark_decision_sent(connection: Connection, run: str, ids: Collection[str]) -> None:
    sent = requests.update().where(
        requests.c.run == run, requests.c.id.in_(ids), requests.c.expires_at.is_not(None)
    )
    connection.execute(sent.values(decision_sent=True))
