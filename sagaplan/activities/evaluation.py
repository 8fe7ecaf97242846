"""Evaluating parts of a plan against values that stay in the store."""

import asyncio
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection

from sagaplan.activities.services import Services
from sagaplan.engine.commands import Evaluate, Evaluated
from sagaplan.engine.evaluation import evaluate
from sagaplan.engine.values import Failure, Value
from sagaplan.errors import SagaplanError
from sagaplan.messages import EvaluationBatch, EvaluationResults
from sagaplan.plan.checked import (
    CheckedPlan,
)
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.model import Plan
from sagaplan.store import blobs, calls

_CACHED_BYTES = 4 << 20


class Evaluator:
    def __init__(self, services: Services) -> None:
        self._store = services.store
        # The items of a `for_each` come in many batches, all of which open the same list and plan.
        self._cached = lru_cache(maxsize=16)(self._fetch)
        self._plan = lru_cache(maxsize=16)(
            lambda handle: CheckedPlan(Plan.model_validate(self._fetch(handle)))
        )

    def _fetch(self, handle: str) -> Any:
        return self._store.now(lambda connection: blobs.opened(connection, Value(handle=handle)), write=False)

    async def evaluate(self, batch: EvaluationBatch) -> EvaluationResults:
        pending_blobs: blobs.PendingBlobs = {}
        outcomes = await asyncio.to_thread(self._evaluate_all, batch, pending_blobs)
        if pending_blobs:
            await self._store.write(blobs.put, batch.run.id, pending_blobs)
        return EvaluationResults(outcomes=outcomes)

    def _evaluate_all(self, batch: EvaluationBatch, pending_blobs: blobs.PendingBlobs) -> list[Evaluated]:
        opened: dict[str, Any] = {}

        def open_value(value: Value | None) -> Any:
            if value is None or value.handle is None:
                return value and value.data
            if value.handle not in opened:
                fetch = self._cached if value.size <= _CACHED_BYTES else self._fetch
                opened[value.handle] = fetch(value.handle)
            return opened[value.handle]

        def one(command: Evaluate) -> Evaluated:
            if command.part == "gather":
                return self._store.now(
                    lambda connection: _gather(connection, batch, command, pending_blobs), write=False
                )
            results = {name: open_value(rows[name].result) for name in command.have}
            return evaluate(
                command,
                self._plan(batch.plan.handle),
                Environment(open_value(batch.inputs), results),
                open_value=open_value,
                pack_value=lambda data: blobs.pack_value(data, pending_blobs),
            )

        needed = {name for command in batch.commands for name in command.have}
        rows = self._store.now(lambda connection: calls.rows(connection, batch.run.id, needed), write=False)
        return [one(command) for command in batch.commands]


def _gather(
    connection: Connection, batch: EvaluationBatch, command: Evaluate, pending_blobs: blobs.PendingBlobs
) -> Evaluated:
    try:
        return Evaluated(
            value=blobs.pack_value(
                calls.gather(connection, batch.run.id, command.step, command.count), pending_blobs
            )
        )
    except SagaplanError as error:
        return Evaluated(status="failed", error=Failure.from_error(error))
