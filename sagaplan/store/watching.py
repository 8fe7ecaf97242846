"""Hearing that a run's log has grown: at once from this process, and from others by one poll for all runs."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sagaplan.store import runs
from sagaplan.store.core import Store, StoreAway
from sagaplan.store.runs import Progress

_BUSY_PAUSE, _QUIET_PAUSE = 0.02, 0.25
_QUIET_AFTER_SECONDS = 3.0

# Across every Store of the process, since a client and a worker each have their own.
_watches: defaultdict[tuple[str, str], set["Watch"]] = defaultdict(set)


class Watch:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._grown = asyncio.Event()
        self.progress = Progress("queued", -1)

    def hear(self, progress: Progress) -> None:
        if progress.last_event > self.progress.last_event:
            self.progress = progress
            self._grown.set()

    def hear_from_any_thread(self, progress: Progress) -> None:
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self.hear, progress)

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
        watch.hear_from_any_thread(progress)


class Watcher:
    """It polls only while someone watches."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._watched: Counter[str] = Counter()
        self._poller: asyncio.Task[None] | None = None
        self._busy_until = 0.0

    @contextmanager
    def watch(self, run: str) -> Iterator[Watch]:
        watch, key = Watch(), (self._store.id, run)
        _watches[key].add(watch)
        self._watched[run] += 1
        self._poller = self._poller or asyncio.create_task(self._poll())
        self._busy_until = asyncio.get_running_loop().time() + _QUIET_AFTER_SECONDS
        try:
            yield watch
        finally:
            _watches[key].discard(watch)
            if not _watches[key]:
                del _watches[key]
            self._watched -= Counter([run])
            if not self._watched and self._poller:
                self._poller.cancel()
                self._poller = None

    async def _poll(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await asyncio.sleep(_BUSY_PAUSE if loop.time() < self._busy_until else _QUIET_PAUSE)
            try:
                found = await self._store.read(runs.progress_of, list(self._watched))
            except StoreAway:
                continue
            news = [
                (watch, progress)
                for run, progress in found.items()
                for watch in list(_watches.get((self._store.id, run), ()))
                if progress.last_event > watch.progress.last_event
            ]
            for watch, progress in news:
                watch.hear_from_any_thread(progress)
                self._busy_until = loop.time() + _QUIET_AFTER_SECONDS
