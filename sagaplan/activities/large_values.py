"""Keeps the work on values off the worker's event loop, and large values at hand while they are in use.

A small value can take a second to validate. So each run has threads of its own, and works on one value at a
time in each. Its calls then queue behind each other, and never in front of another run's.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from temporalio import activity

from sagaplan.activities.inline import SLOW_SECONDS
from sagaplan.activities.services import WAIT_SECONDS, NotStarted
from sagaplan.engine.values import Value
from sagaplan.plan import limits
from sagaplan.tools.tool import Tool

T = TypeVar("T")

_LARGE_PARTS = 5_000
_TINY_PARTS = 50
_CHARACTERS_A_PART = 200
_FOR_LARGE = ThreadPoolExecutor(2, "sagaplan-large")
"""More threads would be no quicker, and each holds several copies of its value."""
_THREADS: WeakValueDictionary[tuple[str | None, str, bool], ThreadPoolExecutor] = WeakValueDictionary()
"""By run, line and size of data. A thread ends once nobody waits for it."""


def is_large(data: Any, parts: int = _LARGE_PARTS) -> bool:
    """Whether going through JSON data, or its text, takes more than a few milliseconds. This never does."""
    left, waiting = parts, [data]
    for part in waiting:
        if isinstance(part, str | bytes):
            left -= len(part) // _CHARACTERS_A_PART
        elif isinstance(part, dict | list) and (left := left - len(part)) >= 0:
            waiting += part.values() if isinstance(part, dict) else part
        if left < 0:
            return True
    return False


async def in_thread(data: Any, work: Callable[[], T], *, line: str = "", wait: float | None = None) -> T:
    """Work on some data in a thread of the current run. Small data never waits for large data.

    Work waits only for that of the same `line`. Raises NotStarted if it has not begun in `wait` seconds.
    """
    large, context = is_large(data), copy_context()
    key = (activity.info().workflow_id if activity.in_activity() else None, line, large)
    thread = _THREADS.get(key) or _THREADS.setdefault(key, ThreadPoolExecutor(1, "sagaplan-values"))
    job = thread.submit(lambda: _FOR_LARGE.submit(context.run, work).result() if large else context.run(work))
    result = asyncio.wrap_future(job)
    try:
        if wait is not None:
            await asyncio.wait([result], timeout=wait)
            if job.cancel():
                raise NotStarted
        return await result
    finally:
        result.cancel()
        if job.running():
            # A tool's own validator may hang, and then later work needs another thread.
            _THREADS.pop(key, None)


def is_brief(tool: Tool[..., Any], arguments: Any) -> bool:
    """Whether getting a call ready costs less than handing that work to a thread."""
    is_simple = tool.parameters.is_simple and not tool.spec.policy.prepares
    return is_simple and not is_large(arguments, _TINY_PARTS)


async def before_call(tool: Tool[..., Any], arguments: Any, work: Callable[[], T]) -> T:
    """Validate a call's arguments, or raise NotStarted if waiting to do so would use up the call's time."""
    if is_brief(tool, arguments):
        return work()
    if activity.info().is_local:
        # All runs share the slots for local activities. After this long, the read becomes an ordinary one.
        return await in_thread(arguments, work, wait=SLOW_SECONDS)
    # Large arguments are given more time, and would be dear to load again.
    return await in_thread(arguments, work, wait=None if is_large(arguments) else WAIT_SECONDS)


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
