"""The address of each `receive` call, and the value that was sent to it.

Whatever changes a run's rows here first locks the run's own row. So a value comes either before the step's
last look or after it, and either before a retry is opened or after it.
"""

import json
import re
import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, func, select

from sagaplan.engine.ids import CallPath
from sagaplan.engine.values import Failure
from sagaplan.errors import NotFound, Refused
from sagaplan.plan import limits
from sagaplan.plan.jsondata import digest, encode
from sagaplan.store import blobs, calls, ledger, runs
from sagaplan.store.database import upsert
from sagaplan.store.runs import RunRow
from sagaplan.store.tables import callbacks

# It has no character that is escaped when the address is put inside another one.
_TOKEN = re.compile("cb_[0-9a-f]{48}")
_OPEN = ("pending", "waiting", "running")
_row = callbacks.c


@dataclass(frozen=True)
class Stored:
    run: str
    outcome: Literal["accepted", "repeat"]
    run_ended: bool
    step_done: bool


def tokens(connection: Connection, run: str, wanted: Collection[str]) -> dict[str, str]:
    """The token of each of these calls, which is made when it is first asked for."""
    runs.get(connection, run, lock=True)
    query = select(_row.call, _row.token).where(
        _row.run == run, _row.call.in_(wanted), _row.token.is_not(None)
    )
    known = dict(connection.execute(query).all())
    new = {call: f"cb_{secrets.token_hex(24)}" for call in wanted if call not in known}
    upsert(connection, callbacks, [{"run": run, "call": call, "token": token} for call, token in new.items()])
    return known | new


def token_of(connection: Connection, run: str, call: str) -> str | None:
    token: str | None = connection.scalar(select(_row.token).where(_this(run, call)))
    return token


def addressee(connection: Connection, token: str, *, lock: bool = False) -> tuple[RunRow, str]:
    """The run and the call that have this address. A retry may have taken it over."""
    query = select(_row.run, _row.call).where(_row.token == token).limit(1)
    if found := _TOKEN.fullmatch(token) and connection.execute(query).first():
        run = runs.get(connection, found.run, lock=lock)
        while run.retried_as:
            run = runs.get(connection, run.retried_as, lock=lock)
        if token_of(connection, run.id, found.call) == token:
            return run, found.call
    raise unknown_address()


def unknown_address() -> NotFound:
    return NotFound("No step receives a value at this address.")


def put_at_address(connection: Connection, token: str, value: Any) -> Stored:
    return _put(connection, *addressee(connection, token, lock=True), value)


def put(connection: Connection, run: str, call: str, value: Any) -> Stored:
    row = runs.get(connection, run, lock=True)
    if row.retried_as:
        raise Refused(
            f"Run {run!r} was retried as {row.retried_as!r}. Send the value to that run.",
            code="ALREADY_RETRIED",
            details={"run": row.retried_as},
        )
    return _put(connection, row, call, value)


def _put(connection: Connection, run: RunRow, call: str, value: Any) -> Stored:
    sent = connection.execute(select(_row.digest, _row.closed_at).where(_this(run.id, call))).first()
    around = {name for path in CallPath.parse(call).ancestry for name in (path.id, path.step_id)}
    records = calls.rows(connection, run.id, around)
    own = records.get(call)
    done = own is not None and own.status == "done"
    if sent and sent.digest == digest(value):
        return Stored(run.id, "repeat", run.ended, done)
    if sent and sent.digest:
        message = f"Step {call!r} of run {run.id!r} was already sent another value, and the first one counts."
        raise Refused(message, code="CONFLICT")
    if run.ended:
        late = done or run.status == "completed"
    else:
        # A person's retry starts the step again, after the look that found nothing.
        timed_out = bool(sent and sent.closed_at and sent.closed_at > ((own and own.started_at) or 0))
        ended = any(one.status not in _OPEN and not one.attention for one in records.values())
        late = timed_out or ended or bool(own and own.variant)
    if late:
        retry = f" To have it listen again: sagaplan resolve {run.id} '{call}' retry"
        hint = retry if own and own.attention and not run.ended else f" See: sagaplan status {run.id}"
        raise Refused(f"Step {call!r} of run {run.id!r} has stopped listening.{hint}", code="TOO_LATE")
    size = len(encode(value))
    if not (own and own.status == "waiting"):
        _require_room(connection, run.id, size)
    _save(connection, run.id, call, value=value, digest=digest(value), buffered=size)
    return Stored(run.id, "accepted", run.ended, done)


