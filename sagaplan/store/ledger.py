"""The write ledger. It alone decides whether a write or a compensation may make an attempt.

An attempt is claimed before it runs and recorded after. While it runs, its holder keeps raising `beat`;
a claim whose beat has stopped belongs to a dead worker, and leaves the outcome unknown.
"""

import time
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, and_, bindparam, exists, or_, select, union_all

from sagaplan.engine.commands import Outcome
from sagaplan.engine.ids import CallPath
from sagaplan.engine.values import Failure, Value
from sagaplan.store import blobs, calls
from sagaplan.store.claims import ClaimRequest as ClaimRequest
from sagaplan.store.claims import Entry as Entry
from sagaplan.store.claims import Granted as Granted
from sagaplan.store.claims import Phase as Phase
from sagaplan.store.claims import Running as Running
from sagaplan.store.database import insert_new
from sagaplan.store.tables import attempts, ledger, runs

_LOST = Failure(code="WORKER_LOST", message="The worker stopped during the attempt.")
_OVERTAKEN = Failure(
    code="WORKER_LOST",
    message="The write was taken for dead, but ended after its compensation began.",
)
_BEAT_TRIES, _BEAT_PAUSE_SECONDS = 10, 0.03

_THIS = and_(ledger.c.key == bindparam("the_key"), ledger.c.phase == bindparam("the_phase"))
_FIND = select(ledger).where(_THIS).with_for_update()
_SAVE = ledger.update().where(_THIS)
# No compensation has a digest. Saying so lets the index skip the run's writes.
_ROLLED_BACK = exists().where(
    ledger.c.run == bindparam("run"),
    ledger.c.args_digest.is_(None),
    ledger.c.phase == "undo",
    or_(ledger.c.scope.is_(None), ledger.c.scope.in_(bindparam("scopes", expanding=True))),
)
_RETRIED_AS = select(runs.c.retried_as).where(runs.c.id == bindparam("run"))
_SUPERSEDED = select(_ROLLED_BACK, _RETRIED_AS.scalar_subquery())
_CLOSED = (
    select(runs.c.closed_execution)
    .where(runs.c.id == bindparam("run"))
    .with_for_update(read=True, key_share=True)
)
_FAILURE = select(attempts.c.error).where(
    attempts.c.run == bindparam("run"), attempts.c.id == bindparam("holder")
)
_LINEAGE = select(runs.c.lineage).where(runs.c.id == bindparam("run"))


def claim(
    connection: Connection, request: ClaimRequest, refusal: Failure | None, dead: Running | None
) -> Granted | Running | Outcome:
    """`refusal` is why the worker could not make an attempt; `dead` is a claim that was seen to stop."""
    undoing = request.wanted.phase == "undo"
    if not undoing and (write := _add(connection, request.wanted)):
        # Nobody can have compensated a write that had no row.
        undo = None
    elif write := _find(connection, request.wanted.key, "write"):
        undo = _lock(connection, request.wanted) if undoing else _find(connection, write.key, "undo")
    else:
        return Outcome(status="failed", error=Failure.of("NOT_IN_LEDGER", "The store has lost this write."))
    entry = undo if undoing and undo else write
    if entry.holder == request.holder:
        return _renewed(connection, entry, write)
    for held in filter(None, (write, undo)):
        if held.holder and Running(held.holder, held.beat) != dead:
            return Running(held.holder, held.beat)
        if held.holder:
            _note_failure(connection, held, _LOST, outcome_unknown=True, final=False)
    if undo and not undoing:
        return _compensated(undo)
    if entry.run != request.wanted.run:
        return _take_over(connection, entry, request, refusal)
    if request.withdrawn:
        entry = write = _withdrawn(connection, entry, request.execution, request.order)
    ordered = request.order > entry.orders and not entry.done
    if ordered:
        entry.orders, entry.attempts_before_order, entry.final = request.order, entry.attempts, False
    if outcome := _final_outcome(entry, request):
        return outcome
    if not undoing and not entry.outcome_unknown:
        entry = write = entry.model_copy(update=_asked_for(request.wanted))
        refusal = superseded(connection, entry.run, request.scopes) or repeated(connection, entry) or refusal
    else:
        refusal = _retried(connection, request.wanted.run) or refusal
    if refusal:
        entry.error, entry.final = refusal, True
        _save(connection, entry)
        return _outcome(entry)
    if connection.scalar(_CLOSED, {"run": entry.run}) == request.execution:
        # The workflow was terminated while this activity was on its way, and its locks have been freed.
        return Outcome(status="stopped", attempts=entry.attempts)
    if not request.may_begin:
        return Outcome(status="again", attempts=entry.attempts)
    entry.holder, entry.attempts = request.holder, entry.attempts + 1
    if entry.error == _OVERTAKEN:
        entry.error = _LOST
    _save(connection, entry)
    return Granted(entry.attempts, write)


