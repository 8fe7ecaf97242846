"""Keeping a run's model calls within its budget. The store has the count."""

import math
from dataclasses import asdict
from typing import ClassVar

from sqlalchemy import Connection

from sagaplan.activities.services import retry_store
from sagaplan.llm.exchange import Purpose, Usage, check_budget
from sagaplan.store import model_calls, queries, runs
from sagaplan.store.core import Store


class RunMeter:
    """A call is counted as it starts, so that tasks in parallel cannot pass the budget together."""

    waits_durably: ClassVar[bool] = True

    def __init__(self, store: Store, run: str, call: str | None = None) -> None:
        self._store, self._run, self._call = store, run, call
        self._number = 0

    async def admit(self, purpose: Purpose) -> None:
        self._number = await self._store.write(self._open, purpose)

    def _open(self, connection: Connection, purpose: Purpose) -> int:
        budget = runs.get(connection, self._run, lock=True).options.budget
        spent = queries.usage(connection, self._run)
        check_budget(budget, spent.model_calls, spent.input_tokens + spent.output_tokens)
        return model_calls.open_call(connection, self._run, self._call, purpose)

    async def record(self, usage: Usage | None) -> None:
        counted = None if usage is None else asdict(usage)
        # The reply is paid for, so it waits out an outage of the store.
        await retry_store(
            lambda: self._store.write(model_calls.close_call, self._run, self._number, counted), math.inf
        )
