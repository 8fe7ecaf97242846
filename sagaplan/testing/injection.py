"""Injects a failure into one attempt of a user's function."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sagaplan.tools.functions import Job


@dataclass
class Fault:
    """What to inject: an error before or after the function runs, or a result in its place."""

    before: Exception | None = None
    after: Exception | None = None
    stubbed: bool = False
    result: Any = None
    times: int | None = None
    """How many more attempts it applies to. None means all of them."""

    def consume(self) -> "Fault":
        """Count one attempt and return its fault, which is an empty one once `times` is used up."""
        if self.times is None:
            return self
        self.times -= 1
        return self if self.times >= 0 else Fault()


def wrap_job(job: Job, begin_attempt: Callable[[], Fault]) -> Job:
    """Wrap a job so that it applies the fault that `begin_attempt` returns.

    The wrapper is sync or async like the job, because the worker runs the two kinds differently.
    """

    def start(fault: Fault) -> Any:
        if fault.before:
            raise fault.before
        return fault.result if fault.stubbed else job()

    def finish(fault: Fault, result: Any) -> Any:
        if fault.after:
            raise fault.after
        return result

    async def finish_async(fault: Fault, result: Any) -> Any:
        return finish(fault, await result if inspect.isawaitable(result) else result)

    def sync_job() -> Any:
        result = start(fault := begin_attempt())
        return finish_async(fault, result) if inspect.isawaitable(result) else finish(fault, result)

    async def async_job() -> Any:
        return await finish_async(fault := begin_attempt(), start(fault))

    return async_job if inspect.iscoroutinefunction(job) else sync_job
