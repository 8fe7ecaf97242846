"""The event loop, logging and signal handling of commands that talk to Temporal."""

import asyncio
import logging
import os
import signal
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from sagaplan.cli.output import echo_stderr, one_line

if TYPE_CHECKING:
    from sagaplan.starter import Client
    from sagaplan.tools.toolbox import Toolbox

T = TypeVar("T")


def with_client(
    work: "Callable[[Client], Awaitable[T]]",
    tools: "Toolbox | str | None" = None,
    playbooks: Path | None = None,
) -> T:
    """Connect a client, run `work` with it in a new event loop, and return the result."""
    from sagaplan.starter import Client

    async def connected() -> T:
        async with await Client.connect(tools, playbooks=playbooks) as client:
            return await work(client)

    with _warnings_only():
        return asyncio.run(connected())


class _WarningHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._seen: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.name != "sagaplan.temporal" and (message := record.getMessage()) not in self._seen:
            self._seen.add(message)
            echo_stderr(one_line(message))


@contextmanager
def _warnings_only() -> Iterator[None]:
    """Show each of sagaplan's warnings once, without a traceback, and hide the SDK's log."""
    handlers = {"sagaplan": _WarningHandler(), "temporalio": logging.NullHandler()}
    loggers = {logging.getLogger(name): handler for name, handler in handlers.items()}
    propagated = {logger: logger.propagate for logger in loggers}
    for logger, handler in loggers.items():
        logger.addHandler(handler)
        logger.propagate = False
    try:
        yield
    finally:
        for logger, handler in loggers.items():
            logger.removeHandler(handler)
            logger.propagate = propagated[logger]


def _write_stderr(text: str) -> None:
    os.write(2, f"{text}\n".encode())


@contextmanager
def stop_signal(notify: Callable[[str], None] = _write_stderr) -> Iterator[asyncio.Event]:
    """Yield an event that the first SIGINT or SIGTERM sets.

    A second signal ends the process, even if a tool is blocking the event loop.
    """
    loop, stop, signalled = asyncio.get_running_loop(), asyncio.Event(), False

    def handle(number: int, _: object) -> None:
        nonlocal signalled
        if signalled:
            try:
                notify("Stopped at once. The next worker takes over the calls that were running.")
            finally:
                os._exit(128 + number)
        signalled = True
        loop.call_soon_threadsafe(stop.set)

    previous = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


async def first_completed(*work: Awaitable[Any]) -> Any:
    """Return the result of whichever awaitable finishes first, and cancel the others."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
