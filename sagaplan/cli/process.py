"""What a command that talks to Temporal does about its event loop, logs and signals."""

import asyncio
import logging
import os
import signal
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from sagaplan.cli.output import complain, one_line

if TYPE_CHECKING:
    from sagaplan.starter import Client
    from sagaplan.tools.toolbox import Toolbox

T = TypeVar("T")


def with_client(work: "Callable[[Client], Awaitable[T]]", tools: "Toolbox | str | None" = None) -> T:
    from sagaplan.starter import Client

    async def connected() -> T:
        async with await Client.connect(tools) as client:
            return await work(client)

    with _only_notes():
        return asyncio.run(connected())


class _Notes(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._told: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.name != "sagaplan.temporal" and (message := record.getMessage()) not in self._told:
            self._told.add(message)
            complain(one_line(message))


@contextmanager
def _only_notes() -> Iterator[None]:
    """Show sagaplan's warnings once each, without tracebacks, and nothing of the SDK's log."""
    handlers = {"sagaplan": _Notes(), "temporalio": logging.NullHandler()}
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


def _unbuffered(text: str) -> None:
    os.write(2, f"{text}\n".encode())


@contextmanager
def stop_signal(tell: Callable[[str], None] = _unbuffered) -> Iterator[asyncio.Event]:
    """Set by the first SIGINT or SIGTERM. The second ends the process, even if a tool blocks the loop."""
    loop, stop, heard = asyncio.get_running_loop(), asyncio.Event(), False

    def handle(number: int, _: object) -> None:
        nonlocal heard
        if heard:
            try:
                tell("Stopped at once. The next worker takes over the calls that were running.")
            finally:
                os._exit(128 + number)
        heard = True
        loop.call_soon_threadsafe(stop.set)

    earlier = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


async def first(*work: Awaitable[Any]) -> Any:
    """The result of whichever ends first. The others are cancelled."""
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
