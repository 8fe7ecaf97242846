"""Holding a run's model calls to its budget, by the store's count."""

import math
from dataclasses import asdict

from sqlalchemy import Connection

from sagaplan.activities.services import patiently
from sagaplan.planner.exchange import Purpose, Usage, hold_budget
from sagaplan.store import reading, runs, thoughts
from sagaplan.store.core import Store


class RunMeter:
    """A call is counted as it starts, so that tasks in parallel cannot pass the budget together."""

    def __init__(self, store: Store, run: str, call: str | None = None) -> None:
        self._store, self._run, self._call = store, run, call
        self._number = 0

    async def admit(self, purpose: Purpose) -> None:
        self._number = await self._store.write(self._open, purpose)

    def _open(self, connection: Connection, purpose: Purpose) -> int:
        budget = runs.get(connection, self._run, lock=True).terms.budget
        spent = reading.usage(connection, self._run)
        hold_budget(budget, spent.model_calls, spent.input_tokens + spent.output_tokens)
        return thoughts.open_call(connection, self._run, self._call, purpose)

    async def record(self, usage: Usage | None) -> None:
        counted = None if usage is None else asdict(usage)
        # The reply is paid for, so it waits out an outage of the store.
        await patiently(
            lambda: self._store.write(thoughts.close_call, self._run, self._number, counted), math.inf
        )
