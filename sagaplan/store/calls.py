"""The record of each call: its arguments, its result and its failed attempts."""

import re
import time
from collections.abc import Collection
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Connection, bindparam, select

from sagaplan.engine.state import StepStatus
from sagaplan.engine.values import Failure, Value
from sagaplan.plan import limits
from sagaplan.plan.jsondata import OverLimit, encode
from sagaplan.store import blobs
from sagaplan.store.database import insert_new, upsert
from sagaplan.store.tables import attempts, calls

_ID = re.compile(r"([^\[/]+)(?:\[(\d+)\]$)?")


class CallRow(BaseModel):
    id: str
    step: str
    item: int | None = None
    tool: str | None = None
    variant: int = 0
    status: StepStatus = "pending"
    attention: bool = False
    attempts: int = 0
    args: Value | None = None
    """For a whole `for_each`, its list."""
    result: Value | None = None
    error: Failure | None = None
    reason: str | None = None
    started_at: float | None = None
    ended_at: float | None = None

    @classmethod
    def blank(cls, call: str) -> "CallRow":
        match = _ID.match(call)
        assert match
        return cls(id=call, step=match[1], item=None if match[2] is None else int(match[2]))


_ALL = select(calls).where(calls.c.run == bindparam("of"))
_SOME = _ALL.where(calls.c.id.in_(bindparam("ids", expanding=True)))


def rows(connection: Connection, run: str, ids: Collection[str] | None = None) -> dict[str, CallRow]:
    found = connection.execute(_ALL if ids is None else _SOME, {"of": run, "ids": list(ids or ())})
    return {row.id: CallRow.model_validate(row._asdict()) for row in found}


def save(connection: Connection, run: str, changed: Collection[CallRow]) -> None:
    upsert(connection, calls, [row.model_dump(mode="json") | {"run": run} for row in changed])


def gather(connection: Connection, run: str, step: str, count: int) -> list[Any]:
    """The results of a `for_each` in order, skipped items left out."""
    query = select(calls.c.result).where(
        calls.c.run == run, calls.c.step == step, calls.c.item < count, calls.c.status == "done"
    )
    values = [Value.model_validate(value) for value in connection.scalars(query.order_by(calls.c.item))]
    if sum(value.size or len(encode(value.data)) for value in values) > limits.RESULT_BYTES:
        raise OverLimit("The items' results add up to more than the limit of 64 MiB. Return less from each.")
    return [blobs.opened(connection, value) for value in values]


def note_failed_attempt(
    connection: Connection, run: str, attempt_id: str, call: str, phase: str, number: int, error: Failure
) -> None:
    row = {"run": run, "id": attempt_id, "call": call, "phase": phase, "number": number, "at": time.time()}
    brief = {"code": error.code, "message": error.message}
    insert_new(connection, attempts, row | {"error": brief})
