"""Telling an attempt that still runs from one whose worker has died, by watching its beat in the ledger."""

import asyncio

from sqlalchemy import Connection, select

from sagaplan.store.core import Store
from sagaplan.store.tables import ledger

DEAD_SECONDS = 5.0
"""A claim is dead once its beat was seen to stand still for this long."""
_POLL_SECONDS = 0.25

Attempts = frozenset[tuple[str, int]]
"""The holder and the beat of each attempt that the ledger takes to be running."""


def running_attempts(connection: Connection, run: str, call: str | None = None) -> Attempts:
    query = select(ledger.c.holder, ledger.c.beat).where(ledger.c.run == run, ledger.c.holder.is_not(None))
    found = connection.execute(query if call is None else query.where(ledger.c.call == call))
    return frozenset((holder, beat) for holder, beat in found)


async def dead_attempts(store: Store, run: str, call: str | None = None) -> Attempts | None:
    """Watch the attempts of a run, or of one call, until each has ended or counts as dead.

    Returns None as soon as one shows life. A worker may wake later, so whoever acts on the answer must
    compare it with `running_attempts` in the same transaction.
    """
    watched = await store.read(running_attempts, run, call)
    for _ in range(int(DEAD_SECONDS / _POLL_SECONDS)):
        if not watched:
            break
        await asyncio.sleep(_POLL_SECONDS)
        before, watched = watched, await store.read(running_attempts, run, call)
        if not watched <= before:
            return None
    return watched
