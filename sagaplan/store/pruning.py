"""Removing old finished runs, and the values that no other run needs. It is safe beside live workers.

A run and its retries go together or not at all, as the later ones rest on the ledger of the earlier.
A pruned run's id is kept, and never used again. So a Temporal reset of its workflow has no row to claim
a write under, and runs none.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, Select, exists, func, literal, select, tuple_

from sagaplan.engine.machine import ENDINGS
from sagaplan.store import in_use, ledger, pieces
from sagaplan.store.core import Store
from sagaplan.store.metrics import counters
from sagaplan.store.metrics.measurements import AnyRow
from sagaplan.store.tables import blob_uses, blobs, pruned, runs

_Query = Select[*tuple[Any, ...]]

_SQLITE_POLL_SECONDS = 0.1
_VALUES_AT_ONCE = 200
_BYTES_AT_ONCE = 64 << 20

_HEAD = (runs.c.id, runs.c.queue, runs.c.tallied, runs.c.last_event, runs.c.created_at, runs.c.lineage)
_UNUSED = ~exists().where(blob_uses.c.digest == blobs.c.digest)


@dataclass
class Pruned:
    runs: int = 0
    values: int = 0
    bytes: int = 0
    in_doubt: list[str] = field(default_factory=list)
    """Old runs that stay, because the outcome of one of their writes is unknown."""


def prune(store: Store, before: float, *, dry_run: bool = False) -> Pruned:
    """Remove the runs that ended before a time, each batch in a transaction of its own."""
    sweep = _Sweep(before, dry_run)

    def repeat(batch: Callable[[Connection], bool]) -> None:
        while store.now(batch, write=not dry_run):
            if store.engine.dialect.name == "sqlite" and not dry_run:
                # SQLite's writers do not queue but look again, and would never find the lock free.
                time.sleep(_SQLITE_POLL_SECONDS)

    repeat(sweep.runs)
    store.now(sweep.read_names, write=False)
    repeat(sweep.values)
    return sweep.done


class _Sweep:
    def __init__(self, before: float, dry_run: bool) -> None:
        self.done = Pruned()
        self._before, self._dry_run = before, dry_run
        self._last_run = (float("-inf"), "")
        self._last_value = ""
        self._imagined: set[str] = set()
        """The runs that a dry run would have removed."""
        self._named = in_use.NamedBlobs()

    def runs(self, connection: Connection) -> bool:
        """Look at the next batch. Returns whether there was one."""
        age = tuple_(runs.c.created_at, runs.c.id)
        page = self._old().where(runs.c.retried_as.is_(None), age > tuple_(*map(literal, self._last_run)))
        page = page.order_by(runs.c.created_at, runs.c.id).limit(counters.RUNS_AT_ONCE)
        latest = counters.batch(connection.execute(self._locking(page)).all())
        if not latest:
            return False
        self._last_run = (latest[-1].created_at, latest[-1].id)
        chains = [self._chain(connection, run) for run in latest]
        # Asked once the rows are locked, so that a run which started in the meantime counts.
        needed = in_use.needed_runs(connection, in_use.OPEN & runs.c.follows.is_not(None))
        unneeded = [chain for chain in chains if chain and needed.isdisjoint(row.id for row in chain)]
        self._remove(connection, [row for chain in unneeded for row in chain])
        return True

    def _old(self) -> _Query:
        return select(*_HEAD).where(runs.c.status.in_(ENDINGS), runs.c.ended_at < self._before)

    def _locking(self, query: _Query) -> _Query:
        # A row that is locked is in use: a retry is being opened, say, or a reset has claimed a write.
        return query if self._dry_run else query.with_for_update(skip_locked=True)

    def _chain(self, connection: Connection, run: AnyRow) -> list[AnyRow]:
        """The run with those that it continues, or nothing if any of them must stay."""
        ids, chain = [*run.lineage, run.id], [run]
        if run.lineage:
            chain += connection.execute(self._locking(self._old().where(runs.c.id.in_(run.lineage))))
        if len(chain) < len(ids):
            return []
        if ledger.unknown_outcomes(connection, ids):
            self.done.in_doubt.append(run.id)
            return []
        return chain

    def _remove(self, connection: Connection, rows: Sequence[AnyRow]) -> None:
        ids = [row.id for row in rows]
        self.done.runs += len(ids)
        if self._dry_run:
            self._imagined.update(ids)
        elif ids:
            connection.execute(pruned.insert(), [{"id": run, "at": time.time()} for run in ids])
            counters.add(connection, rows)
            connection.execute(runs.delete().where(runs.c.id.in_(ids)))

    def read_names(self, connection: Connection) -> None:
        """Do the long reading without a lock. `values` then reads only the open runs that have changed."""
        if self._imagined or connection.scalar(select(blobs.c.digest).where(_UNUSED).limit(1)):
            live = in_use.needed_runs(connection, in_use.OPEN | in_use.RETRYABLE, without=self._imagined)
            self._named.add(connection, live - self._imagined)

    def values(self, connection: Connection) -> bool:
        """Remove the next batch of unused values, also those left by a prune that was interrupted."""
        page = select(blobs.c.digest, func.length(blobs.c.data)).where(blobs.c.digest > self._last_value)
        page = (
            (page if self._dry_run else page.where(_UNUSED)).order_by(blobs.c.digest).limit(_VALUES_AT_ONCE)
        )
        sizes: dict[str, int] = {}
        for digest, size in connection.execute(self._locking(page)).all():
            if sum(sizes.values()) < _BYTES_AT_ONCE:
                sizes[digest], self._last_value = size, digest
        if not sizes:
            return False
        self._named.add(connection, in_use.needed_runs(connection, in_use.OPEN))
        unnamed = sizes.keys() - self._named.digests
        if self._dry_run:
            uses = connection.execute(select(blob_uses).where(blob_uses.c.digest.in_(unnamed)))
            gone = unnamed - {use.digest for use in uses if use.run not in self._imagined}
        else:
            # Asked again now that the rows are locked: `blobs.put` may have added a use in between.
            removal = blobs.delete().where(blobs.c.digest.in_(unnamed), _UNUSED).returning(blobs.c.digest)
            gone = set(connection.scalars(removal))
        self.done.values += sum(not digest.startswith(pieces.PREFIX) for digest in gone)
        self.done.bytes += sum(sizes[digest] for digest in gone)
        return True
