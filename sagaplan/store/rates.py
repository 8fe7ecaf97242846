"""Tools' rates, counted for all workers.

An attempt needs a turn, and a rate of N calls has N turns. A turn comes free one period after its attempt was
counted, which is after its request was sent. So no delay on the way can put N + 1 requests in one period.

Calls that find no turn form a line. Each is told when to ask again, and keeps its place only by doing so, so
one that is cancelled or lost needs no cleaning up. Times are the database's, so workers' clocks may differ.
"""

import time
from dataclasses import dataclass
from zlib import crc32

from sqlalchemy import ColumnElement, Connection, and_, func, select, text

from sagaplan.plan.rates import Rate
from sagaplan.store.database import upsert
from sagaplan.store.tables import rate_turns, rate_waits

LEASE_SECONDS = 10.0
"""A turn that is not renewed counts as used this long afterwards."""
SOON_SECONDS = 2.0
"""A free turn is kept for a call that is due to ask within this time, or is no later than this."""
_PLACE_SECONDS = 60.0
"""How late a call may ask and still have its place."""
_SHORTEST_PAUSE = 0.05
_FIRST_PAUSE = 10.0
_LOCKS = 0x72617465


@dataclass(frozen=True)
class TurnRequest:
    toolbox: str
    tool: str
    rate: Rate
    run: str
    call: str
    holder: str

    @property
    def line(self) -> str:
        return f"{self.toolbox}\n{self.tool}"


def ask(connection: Connection, request: TurnRequest) -> float:
    """Take a turn and return 0, or return the seconds after which to ask again. It is safe to repeat."""
    now, waits = _lock(connection, request), rate_waits.c
    turns, in_line = rate_turns.c.line == request.line, waits.line == request.line
    connection.execute(rate_turns.delete().where(turns, rate_turns.c.free_at <= now))
    if _set_free_at(connection, request, now + LEASE_SECONDS):
        return 0
    connection.execute(rate_waits.delete().where(in_line, waits.due_at < now - _PLACE_SECONDS))
    mine = and_(in_line, waits.run == request.run, waits.call == request.call)
    since = connection.scalar(select(waits.since).where(mine)) or now
    ahead = and_(in_line, waits.since < since, waits.due_at > now - SOON_SECONDS)
    free = request.rate.calls - _count(connection, turns)
    if free > 0 and free > _count(connection, ahead, waits.due_at < now + SOON_SECONDS):
        connection.execute(rate_waits.delete().where(mine))
        free_at = now + LEASE_SECONDS + request.rate.period
        connection.execute(
            rate_turns.insert(), {"line": request.line, "holder": request.holder, "free_at": free_at}
        )
        return 0
    pause = _shortest_wait(connection, request, now, free, _count(connection, ahead))
    if pause > SOON_SECONDS:
        # It comes back a little early, and now and then before that, since those ahead may have left.
        pause = min(pause - SOON_SECONDS / 2, max(request.rate.period, _FIRST_PAUSE, now - since))
    place = {"run": request.run, "call": request.call, "line": request.line, "since": since}
    upsert(connection, rate_waits, [place | {"rate": request.rate.text, "due_at": now + pause}])
    return pause


def _shortest_wait(connection: Connection, request: TurnRequest, now: float, free: int, ahead: int) -> float:
    """The wait of a call behind `ahead` others, if every call ended at once."""
    period = request.rate.period
    rounds, place = divmod(ahead, request.rate.calls)
    wait = rounds * period
    if place >= free:
        times = select(rate_turns.c.free_at).where(rate_turns.c.line == request.line).order_by("free_at")
        wait += min(connection.execute(times.offset(place - free).limit(1)).scalar_one() - now, period)
    return max(wait, _SHORTEST_PAUSE)


def renew(connection: Connection, request: TurnRequest) -> bool:
    """Keep a turn whose attempt has not been counted yet. Returns False if it has gone to another call."""
    return _set_free_at(connection, request, _lock(connection, request) + LEASE_SECONDS)


def count(connection: Connection, request: TurnRequest) -> None:
    free_at = _lock(connection, request) + request.rate.period
    upsert(connection, rate_turns, [{"line": request.line, "holder": request.holder, "free_at": free_at}])


def give_back(connection: Connection, request: TurnRequest) -> None:
    _lock(connection, request)
    connection.execute(rate_turns.delete().where(_turn_of(request)))


def waits_of(connection: Connection, run: str) -> dict[str, tuple[str, str]]:
    """The tool and the rate that each call last waited for. A call that was stopped may still be listed."""
    rows = connection.execute(select(rate_waits).where(rate_waits.c.run == run).order_by(rate_waits.c.since))
    return {row.call: (row.line.rpartition("\n")[2], row.rate) for row in rows}


def _turn_of(request: TurnRequest) -> ColumnElement[bool]:
    return and_(rate_turns.c.line == request.line, rate_turns.c.holder == request.holder)


def _set_free_at(connection: Connection, request: TurnRequest, counted_at: float) -> bool:
    update = rate_turns.update().where(_turn_of(request)).values(free_at=counted_at + request.rate.period)
    return bool(connection.execute(update).rowcount)


def _count(connection: Connection, *which: ColumnElement[bool]) -> int:
    return connection.execute(select(func.count()).where(*which)).scalar_one()


def _lock(connection: Connection, request: TurnRequest) -> float:
    """Let one transaction at a time change a tool's line, as SQLite does anyway. Returns the time."""
    if connection.dialect.name == "sqlite":
        return time.time()
    key = _LOCKS << 32 | crc32(request.line.encode())
    connection.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": key})
    return float(connection.scalar(text("SELECT extract(epoch FROM clock_timestamp())")))