def hold_back_claims(connection: Connection, run: str) -> bool:
    """Wait for the attempts that are being claimed, and make later ones wait for this transaction.

    They then see the `closed_execution` that it sets. Returns whether the run exists.
    """
    return connection.scalar(select(runs.c.id).where(runs.c.id == run).with_for_update()) is not None


def _take_over(
    connection: Connection, undo: Entry, request: ClaimRequest, refusal: Failure | None
) -> Granted | Running | Outcome:
    """A retry starts afresh on a compensation that an earlier run gave up."""
    if undo.done:
        return _outcome(undo)
    if retried := _retried(connection, request.wanted.run):
        return Outcome(status="failed", error=retried)
    undo.run, undo.orders, undo.attempts_before_order, undo.final = (
        request.wanted.run,
        0,
        undo.attempts,
        False,
    )
    undo.scope = request.wanted.scope
    _save(connection, undo)
    return claim(connection, request, refusal, None)


def _asked_for(wanted: Entry) -> dict[str, object]:
    return {
        name: getattr(wanted, name)
        for name in ("tool", "variant", "revision", "args", "args_digest", "given_digest", "prepared")
    }


def _final_outcome(entry: Entry, request: ClaimRequest) -> Outcome | None:
    """The outcome, unless another attempt may be made."""
    made = entry.attempts - entry.attempts_before_order
    if (
        entry.done
        or entry.final
        or made >= request.attempts
        or (entry.outcome_unknown and made and not request.repeatable)
    ):
        return _outcome(entry)
    if entry.withdrawn_by == request.execution and not entry.outcome_unknown:
        return Outcome(status="stopped", attempts=entry.attempts)
    return None


def _outcome(entry: Entry) -> Outcome:
    if entry.done:
        return Outcome(value=entry.result, attempts=entry.attempts)
    return Outcome(
        status="unknown" if entry.outcome_unknown else "failed", error=entry.error, attempts=entry.attempts
    )


def _compensated(undo: Entry) -> Outcome:
    message = "This write's compensation began before a reset, so it cannot run again. Retry the run instead."
    return Outcome(
        status="failed" if undo.done else "unknown", error=Failure.of("ALREADY_COMPENSATED", message)
    )


def superseded(connection: Connection, run: str, scopes: Sequence[str] = ()) -> Failure | None:
    """Why a run can go no further forward in these scopes. Only a Temporal reset makes one try."""
    rolled_back, retry = connection.execute(_SUPERSEDED, {"run": run, "scopes": list(scopes)}).one()
    if rolled_back:
        what = "The rollback of this block, or of its run," if scopes else "This run's rollback"
        message = f"{what} began before a reset, so it cannot go on. Retry the run instead."
        return Failure.of("ALREADY_COMPENSATED", message)
    return _retried_as(retry)


def _retried(connection: Connection, run: str) -> Failure | None:
    return _retried_as(connection.scalar(_RETRIED_AS, {"run": run}))


def _retried_as(retry: str | None) -> Failure | None:
    if retry is None:
        return None
    return Failure.of(
        "ALREADY_RETRIED", f"This run was retried as {retry!r}, which now answers for its writes."
    )


def repeated(connection: Connection, entry: Entry) -> Failure | None:
    """Refuse a write that another revision of the saga has made.

    Two calls are the same write if they, or the calls for which they fell back, have one tool and arguments.
    """
    chain = [*connection.scalar(_LINEAGE, {"run": entry.run}), entry.run]
    step = CallPath.parse(entry.call).names[0]
    variants = [entry.model_dump(include={"tool", "args_digest", "given_digest"})]
    if entry.variant:
        variants += [
            row._asdict() for row in connection.execute(_VARIANTS, {"run": entry.run, "call": entry.call})
        ]
    for variant in variants:
        for call in connection.scalars(_SAME_WRITE, variant | {"chain": chain, "revision": entry.revision}):
            # The items of one `for_each` may be alike, also when a revision has written the step again.
            if CallPath.parse(call).names[0] != step:
                message = f"{call!r} made this write with these arguments, and it stands."
                return Failure.of("REPEATED_ACTION", message)
    return None


