"""Limits the work of applying schemas, so that it grows only with the size of the values.

Time counts too, because a pattern has no steps to count. So this must never run in a workflow task.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from sagaplan.errors import BadInput
from sagaplan.plan import limits

_SECONDS_A_STEP = 100e-6
"""Several times what a step takes. Time ends only the work of steps that are unusually dear."""
_STEPS_BETWEEN_CLOCKS = 16


class SchemaMismatch(BadInput):
    code = "INVALID_ARGUMENTS"


class TooCostly(SchemaMismatch):
    """A value that cannot be validated within the limits is refused. The message never quotes it."""


class Effort:
    """What one validation, or one whole check, may still spend. A step applies one schema to one value."""

    def __init__(self) -> None:
        self.steps = 0
        self.pattern_seconds = limits.PATTERN_SECONDS
        self.most_seconds = math.inf
        """However large the values are."""
        self._allowed = limits.SCHEMA_STEPS
        self._unmeasured: list[Any] = []
        self._started = time.thread_time()
        self._next_clock = _STEPS_BETWEEN_CLOCKS

    def allow_for(self, value: Any) -> None:
        """Add to the limit for a value that is to be validated. It is measured only if that matters."""
        self._unmeasured.append(value)

    def spend(self, steps: int = 1) -> None:
        self.steps += steps
        if self.steps < self._next_clock:
            return
        self._next_clock = self.steps + _STEPS_BETWEEN_CLOCKS
        if (seconds := time.thread_time() - self._started) > self.most_seconds:
            raise TooCostly(
                f"Applying the schemas takes more than the limit of {self.most_seconds:g} s. "
                "Simplify them, or have a tool read the large values."
            )
        used = max(self.steps, seconds / _SECONDS_A_STEP)
        while used > self._allowed and self._unmeasured:
            self._measure(self._unmeasured.pop())
        if used > self._allowed:
            raise TooCostly(
                f"Applying the schema takes more than the limit of {limits.SCHEMA_STEPS:,} steps, plus "
                f"{limits.SCHEMA_STEPS_A_VALUE} for each part of the value. Simplify the schema."
            )

    def _measure(self, value: Any) -> None:
        self._allowed += limits.SCHEMA_STEPS_A_VALUE
        if isinstance(value, str):
            self._allowed += len(value) // 10
        elif isinstance(value, dict | list):
            self._unmeasured += value.values() if isinstance(value, dict) else value


_CURRENT: ContextVar[Effort | None] = ContextVar("effort", default=None)


@contextmanager
def limited() -> Iterator[Effort]:
    """All validation inside shares one limit, which is that of an enclosing block if there is one."""
    token = _CURRENT.set(effort := _CURRENT.get() or Effort())
    try:
        yield effort
    finally:
        _CURRENT.reset(token)


def current() -> Effort:
    return _CURRENT.get() or Effort()
