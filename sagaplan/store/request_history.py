"""What has become of requests: who decided on them and why, and the edits that led to them."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import Connection, Row, select

from sagaplan.engine.decisions import Closure, RequestKind
from sagaplan.plan.sealed import masked
from sagaplan.store import blobs, requests, tables

_requests, _log = tables.requests.c, tables.events.c


class DecisionView(BaseModel, frozen=True):
    by: str
    verdict: str
    reason: str | None = None
    at: datetime


class EditView(DecisionView, frozen=True):
    before: Any = Field(description="The arguments that the editor was shown.")


class RequestHistory(BaseModel, frozen=True):
    run: str
    request: str
    step: str
    kind: RequestKind
    closed: Closure | None = Field(description="Null while it is open.")
    decisions: list[DecisionView] = Field(description="The decisions that counted, oldest first.")
    edits: list[EditView] = Field(description="The edits that led to its arguments, oldest first.")
    replaced_by: str | None = Field(description="If it was edited, the request that the last edit made.")


def histories(connection: Connection, run: str, ids: Collection[str]) -> list[RequestHistory]:
    """The histories of those of these requests that the run has."""
    steps = select(_requests.step).where(
        _requests.run == run, _requests.id.in_([one for one in ids if one.isprintable()])
    )
    query = select(tables.requests).where(_requests.run == run, _requests.step.in_(steps))
    by_step: defaultdict[str, list[Row[Any]]] = defaultdict(list)
    for row in connection.execute(query.order_by(_requests.event)):
        by_step[row.step].append(row)
    touched = {step for step, rows in by_step.items() if any(row.closed or row.votes for row in rows)}
    decisions, lapsed = _decisions(connection, run, touched), requests.lapsed_steps(connection, run)

    def history(earlier: list[Row[Any]], row: Row[Any], later: list[Row[Any]]) -> RequestHistory:
        edits: list[EditView] = []
        while earlier and (edited := earlier.pop()).closed == "edited":
            before = blobs.shown(connection, edited.args)
            edits[:0] = [EditView(before=before, **dict(one)) for one in decisions[edited.id][-1:]]
        successor = next((one.id for one in later if one.closed != "edited"), None)
        return RequestHistory(
            run=run,
            request=row.id,
            step=row.step,
            kind=row.kind,
            closed=row.closed or ("expired" if row.step in lapsed else None),
            decisions=decisions[row.id],
            edits=edits,
            replaced_by=successor if row.closed == "edited" else None,
        )

    return [
        history(rows[:at], row, rows[at + 1 :])
        for rows in by_step.values()
        for at, row in enumerate(rows)
        if row.id in ids
    ]


def _decisions(connection: Connection, run: str, steps: set[str]) -> defaultdict[str, list[DecisionView]]:
    """By request. An approval with edits is a decision on both the old request and the new one."""
    query = select(_log.at, _log.data).where(_log.run == run, _log.type == "decision", _log.step.in_(steps))
    found: defaultdict[str, list[DecisionView]] = defaultdict(list)
    for at, data in connection.execute(query.order_by(_log.number)) if steps else ():
        if data["outcome"] in ("accepted", "counted"):
            decision = DecisionView.model_validate(masked(data) | {"at": at})
            for request in {data["request"], data.get("counted_for") or data["request"]}:
                found[request].append(decision)
    return found
