"""Putting a failure into one attempt of a user's function."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sagaplan.tools.tool import Job


@dataclass
class Fault:
    before: Exception | None = None
    after: Exception | None = None
    stubbed: bool = False
    result: Any = None
    times: int | None = None
    """How many more attempts it strikes. None means all."""

    def strike(self) -> "Fault":
        if self.times is None:
            return self
        self.times -= 1
        return self if self.times >= 0 else Fault()


def around(job: Job, begin: Callable[[], Fault]) -> Job:
    """Wrap a job, keeping it sync or async, since the worker runs the two differently."""

    def start(fault: Fault) -> Any:
        if fault.before:
            raise fault.before
        return fault.result if fault.stubbed else job()

    def finish(fault: Fault, result: Any) -> Any:
        if fault.after:
            raise fault.after
        return result

    async def awaited(fault: Fault, result: Any) -> Any:
        return finish(fault, await result if inspect.isawaitable(result) else result)

    def on_a_thread() -> Any:
        result = start(fault := begin())
        return awaited(fault, result) if inspect.isawaitable(result) else finish(fault, result)

    async def on_the_loop() -> Any:
        return await awaited(fault := begin(), start(fault))

    return on_the_loop if inspect.iscoroutinefunction(job) else on_a_thread