def succeed(
    connection: Connection, request: ClaimRequest, result: Value | None, pending_blobs: blobs.PendingBlobs
) -> Outcome | None:
    entry = _lock(connection, request.wanted)
    if entry.holder == request.holder:
        entry.holder = None
    else:
        _doubt_compensation(connection, entry, request)
    if not entry.done and entry.error != _OVERTAKEN:
        # Also of an attempt that was taken for dead: it has finished, so no order may run it again.
        blobs.put(connection, entry.run, pending_blobs)
        entry.done, entry.outcome_unknown, entry.result, entry.error = True, False, result, None
    _save(connection, entry)
    return None if entry.holder else _final_outcome(entry, request)


def fail(
    connection: Connection, request: ClaimRequest, error: Failure, *, outcome_unknown: bool, final: bool
) -> Outcome | None:
    """Returns the call's outcome, or None if another attempt may follow."""
    entry = _lock(connection, request.wanted)
    if entry.holder == request.holder:
        _note_failure(connection, entry, error, outcome_unknown=outcome_unknown, final=final)
    elif outcome_unknown:
        _doubt_compensation(connection, entry, request)
    return None if entry.holder else _final_outcome(entry, request)


def _doubt_compensation(connection: Connection, write: Entry, request: ClaimRequest) -> None:
    """If a write ends after it was taken for dead, a compensation that began meanwhile may have missed it."""
    undo = _find(connection, write.key, "undo") if write.phase == "write" else None
    if not (undo and undo.attempts):
        return
    # The holder may only be repeating its record, because the answer to the commit was lost.
    noted = connection.scalar(_FAILURE, {"run": write.run, "holder": request.holder})
    if noted and noted["code"] == _LOST.code:
        undo.done, undo.outcome_unknown, undo.error = False, True, _OVERTAKEN
        _save(connection, undo)


def _note_failure(
    connection: Connection, entry: Entry, error: Failure, *, outcome_unknown: bool, final: bool
) -> None:
    calls.note_failed_attempt(
        connection, entry.run, str(entry.holder), entry.call, entry.phase, entry.attempts, error
    )
    entry.holder, entry.error, entry.final = None, error, final
    entry.outcome_unknown |= outcome_unknown and not entry.done
    _save(connection, entry)


def beat(connection: Connection, held: Collection[tuple[str, str]]) -> None:
    """`held` has the key and the holder of each attempt that is still running.

    It does not queue for a row, since a frozen worker that has locked one would stop the beats of all.
    """
    mine = and_(ledger.c.key.in_([key for key, _ in held]), ledger.c.holder.in_([one for _, one in held]))
    left = set(connection.scalars(select(ledger.c.holder).where(mine)))
    for _ in range(_BEAT_TRIES):
        query = select(ledger.c.holder).where(mine, ledger.c.holder.in_(left))
        free = set(connection.scalars(query.with_for_update(skip_locked=True)))
        renewal = ledger.update().where(mine, ledger.c.holder.in_(free))
        connection.execute(renewal.values(beat=ledger.c.beat + 1))
        if not (left := left - free):
            return
        time.sleep(_BEAT_PAUSE_SECONDS)


def renew(connection: Connection, request: ClaimRequest, granted: Granted) -> Granted | None:
    """The grant afresh, or None if its attempt has been taken for dead."""
    entry = _lock(connection, request.wanted)
    return _renewed(connection, entry, granted.write) if entry.holder == request.holder else None


def _renewed(connection: Connection, entry: Entry, write: Entry) -> Granted:
    entry.beat += 1
    _save(connection, entry)
    return Granted(entry.attempts, write)


def withdraw(connection: Connection, wanted: Entry, execution: str, order: int = 0) -> bool:
    """Allow no new attempt unless the outcome is unknown. Returns whether it surely has no effect."""
    entry = _withdrawn(connection, _lock(connection, wanted), execution, order)
    return not (entry.holder or entry.done or entry.outcome_unknown)


def _withdrawn(connection: Connection, entry: Entry, execution: str, order: int) -> Entry:
    # A person's order to try again is spent too, if no worker has acted on it yet.
    entry.withdrawn_by, entry.orders = execution, max(entry.orders, order)
    _save(connection, entry)
    return entry


def resolve(connection: Connection, wanted: Entry, *, happened: bool | None) -> Entry | None:
    """Record what a person found; with None they do not say. A recorded success is returned, and stands."""
    entry = _lock(connection, wanted)
    if entry.done:
        return entry
    if happened is None:
        return None
    if entry.args is None:
        entry = entry.model_copy(update=_asked_for(wanted))
    entry.by_hand = happened and not (entry.outcome_unknown or entry.holder)
    entry.done, entry.result, entry.final = happened, wanted.result, True
    entry.holder, entry.outcome_unknown = None, False
    _save(connection, entry)
    return None


