"""Waiting for a run's log to grow."""

import logging
import time
from collections.abc import AsyncGenerator

from sagaplan.client.reconciliation import reconcile
from sagaplan.client.session import Session
from sagaplan.engine.machine import ENDINGS
from sagaplan.store import runs
from sagaplan.store.core import StoreUnavailable
from sagaplan.store.runs import Progress

log = logging.getLogger("sagaplan.client")

_RECONCILE_SECONDS = 5.0


async def changes(session: Session, run: str, *, every: float | None = None) -> AsyncGenerator[Progress]:
    """Yield the run's progress at once, whenever it changes and `every` so many seconds, until it ends."""
    logged: list[str] = []
    unread, quiet_since = True, time.monotonic()
    with session.watcher.watch(run) as watch:
        while True:
            try:
                if unread:
                    watch.update(await session.store.read(runs.progress, run))
                    unread = False
                elif time.monotonic() - quiet_since > _RECONCILE_SECONDS:
                    quiet_since = time.monotonic()
                    logged = _log_new_notes(
                        run, await reconcile(session, await session.store.read(runs.get, run)), logged
                    )
            except StoreUnavailable as error:
                logged = _log_new_notes(run, [error.message], logged)
            if grown := await watch.grown(every or _RECONCILE_SECONDS):
                quiet_since, unread = time.monotonic(), False
            if grown or (every and not unread):
                yield (progress := watch.progress)
                if progress.status in ENDINGS:
                    return


def _log_new_notes(run: str, notes: list[str], logged: list[str]) -> list[str]:
    for note in notes:
        if note not in logged:
            log.warning("Run %s: %s", run, note)
    return notes
