"""Waiting for a run's log to grow."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import suppress

from sagaplan.engine.state import ENDINGS, RunStatus
from sagaplan.runs.reconciling import reconcile
from sagaplan.runs.session import Session
from sagaplan.store import runs
from sagaplan.store.core import StoreAway

log = logging.getLogger("sagaplan.client")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 0.5
_RECONCILE_SECONDS = 3.0


async def changes(
    session: Session, run: str, *, also_quiet: bool = False
) -> AsyncGenerator[tuple[RunStatus, int]]:
    """Yield the run's status and latest event number, at once and whenever they change, until it ends."""
    loop = asyncio.get_running_loop()
    seen, pause, quiet_since = None, _FIRST_PAUSE, loop.time()
    told: list[str] = []
    with session.store.watching(run) as grown:
        while True:
            grown.clear()
            try:
                progress = await session.store.read(runs.progress, run)
                if progress != seen or also_quiet:
                    yield progress
                if progress[0] in ENDINGS:
                    return
                if progress != seen:
                    seen, pause, quiet_since = progress, _FIRST_PAUSE, loop.time()
                elif loop.time() - quiet_since > _RECONCILE_SECONDS:
                    notes = await reconcile(session, await session.store.read(runs.get, run))
                    told, quiet_since = _tell(run, notes, told), loop.time()
            except StoreAway as error:
                told = _tell(run, [error.message], told)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await grown.wait()
            pause = min(pause * 1.5, _LONGEST_PAUSE)


def _tell(run: str, notes: list[str], told: list[str]) -> list[str]:
    for note in notes:
        if note not in told:
            log.warning("Run %s: %s", run, note)
    return notes
