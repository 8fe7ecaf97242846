"""Keeping a context manager open on an event loop of its own, which nothing on the caller's can block."""

import asyncio
import contextvars
import threading
from collections.abc import AsyncIterator, Collection
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any


@asynccontextmanager
async def on_own_loop(
    manager: AbstractAsyncContextManager[Any],
    context: contextvars.Context,
    outliving: Collection[asyncio.Task[Any]],
) -> AsyncIterator[None]:
    """Enter and leave `manager` in a new thread, which then stays until the `outliving` tasks have ended.

    If the manager cancels its task, as Temporal's worker does on a fatal error, the caller's is cancelled.
    """
    entered, leave = _signal(), _signal()
    left, loop, caller = _signal(), asyncio.get_running_loop(), asyncio.current_task()

    def interrupt() -> None:
        if caller and not leave.done():
            caller.cancel()

    async def hold() -> None:
        fault = None
        try:
            async with manager:
                entered.set_result(None)
                await asyncio.wrap_future(leave)
        except BaseException as error:
            fault = error
        if not entered.done():
            entered.set_result(fault)
        elif fault:
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(interrupt)
        left.set_result(fault)
        if outliving:
            await asyncio.wait(list(outliving))

    # A daemon, so that a write that hangs cannot keep a stopped worker's process alive.
    threading.Thread(
        target=context.run, args=[asyncio.run, hold()], name="sagaplan-worker", daemon=True
    ).start()
    try:
        if not await asyncio.wrap_future(entered):
            yield
    finally:
        leave.set_result(None)
        if fault := await asyncio.wrap_future(left):
            raise fault


def _signal() -> Future[BaseException | None]:
    """A future that stays usable when someone who waits for it is cancelled."""
    future: Future[BaseException | None] = Future()
    future.set_running_or_notify_cancel()
    return future
