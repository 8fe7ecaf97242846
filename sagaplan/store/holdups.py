"""Noticing that the store holds a run's work up, so that this can be said without the store."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from sagaplan.store.failures import StoreUnavailable

log = logging.getLogger("sagaplan.store")

_SLOW_SECONDS = 3
_SLOW = f"The store has not answered a worker for over {_SLOW_SECONDS} s."


class Holdup:
    """Why some work waits for the store, going by its latest call."""

    def __init__(self, run: str, on_change: Callable[[], None]) -> None:
        self.reason: str | None = None
        self.loop = asyncio.get_running_loop()
        self._run, self._on_change = run, on_change

    def note(self, reason: str | None) -> None:
        if reason == self.reason:
            return
        if reason not in (None, _SLOW):
            log.warning("Run %s waits for the store. %s", self._run, reason)
        elif self.reason not in (None, _SLOW):
            log.info("The store is responding again for run %s.", self._run)
        self.reason = reason
        self._on_change()


_current: ContextVar[Holdup | None] = ContextVar("holdup", default=None)


@contextmanager
def watching(run: str, on_change: Callable[[], None] = lambda: None) -> Iterator[Holdup]:
    """Follow the store calls of this task, and of the tasks that it starts."""
    token = _current.set(holdup := Holdup(run, on_change))
    try:
        yield holdup
    except StoreUnavailable as error:
        holdup.note(error.message)
        raise
    finally:
        _current.reset(token)


@contextmanager
def calling() -> Iterator[None]:
    """Put around the wait for one store call."""
    holdup = _current.get()
    # A tool's thread inherits the context, and may run a client on a loop of its own.
    if holdup is None or holdup.loop is not asyncio.get_running_loop():
        yield
        return
    timer = holdup.loop.call_later(_SLOW_SECONDS, lambda: holdup.note(holdup.reason or _SLOW))
    try:
        yield
    except StoreUnavailable as error:
        holdup.note(error.message)
        raise
    else:
        holdup.note(None)
    finally:
        timer.cancel()
