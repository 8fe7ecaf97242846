"""Keeps the work on values off the worker's event loop, and large values at hand while they are in use."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, TypeVar

from sagaplan.engine.values import Value
from sagaplan.plan import limits

T = TypeVar("T")

_LARGE_PARTS = 5_000
_CHARACTERS_A_PART = 200
_FOR_LARGE = ThreadPoolExecutor(2, "sagaplan-large")
"""More threads would be no quicker, and each holds several copies of its value."""


def is_large(data: Any) -> bool:
    """Whether going through JSON data, or its text, takes more than a few milliseconds. This never does."""
    left, waiting = _LARGE_PARTS, [data]
    for part in waiting:
        if isinstance(part, str | bytes):
            left -= len(part) // _CHARACTERS_A_PART
        elif isinstance(part, dict | list) and (left := left - len(part)) >= 0:
            waiting += part.values() if isinstance(part, dict) else part
        if left < 0:
            return True
    return False


async def in_thread(data: Any, work: Callable[[], T]) -> T:
    """Work on some data in a thread. Large data has threads of its own, so that small data never waits."""
    threads = _FOR_LARGE if is_large(data) else None
    return await asyncio.get_running_loop().run_in_executor(threads, copy_context().run, work)


async def in_thread_if_large(data: Any, work: Callable[[], T]) -> T:
    """For work whose time depends only on the size of the data. Applying a schema is not such work."""
    return await in_thread(data, work) if is_large(data) else work()


@dataclass
class _Held:
    data: Any
    size: int
    used: float = 0


class OpenValues:
    """The stored values that were read last. Callers share them, and must not change them."""

    def __init__(
        self, fetch: Callable[[str], Any], room: int = 2 * limits.RESULT_BYTES, seconds: float = 60
    ) -> None:
        """`room` is in bytes of JSON. `drop_unused` keeps what was read in the last `seconds`."""
        self._fetch, self._room, self.seconds = fetch, room, seconds
        self._held: dict[str, _Held] = {}
        """The least recently used comes first."""
        self._bytes = 0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._held)

    def get(self, value: Value) -> Any:
        """This may block on the store."""
        if value.handle is None:
            return value.data
        held = self._held.get(value.handle)
        data = held.data if held and held.size else self._fetch(value.handle)
        # Of a huge value, the first reading is only noted. Most are not read again.
        held = _Held(data, value.size) if held or value.size < self._room / 8 else _Held(None, 0)
        with self._lock:
            self._drop(value.handle)
            held.used = time.monotonic()
            self._held[value.handle] = held
            self._bytes += held.size
            while self._bytes > self._room:
                self._drop(next(iter(self._held)))
        return data

    def drop_unused(self) -> None:
        oldest = time.monotonic() - self.seconds
        with self._lock:
            for handle in [handle for handle, held in self._held.items() if held.used <= oldest]:
                self._drop(handle)

    def _drop(self, handle: str) -> None:
        if held := self._held.pop(handle, None):
            self._bytes -= held.size