def _require_room(connection: Connection, run: str, size: int) -> None:
    query = select(func.count(), func.sum(_row.buffered)).where(_row.run == run, _row.buffered.is_not(None))
    count, total = connection.execute(query).one()
    if count >= limits.BUFFERED_VALUES or (total or 0) + size > limits.BUFFERED_BYTES:
        raise Refused(
            f"Run {run!r} keeps at most {limits.BUFFERED_VALUES:,} values, of {limits.BUFFERED_BYTES >> 20} "
            "MiB in all, that no step has taken yet. Send this one again once its step waits for it.",
            code="BUFFER_FULL",
        )


def look(connection: Connection, run: str, call: str, close_at: float | None) -> tuple[str, Any] | None:
    """The digest and the value that was sent. If there is none, `close_at` makes any later one too late."""
    runs.get(connection, run, lock=True)
    sent = connection.execute(select(_row.digest, _row.value).where(_this(run, call))).first()
    if sent and sent.digest:
        _save(connection, run, call, buffered=None)
        return sent.digest, sent.value
    if close_at:
        _save(connection, run, call, closed_at=close_at)
    return None


def drop_misfit(connection: Connection, run: str, call: str, value_digest: str, fault: str) -> None:
    """Make room for another value, in place of one that came before the plan was known and does not fit."""
    runs.get(connection, run, lock=True)
    this = callbacks.update().where(_this(run, call), _row.digest == value_digest)
    connection.execute(this.values(value=None, digest=None, buffered=None))
    note_misfit(connection, run, call, fault)


def note_misfit(connection: Connection, run: str, call: str, fault: str) -> None:
    """Show the step's first misfit in its status, since the sender was not told what is wrong with it."""
    error = Failure.of("INVALID_VALUE", f"A value was refused, because it does not fit `returns`: {fault}")
    calls.note_failed_attempt(connection, run, f"misfit:{call}", call, "receive", 1, error)


def void(connection: Connection, run: RunRow) -> list[str]:
    """The calls whose address and value a retry of this run does not take over."""
    given = dict(connection.execute(select(_row.call, _row.token).where(_row.run == run.id)).all())
    if not given:
        return []
    standing: set[str] = set()
    for write in ledger.standing(connection, run.chain) if any(given.values()) else ():
        standing.update(_TOKEN.findall(json.dumps(blobs.opened(connection, write.args))))
    # A value that was sent by hand may answer any of the run's writes.
    compensated = bool(ledger.undone(connection, run.id))
    return [call for call, token in given.items() if (token not in standing if token else compensated)]


def hand_on(connection: Connection, old: RunRow, new: str) -> None:
    """Give a retry the addresses and values that still hold. The caller has locked the old run's row."""
    left = set(void(connection, old))
    for row in connection.execute(select(_row.call, _row.token).where(_row.run == old.id)).all():
        if row.call not in left:
            kept = select(_row.value, _row.digest, _row.buffered).where(_this(old.id, row.call))
            sent: Mapping[str, Any] = connection.execute(kept).one()._asdict()
            _save(connection, new, row.call, token=row.token, **sent)


def _this(run: str, call: str) -> ColumnElement[bool]:
    return (_row.run == run) & (_row.call == call)


def _save(connection: Connection, run: str, call: str, **values: Any) -> None:
    upsert(connection, callbacks, [{"run": run, "call": call, **values}])