def finished(connection: Connection, key: str) -> Entry | None:
    query = select(ledger).where(ledger.c.key == key, ledger.c.phase == "write", ledger.c.done)
    row = connection.execute(query).first()
    return Entry.model_validate(row._asdict()) if row else None


_undos = ledger.alias("undos")
_STANDING: ColumnElement[bool] = and_(
    ledger.c.phase == "write",
    or_(ledger.c.done, ledger.c.doubt, ledger.c.holder.is_not(None)),
    ~exists().where(_undos.c.key == ledger.c.key, _undos.c.phase == "undo", _undos.c.done),
)
_ALL_STANDING = (
    select(ledger)
    .where(ledger.c.run.in_(bindparam("lineage", expanding=True)), _STANDING)
    .order_by(ledger.c.at, ledger.c.call)
)
_tried = ledger.alias("tried")
_VARIANTS = select(ledger.c.tool, ledger.c.args_digest, ledger.c.given_digest).where(
    ledger.c.run == bindparam("run"), ledger.c.call == bindparam("call"), ledger.c.phase == "write"
)
_SAME_WRITE = union_all(
    *(
        select(ledger.c.call)
        .join(_tried, and_(_tried.c.run == ledger.c.run, _tried.c.call == ledger.c.call))
        .where(
            _tried.c.run.in_(bindparam("chain", expanding=True)),
            _tried.c[column] == bindparam(column),
            _tried.c.tool == bindparam("tool"),
            other_revision,
            _STANDING,
        )
        for column in ("args_digest", "given_digest")
        # Two ranges in place of `!=`, so that the index skips the alike items of this revision.
        for other_revision in (
            _tried.c.revision < bindparam("revision"),
            _tried.c.revision > bindparam("revision"),
        )
    )
)


def standing(connection: Connection, lineage: Sequence[str]) -> list[Entry]:
    """The writes that are, or may be, still in effect, oldest first."""
    return _entries(connection.execute(_ALL_STANDING, {"lineage": list(lineage)}))


def writes_of(connection: Connection, run: str, call: str) -> list[Entry]:
    """The entries of a call's write and of its fallbacks, in the order in which they were tried."""
    query = select(ledger).where(ledger.c.run == run, ledger.c.call == call, ledger.c.phase == "write")
    return _entries(connection.execute(query.order_by(ledger.c.variant)))


def undone(connection: Connection, run: str, *, by_blocks: bool = False) -> dict[str, int]:
    """The calls that the run has compensated, each with the generation that wrote it."""
    query = select(ledger.c.call, ledger.c.revision).join(_undos, _undos.c.key == ledger.c.key)
    query = query.where(
        ledger.c.phase == "write", _undos.c.phase == "undo", _undos.c.run == run, _undos.c.done
    )
    return dict(connection.execute(query.where(_undos.c.scope.is_not(None)) if by_blocks else query).all())


def unknown_outcomes(connection: Connection, lineage: Sequence[str]) -> list[Entry]:
    """The standing writes, and the compensations, whose outcome is not known."""
    unknown = or_(ledger.c.doubt, ledger.c.holder.is_not(None))
    query = select(ledger).where(ledger.c.run.in_(lineage), unknown, or_(ledger.c.phase == "undo", _STANDING))
    return _entries(connection.execute(query.order_by(ledger.c.at)))


def _entries(rows: Iterable[Row[Any]]) -> list[Entry]:
    return [Entry.model_validate(row._asdict()) for row in rows]


def _find(connection: Connection, key: str, phase: Phase) -> Entry | None:
    row = connection.execute(_FIND, {"the_key": key, "the_phase": phase}).first()
    return Entry.model_validate(row._asdict()) if row else None


def _add(connection: Connection, wanted: Entry) -> Entry | None:
    """Add a blank row, unless there is one. Others who add it wait until this transaction has ended."""
    blank = Entry(key=wanted.key, phase=wanted.phase, run=wanted.run, call=wanted.call, scope=wanted.scope)
    return blank if insert_new(connection, ledger, blank.model_dump(mode="json")) else None


def _lock(connection: Connection, wanted: Entry) -> Entry:
    find = partial(_find, connection, wanted.key, wanted.phase)
    entry = find() or _add(connection, wanted) or find()
    assert entry
    return entry


def _save(connection: Connection, entry: Entry) -> None:
    values = entry.model_dump(mode="json", exclude={"key", "phase"})
    connection.execute(_SAVE, values | {"the_key": entry.key, "the_phase": entry.phase})
