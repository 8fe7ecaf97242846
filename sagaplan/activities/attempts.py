"""One attempt of a user's function, under its timeout."""

import asyncio
import contextvars
import inspect
import math
import threading
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from sagaplan.activities.large_values import in_thread
from sagaplan.engine.values import Failure, Value
from sagaplan.errors import SagaplanError, ToolError
from sagaplan.plan import limits
from sagaplan.plan.durations import format_duration, seconds
from sagaplan.secrets.scrubbing import scrubbed
from sagaplan.store import blobs
from sagaplan.store.core import Store
from sagaplan.tools import program_loop
from sagaplan.tools.files import FILE_ACCESS, FileAccess
from sagaplan.tools.functions import Job, name_of
from sagaplan.tools.program_loop import AsyncCall, on_program_loop

_TRACEBACK_FRAMES = 6


@dataclass(frozen=True)
class AttemptResult:
    value: Value | None = None
    pending_blobs: blobs.PendingBlobs = field(default_factory=dict)
    error: Failure | None = None
    outcome_unknown: bool = False
    """It failed, and did not say that it had no effect."""
    final: bool = False
    """Another attempt would be no use."""
    retry_after: float | None = None
    excused: bool = False
    """It failed, perhaps only because other code blocked it, or because it was not given all its time."""

    @property
    def healthy(self) -> bool:
        """A tool that refuses a call for good is in working order."""
        return self.error is None or self.final


class Attempt:
    """It starts at once. An async function is cancelled at the timeout; a thread cannot be, and runs on.

    The time for which other code blocks the loop of an async function does not count towards its timeout.
    """

    def __init__(
        self,
        job: Job,
        timeout: float,
        store: Store,
        dump: Callable[[Any], Any] | None = None,
        inline: int = limits.INLINE_BYTES,
        *,
        tool: str | None = None,
    ) -> None:
        self._call = AsyncCall(f"the tool {tool!r}" if tool else f"the function {name_of(job)!r}")
        self._job, self._timeout, self._dump, self._inline = job, timeout, dump, inline
        self._pending_blobs: blobs.PendingBlobs = {}
        self._line = f"results of {tool}"
        """The timeout runs while a result is validated, so it must not wait for other kinds of work."""
        self._in_thread = False
        self._given_up = False
        context = contextvars.copy_context()
        file_access = FileAccess(
            lambda digest: store.now(lambda c: blobs.fetch(c, digest), write=False), self._pending_blobs
        )
        context.run(FILE_ACCESS.set, file_access)
        self.running: asyncio.Task[AttemptResult] = asyncio.create_task(self._run(), context=context)
        """Done only once the function has really ended."""

    async def ending(self, within: float = math.inf) -> AttemptResult:
        """Wait until the timeout, but for at most `within` seconds, unless it blocks the loop itself."""
        loop, call = asyncio.get_running_loop(), self._call
        began, cut_short = loop.time(), False
        try:
            while not self.running.done():
                allowed = self._timeout + call.held_up
                cut_short = within < allowed and not call.blocks
                if (left := began + (within if cut_short else allowed) - loop.time()) <= 0:
                    break
                await asyncio.wait([self.running], timeout=left)
        finally:
            if timed_out := not self.running.done():
                self._given_up = True
                if not self._in_thread:
                    self.running.cancel()
        if timed_out:
            error = Failure.of("TOOL_TIMEOUT", f"No answer within {format_duration(self._timeout)}.")
            return AttemptResult(error=error, outcome_unknown=True, excused=cut_short)
        result = self.running.result()
        # A timeout of the function's own making runs on while the loop is blocked.
        if call.was_blocked and not (call.blocks or result.healthy or result.retry_after):
            return replace(result, excused=True)
        return result

    async def _run(self) -> AttemptResult:
        try:
            if inspect.iscoroutinefunction(self._job):
                returned = await on_program_loop(self._job, self._call)
            else:
                returned = await self._threaded(self._job)
            if inspect.iscoroutine(returned) and self._given_up:
                returned.close()
            elif inspect.isawaitable(returned):
                returned = await self._awaited(returned)
        except ToolError as error:
            return AttemptResult(error=_failure_from(error), final=not error.retry, retry_after=_pause(error))
        except BaseException as error:
            # Also SystemExit, and a CancelledError of the tool's own making: none may stop the worker.
            return AttemptResult(error=_failure_from(error), outcome_unknown=True, retry_after=_pause(error))
        if _never_ran(returned, is_read=self._dump is not None):
            message = "It returned a generator, whose code has not run. Use return in place of yield."
            # A wrapper around the generator may have had an effect of its own.
            return AttemptResult(
                error=Failure.of("INVALID_RESULT", message), outcome_unknown=True, final=True
            )
        if returned is None or isinstance(returned, int | float):
            return self._packed(returned)
        return await in_thread(None, lambda: self._packed(returned), line=self._line)

    async def _awaited(self, awaitable: Awaitable[Any]) -> Any:
        try:
            return await on_program_loop(lambda: awaitable, self._call)
        finally:
            # It may have been given up before it began.
            if inspect.iscoroutine(awaitable):
                awaitable.close()

    def _packed(self, returned: Any) -> AttemptResult:
        try:
            data = self._dump(returned) if self._dump else None
            return AttemptResult(
                blobs.pack_value(data, self._pending_blobs, self._inline), self._pending_blobs
            )
        except Exception as error:
            code = "LIMIT" if isinstance(error, SagaplanError) and error.code == "LIMIT" else "INVALID_RESULT"
            return AttemptResult(
                error=Failure.of(code, f"The result cannot be stored: {scrubbed(str(error))}"),
                outcome_unknown=True,
                final=True,
            )

    async def _threaded(self, job: Job) -> Any:
        ended: Future[tuple[Any, BaseException | None]] = Future()

        def work() -> None:
            try:
                outcome: tuple[Any, BaseException | None] = (job(), None)
            except BaseException as error:
                outcome = (None, error)
            with suppress(InvalidStateError):
                ended.set_result(outcome)

        self._in_thread = True
        # A daemon, so that a tool that hangs cannot keep a stopped worker's process alive.
        threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
        returned, error = await asyncio.wrap_future(ended)
        self._in_thread = False
        if error:
            raise error
        return returned


def _never_ran(returned: Any, *, is_read: bool) -> bool:
    """Whether a function gave back a generator in place of doing its work.

    A generator expression is a result like any other, provided that something reads the result.
    """
    if isinstance(returned, AbstractContextManager | AbstractAsyncContextManager):
        returned = getattr(returned, "gen", None)
    if inspect.isgenerator(returned):
        return not (is_read and returned.gi_code.co_name == "<genexpr>")
    return inspect.isasyncgen(returned)


def _pause(error: BaseException) -> float | None:
    """The seconds that an error asks to wait. What is not a duration leaves the pause to the retry policy."""
    if isinstance(error, SagaplanError):
        with suppress(ValueError):
            return seconds(getattr(error, "retry_after", None))
    return None


def _failure_from(error: BaseException) -> Failure:
    """What a tool's code raised, without the text of the call's secrets."""
    if isinstance(error, SagaplanError):
        return Failure.of(scrubbed(error.code), scrubbed(error.message), scrubbed(error.details))
    described = traceback.TracebackException.from_exception(error)
    own = (__file__, program_loop.__file__)
    frames = [frame for frame in described.stack if frame.filename not in own][-_TRACEBACK_FRAMES:]
    places = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames]
    message = f"{type(error).__name__}: {described}".removesuffix(": ")
    return Failure.of("TOOL_FAILED", scrubbed(message), {"raised_at": places})
