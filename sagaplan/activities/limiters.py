"""A tool's `concurrency` and `breaker`, counted for one worker."""

import asyncio
import time
from typing import Any

from sagaplan.engine.values import Failure
from sagaplan.plan.durations import format_duration, seconds
from sagaplan.tools.tool import Tool


class Limiter:
    def __init__(self, tool: Tool[..., Any]) -> None:
        self._tool = tool
        self._slots = asyncio.Semaphore(tool.concurrency) if tool.concurrency else None
        self._failures = 0
        self._open_until = 0.0

    async def enter(self, timeout: float) -> bool:
        """Take a slot, to be given back by `leave`. Returns False if none came free in time."""
        if self._slots:
            try:
                async with asyncio.timeout(timeout):
                    await self._slots.acquire()
            except TimeoutError:
                return False
        return True

    def leave(self) -> None:
        if self._slots:
            self._slots.release()

    def refusal(self) -> Failure | None:
        breaker, now = self._tool.breaker, time.monotonic()
        if breaker is None or self._failures < breaker.failures:
            return None
        if now >= self._open_until:
            # This call is the trial. The others stay out until it succeeds.
            self._open_until = now + seconds(breaker.reset)
            return None
        return Failure.of(
            "CIRCUIT_OPEN",
            f"{self._tool.name!r} failed {self._failures} times in a row, so it was not called. "
            f"It will be tried again in {format_duration(self._open_until - now)}.",
        )

    def note(self, *, healthy: bool) -> None:
        self._failures = 0 if healthy else self._failures + 1
        if self._tool.breaker and not healthy:
            self._open_until = time.monotonic() + seconds(self._tool.breaker.reset)


class Limiters:
    def __init__(self) -> None:
        self._by_name: dict[str, Limiter] = {}
        self.rate_waiters = asyncio.Semaphore(32)
        """Room for the calls that wait for a rate inside their activities, and so take slots from others."""

    def of(self, tool: Tool[..., Any]) -> Limiter:
        if tool.name not in self._by_name:
            self._by_name[tool.name] = Limiter(tool)
        return self._by_name[tool.name]
