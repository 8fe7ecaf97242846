"""The record of each call: its arguments, its result and its failed attempts."""

import time
from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, bindparam, or_, select

from sagaplan.engine.ids import CallPath
from sagaplan.engine.records import CallRecord
from sagaplan.engine.values import Failure, Value
from sagaplan.plan import limits
from sagaplan.plan.jsondata import OverLimit, encode
from sagaplan.store import blobs
from sagaplan.store.database import insert_new, upsert
from sagaplan.store.tables import attempts, calls

_ALL = select(calls).where(calls.c.run == bindparam("of"))
_SOME = _ALL.where(calls.c.id.in_(bindparam("ids", expanding=True)))


def rows(connection: Connection, run: str, ids: Collection[str] | None = None) -> dict[str, CallRecord]:
    found = connection.execute(_ALL if ids is None else _SOME, {"of": run, "ids": list(ids or ())})
    return {row.id: CallRecord.model_validate(row._asdict()) for row in found}


def around(connection: Connection, run: str, path: CallPath, *, has_parts: bool) -> dict[str, CallRecord]:
    """The records of a call, of the blocks around it, of its items and, with `has_parts`, of all under it."""
    found = rows(connection, run, [one.id for one in path.ancestry])
    if has_parts or path.is_step:
        starts = (calls.c.id.startswith(start, autoescape=True) for start in path.starts_of_parts)
        under = or_(*starts) if has_parts else calls.c.step == path.id
        for row in connection.execute(_ALL.where(under), {"of": run}):
            found[row.id] = CallRecord.model_validate(row._asdict())
    return found


def needing_attention(connection: Connection, run: str) -> dict[str, str | None]:
    """The calls that wait for a resolution, each with its `attention_id`."""
    query = select(calls.c.id, calls.c.attention_id).where(calls.c.run == run, calls.c.attention)
    return dict(connection.execute(query).all())


def save(connection: Connection, run: str, changed: Collection[CallRecord]) -> None:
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


def failures(connection: Connection, run: str, step: str) -> list[dict[str, Any]]:
    """The items that a `for_each` left out, as `failures(step)` gives them."""
    query = select(calls.c.item, calls.c.error).where(
        calls.c.run == run, calls.c.step == step, calls.c.left_out
    )
    if not (found := connection.execute(query.order_by(calls.c.item)).all()):
        return []
    items = blobs.opened(connection, rows(connection, run, [step])[step].args)
    return [
        {
            "index": index,
            "item": items[index],
            "error": {key: error[key] for key in ("code", "message", "step")},
        }
        for index, error in found
    ]


def note_failed_attempt(
    connection: Connection, run: str, attempt_id: str, call: str, phase: str, number: int, error: Failure
) -> None:
    row = {"run": run, "id": attempt_id, "call": call, "phase": phase, "number": number, "at": time.time()}
    brief = {"code": error.code, "message": error.message}
    insert_new(connection, attempts, row | {"error": brief})
