"""What the runs that may still do something need from the store: other runs, files and large values.

`blob_uses` lists only what a run made or inherited, and is also its right to download those. A file that it
was merely handed, in an input or an answer for example, is found by reading the run's records.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from sqlalchemy import ColumnElement, Connection, Text, func, select, type_coerce

from sagaplan.engine.machine import ENDINGS
from sagaplan.errors import NotFound
from sagaplan.store import pieces
from sagaplan.store.blobs import fetch, pieces_of
from sagaplan.store.tables import Json, blob_uses, blobs, metadata, runs

OPEN = runs.c.status.not_in(ENDINGS)
RETRYABLE = runs.c.status.in_(("failed", "cancelled")) & runs.c.retried_as.is_(None)

_DIGEST = re.compile(rb"[0-9a-f]{64}")
_IDS_AT_ONCE = 500


def digests_in(data: bytes) -> set[str]:
    """Find whatever could be a digest. A plan can build a file's description from its id alone."""
    return {found.decode() for found in _DIGEST.findall(data)}


def needed_runs(
    connection: Connection, which: ColumnElement[bool], without: Collection[str] = ()
) -> set[str]:
    """Return some runs, with all those that they follow or continue, however indirectly."""
    links = select(runs.c.id, runs.c.follows, runs.c.lineage)
    needed: set[str] = set()
    rows = [row for row in connection.execute(links.where(which)) if row.id not in without]
    while rows:
        needed.update(row.id for row in rows)
        earlier = {name for row in rows for name in (row.follows, *row.lineage) if name} - needed
        rows = [
            row for ids in _batches(earlier) for row in connection.execute(links.where(runs.c.id.in_(ids)))
        ]
    return needed


class NamedBlobs:
    """The blobs that some runs name, in their records or inside other blobs that they name."""

    def __init__(self) -> None:
        self.digests: set[str] = set()
        self._read_at: dict[str, tuple[int, int]] = {}

    def add(self, connection: Connection, run_ids: Iterable[str]) -> None:
        """Read the runs that are new or have changed since they were last read."""
        uses = select(func.count()).where(blob_uses.c.run == runs.c.id).scalar_subquery()
        for ids in _batches(run_ids):
            rows = connection.execute(select(runs.c.id, runs.c.last_event, uses).where(runs.c.id.in_(ids)))
            versions = {run: (last_event, count) for run, last_event, count in rows}
            if changed := [run for run, version in versions.items() if self._read_at.get(run) != version]:
                self._add_blobs(connection, _named_in_records(connection, changed))
                self._read_at |= versions

    def _add_blobs(self, connection: Connection, names: set[str]) -> None:
        while names := names - self.digests:
            stored = [
                digest
                for batch in _batches(names)
                for digest in connection.scalars(select(blobs.c.digest).where(blobs.c.digest.in_(batch)))
            ]
            self.digests.update(stored)
            names = set()
            # One at a time, because each may be 64 MiB.
            for digest in stored:
                if not digest.startswith(pieces.PREFIX):
                    self.digests.update(pieces_of(connection, digest))
                    with suppress(NotFound):
                        names |= digests_in(fetch(connection, digest))


def _named_in_records(connection: Connection, ids: list[str]) -> set[str]:
    """Search every JSON column of every table that belongs to a run, so that none can be forgotten."""
    names = set(connection.scalars(select(blob_uses.c.digest).where(blob_uses.c.run.in_(ids))))
    for table in metadata.tables.values():
        owner = runs.c.id if table is runs else table.c.get("run")
        texts = [type_coerce(column, Text) for column in table.c if isinstance(column.type, Json)]
        if owner is not None and texts:
            for row in connection.execute(select(*texts).where(owner.in_(ids))):
                names |= digests_in(" ".join(filter(None, row)).encode())
    return names


def _batches(names: Iterable[str]) -> Iterator[list[str]]:
    ordered = sorted(names)
    return (ordered[start : start + _IDS_AT_ONCE] for start in range(0, len(ordered), _IDS_AT_ONCE))
