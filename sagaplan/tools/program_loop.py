"""Running users' async code on the event loop of their program, from a worker that has a loop of its own.

Async tools must run where their lifespans and their program made connections, locks and queues. One that
blocks that loop holds the others up, so a thread watches it: it names the culprit in the log, and counts how
long each of the others was held up, which their timeouts then leave out.
"""

import asyncio
import logging
import sys
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")

log = logging.getLogger("sagaplan.worker")

_BLOCKED_SECONDS = 1.0
"""Keeping the loop for this long counts as blocking it."""
_SAMPLE_SECONDS = 0.05


@dataclass(eq=False)
class AsyncCall:
    name: str
    """For the log, such as: the tool 'charge'."""
    held_up: float = 0.0
    """The seconds for which other code has kept the loop from it."""
    was_blocked: bool = False
    blocks: bool = False
    task: asyncio.Task[Any] | None = None


PROGRAM_LOOP: ContextVar["ProgramLoop"] = ContextVar("sagaplan.program_loop")
_CALL: ContextVar[AsyncCall] = ContextVar("sagaplan.async_call")


async def on_program_loop(work: Callable[[], Awaitable[T]], call: AsyncCall) -> T:
    """Await `work()` on the loop of the program that runs this worker, or outside a worker on this one."""
    program = PROGRAM_LOOP.get(None)
    return await (program.run(work, call) if program else work())


class ProgramLoop:
    """The loop that is running when this is made."""

    def __init__(self) -> None:
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._calls: set[AsyncCall] = set()
        self._lock = threading.Lock()
        self._watching = False

    async def run(self, work: Callable[[], Awaitable[T]], call: AsyncCall) -> T:
        """As with a plain await, a cancel goes on to the work, and this ends only when the work has."""
        ended: Future[tuple[Any, BaseException | None]] = Future()

        async def perform() -> None:
            if ended.set_running_or_notify_cancel():
                _CALL.set(call)
                try:
                    ended.set_result((await work(), None))
                except BaseException as error:
                    ended.set_result((None, error))

        def start() -> None:
            call.task = self._loop.create_task(perform())

        def cancel() -> None:
            assert call.task
            call.task.cancel()

        with self._watched(call):
            self._loop.call_soon_threadsafe(start)
            waiting = asyncio.wrap_future(ended)
            while not waiting.done():
                try:
                    await asyncio.wait([waiting])
                except asyncio.CancelledError:
                    if ended.cancel():
                        raise
                    self._loop.call_soon_threadsafe(cancel)
        returned: T
        returned, error = waiting.result()
        if error:
            raise error
        return returned

    @contextmanager
    def _watched(self, call: AsyncCall) -> Iterator[None]:
        with self._lock:
            self._calls.add(call)
            if not self._watching:
                self._watching = True
                threading.Thread(target=self._watch, name="sagaplan-loop-watch", daemon=True).start()
        try:
            yield
        finally:
            with self._lock:
                self._calls.remove(call)

    def _watch(self) -> None:
        """Ping the loop for as long as it has calls."""
        while True:
            answered, since = threading.Event(), time.monotonic()
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(answered.set)
            time.sleep(_SAMPLE_SECONDS)
            self._sample_until(answered, since)
            with self._lock:
                self._watching = bool(self._calls) and not self._loop.is_closed()
                if not self._watching:
                    return

    def _sample_until(self, answered: threading.Event, since: float) -> None:
        """Charge each moment without an answer to the code that has the loop, and credit the other calls."""
        kept: defaultdict[str, float] = defaultdict(float)
        while not answered.is_set() and not self._loop.is_closed():
            frame = sys._current_frames().get(self._thread)
            with self._lock:
                calls = list(self._calls)
            culprit, now = self._call_running(frame, calls), time.monotonic()
            name = culprit.name if culprit else "code outside any tool"
            before, kept[name] = kept[name], kept[name] + now - since
            blocking = kept[name] >= _BLOCKED_SECONDS
            if blocking and before < _BLOCKED_SECONDS and frame:
                _warn(name, frame)
            for call in calls:
                if call is culprit:
                    call.blocks |= blocking
                else:
                    call.held_up += now - since
                    call.was_blocked |= blocking
            since = now
            answered.wait(_SAMPLE_SECONDS)

    def _call_running(self, frame: FrameType | None, calls: list[AsyncCall]) -> AsyncCall | None:
        task = asyncio.current_task(self._loop)
        if own := next((call for call in calls if task and call.task is task), None):
            return own
        # A task or callback that a tool has started inherits its context, which only the loop's handle shows.
        while frame and frame.f_code is not asyncio.Handle._run.__code__:
            frame = frame.f_back
        handle = frame.f_locals.get("self") if frame else None
        inherited: AsyncCall | None = handle._context.get(_CALL) if handle and handle._context else None
        return inherited


def _warn(name: str, frame: FrameType) -> None:
    stack = traceback.extract_stack(frame)
    # Inwards of the loop's own frames come the coroutine that blocks and, last, what it waits in.
    machinery = (asyncio.events.__file__, __file__)
    first = max((index + 1 for index, one in enumerate(stack[:-1]) if one.filename in machinery), default=-1)
    places = [f"{one.filename}:{one.lineno} in {one.name}" for one in (stack[first], stack[-1])]
    log.warning(
        "The event loop is blocked by %s, so every other async tool of this worker waits. It is at %s. "
        "Await what is slow there, or write the function with def, which gives it a thread.",
        name,
        ", then ".join(dict.fromkeys(places)),
    )
