"""Hearing that a run's log has grown: at once from this process, and from others by one poll for all runs."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sagaplan.store import runs
from sagaplan.store.core import Store, StoreUnavailable
from sagaplan.store.runs import Progress

_BUSY_PAUSE, _QUIET_PAUSE = 0.02, 0.15
_PAUSE_A_RUN = 0.001
"""A poll for many runs costs more, and so is made less often."""
_QUIET_AFTER_SECONDS = 3.0

# Across every Store of the process, since a client and a worker each have their own.
_watches: defaultdict[tuple[str, str], set["Watch"]] = defaultdict(set)


class Watch:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._grown = asyncio.Event()
        self.progress = Progress("queued", -1)

    def update(self, progress: Progress) -> bool:
        if news := progress.last_event > self.progress.last_event:
            self.progress = progress
            self._grown.set()
        return news

    def update_threadsafe(self, progress: Progress) -> None:
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self.update, progress)

    async def grown(self, seconds: float) -> bool:
        """Wait for news since the last call. Returns False if none came in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._grown.wait()
        heard = self._grown.is_set()
        self._grown.clear()
        return heard


def announce(store: Store, run: str, progress: Progress) -> None:
    for watch in list(_watches.get((store.id, run), ())):
        watch.update_threadsafe(progress)


class Watcher:
    """It polls only while someone watches."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._watched: dict[Watch, str] = {}
        self._poller: asyncio.Task[None] | None = None

    @contextmanager
    def watch(self, run: str) -> Iterator[Watch]:
        watch, key = Watch(), (self._store.id, run)
        _watches[key].add(watch)
        self._watched[watch] = run
        self._poller = self._poller or asyncio.create_task(self._poll())
        try:
            yield watch
        finally:
            _watches[key].discard(watch)
            if not _watches[key]:
                del _watches[key]
            del self._watched[watch]
            if not self._watched and self._poller:
                self._poller.cancel()
                self._poller = None

    async def _poll(self) -> None:
        lively = 0.0
        while True:
            pause = _BUSY_PAUSE + len(self._watched) * _PAUSE_A_RUN
            await asyncio.sleep(min(pause, _QUIET_PAUSE) if time.monotonic() < lively else _QUIET_PAUSE)
            with suppress(StoreUnavailable):
                found = await self._store.read(runs.progress_of, list(set(self._watched.values())))
                # Only news that this process had not already announced makes it poll faster.
                for watch, run in self._watched.items():
                    if run in found and watch.update(found[run]):
                        lively = time.monotonic() + _QUIET_AFTER_SECONDS
