"""The lines in which runs wait for locks.

A claim has a row for each of its names, all with one place, which is higher than that of any earlier claim.
It is granted once it is first in each of those lines. Nothing can get ahead of it, so that is not stored.

A run's row has the time, by Temporal's clock, of the latest word on its claims. An earlier word is ignored.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from sqlalchemy import ColumnElement, Connection, ScalarSelect, exists, func, select, text

from sagaplan.engine.commands import LockClaim
from sagaplan.plan.jsondata import digest, shorten
from sagaplan.store import runs
from sagaplan.store.ledger import hold_back_claims
from sagaplan.store.liveness import Attempts, running_attempts
from sagaplan.store.tables import lock_claims
from sagaplan.store.tables import runs as runs_table

_MUTEX = 0x5A6A_91A5
_claim, _run = lock_claims.c, runs_table.c


@dataclass
class Synced:
    waiting: dict[str, str] = field(default_factory=dict)
    """For each claim that is not granted, whom it waits for."""
    blockers: set[str] = field(default_factory=set)
    """The other runs that are first in the lines in which this one waits."""
    unblocked: set[str] = field(default_factory=set)
    """The other runs that this has let go on."""


def sync(
    connection: Connection, run: str, claims: Sequence[LockClaim], at: float, namespace: str
) -> Synced | None:
    """Make these the run's only claims. Returns None if a later word on them has come first."""
    if not _accept(connection, run, at):
        return None
    runs.amend(connection, run, locks_namespace=namespace)
    _serialize(connection)
    have: dict[str, set[str]] = {}
    for claim, key in connection.execute(select(_claim.id, _claim.key).where(_claim.run == run)):
        have.setdefault(claim, set()).add(key)
    wanted = {claim.id: {digest(name): name for name in claim.names} for claim in claims}
    kept = {claim for claim, keys in have.items() if keys == wanted.get(claim, {}).keys()}
    unblocked = _drop(connection, run, _claim.id.in_(have.keys() - kept)) if have.keys() - kept else set()
    if new := [claim for claim in claims if claim.id not in kept]:
        last = connection.scalar(select(func.max(_claim.place))) or 0
        rows = [
            {"run": run, "id": claim.id, "key": key, "name": name, "call": claim.call, "place": place}
            for place, claim in enumerate(new, last + 1)
            for key, name in wanted[claim.id].items()
        ]
        connection.execute(lock_claims.insert(), rows)
    return _standing(connection, run, Synced(unblocked=unblocked))


def release_ended(connection: Connection, run: str, at: float) -> set[str]:
    """Free the claims of a run that has recorded its end. Returns the runs that can go on."""
    # A sync that was sent together with the end must lose to it.
    if not _accept(connection, run, math.nextafter(at, math.inf)) or not _has_claims(connection, run):
        return set()
    if running_attempts(connection, run):
        # A reset has left a write behind. The next in line sees it out, and calls `evict`.
        return next_in_line(connection, run)
    _serialize(connection)
    return _drop(connection, run)


def evict(
    connection: Connection, run: str, execution: str | None, closed_at: float | None, dead: Attempts
) -> set[str] | None:
    """Free the claims of a run whose workflow Temporal has closed. Returns the runs that can go on.

    Returns None if a reset has revived the run, or if it has a running attempt that is not among the `dead`.
    """
    if not hold_back_claims(connection, run):
        return set()
    if closed_at is not None:
        if not _accept(connection, run, closed_at):
            return None
        runs.amend(connection, run, closed_execution=execution)
    if not running_attempts(connection, run) <= dead:
        return None
    _serialize(connection)
    return _drop(connection, run)


def is_gone(connection: Connection, run: str, namespace: str) -> bool:
    """Whether a run is over, given that this namespace of Temporal does not know it."""
    elsewhere = (_run.id == run) & (_run.locks_namespace != namespace) & _run.ended_at.is_(None)
    return not connection.scalar(select(exists().where(elsewhere)))


def next_in_line(connection: Connection, run: str) -> set[str]:
    """The runs that would be first in a line, if it were not for this run."""
    other = lock_claims.alias()
    after = select(other.c.run).where(other.c.key == _claim.key, other.c.run != run)
    first = after.order_by(other.c.place).limit(1).scalar_subquery()
    return set(
        filter(None, connection.scalars(select(first).select_from(lock_claims).where(_claim.run == run)))
    )


def _accept(connection: Connection, run: str, at: float) -> bool:
    """Note the time of a word on the run's claims, unless a later one has come. This locks the run's row."""
    update = runs_table.update().where(_run.id == run, func.coalesce(_run.locks_at, 0) <= at)
    return bool(connection.execute(update.values(locks_at=at)).rowcount)


def _serialize(connection: Connection) -> None:
    """Let one transaction at a time change the lines, as SQLite does anyway. Lock the run's row first."""
    if connection.dialect.name == "postgresql":
        connection.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": _MUTEX})


def _has_claims(connection: Connection, run: str) -> bool:
    return bool(connection.scalar(select(exists().where(_claim.run == run))))


def _first_place() -> ScalarSelect[int]:
    """The first place in the line of the row that the outer query is at."""
    line = lock_claims.alias()
    return select(func.min(line.c.place)).where(line.c.key == _claim.key).scalar_subquery()


def _drop(connection: Connection, run: str, *which: ColumnElement[bool]) -> set[str]:
    """Remove claims. Returns the other runs that have a claim which is granted because of that."""
    mine = (_claim.run == run, *which)
    led = set(connection.scalars(select(_claim.key).where(*mine, _claim.place == _first_place())))
    connection.execute(lock_claims.delete().where(*mine))
    places = {connection.scalar(select(func.min(_claim.place)).where(_claim.key == key)) for key in led}
    rows = _at(connection, places - {None})
    blocked = {place for place, _, _, first in rows if first != place}
    return {other for place, other, _, _ in rows if place not in blocked} - {run}


def _at(connection: Connection, places: Collection[int | None]) -> list[tuple[int, str, str, int]]:
    """For each row with one of these places: its place, run and call, and the first place in its line."""
    query = select(_claim.place, _claim.run, _claim.call, _first_place()).where(_claim.place.in_(places))
    return [(*row,) for row in connection.execute(query)] if places else []


def _standing(connection: Connection, run: str, synced: Synced) -> Synced:
    query = select(_claim.id, _claim.name, _claim.place, _first_place().label("first")).where(
        _claim.run == run
    )
    behind = [row for row in connection.execute(query.order_by(_claim.name)) if row.first != row.place]
    leaders = _at(connection, {row.first for row in behind})
    owners = {place: (other, call) for place, other, call, _ in leaders}
    blocked = {place for place, _, _, first in leaders if first != place}
    for row in behind:
        # A prune takes no turn with the others, and may have just removed the leader.
        other, call = owners.get(row.first, (run, ""))
        how = "is next in line for" if row.first in blocked else "holds"
        reason = f"Step {call!r} of run {other!r} {how} the lock {shorten(row.name, 200)!r}."
        synced.waiting.setdefault(row.id, reason)
        synced.blockers |= {other} - {run}
    return synced
