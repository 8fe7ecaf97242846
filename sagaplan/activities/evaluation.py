"""Evaluating parts of a plan against values that stay in the store."""

import asyncio
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from sqlalchemy import Connection

from sagaplan.activities.callbacks import address
from sagaplan.activities.large_values import OpenValues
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
from sagaplan.plan.jsondata import decode
from sagaplan.plan.model import Plan
from sagaplan.store import blobs, callbacks, calls, ledger

T = TypeVar("T")

_PENDING_BYTES = 16 << 20
"""A batch stores its values once it has made this many bytes of them, so that it never holds them all."""


class Evaluator:
    def __init__(self, services: Services) -> None:
        self._store, self._settings = services.store, services.settings
        # The items of a `for_each` come in many batches, all of which open the same list and plan.
        self._open = OpenValues(self._fetch)
        self._sweeping = False
        self._plan = lru_cache(maxsize=16)(
            lambda handle: CheckedPlan(Plan.model_validate(self._fetch(handle)))
        )

    def _fetch(self, handle: str) -> Any:
        return decode(self._store.now(lambda connection: blobs.fetch(connection, handle), write=False))

    def _sweep(self) -> None:
        self._open.drop_unused()
        self._sweeping = len(self._open) > 0
        if self._sweeping:
            asyncio.get_running_loop().call_later(self._open.seconds / 2, self._sweep)

    async def evaluate(self, batch: EvaluationBatch) -> EvaluationResults:
        pending_blobs: blobs.PendingBlobs = {}
        receivers = {call for command in batch.commands for call in command.callbacks.values()}
        tokens = await self._store.write(callbacks.tokens, batch.run.id, receivers) if receivers else {}
        try:
            outcomes = await asyncio.to_thread(self._evaluate_all, batch, tokens, pending_blobs)
        finally:
            if not self._sweeping:
                self._sweep()
        if pending_blobs:
            await self._store.write(blobs.put, batch.run.id, pending_blobs)
        return EvaluationResults(outcomes=outcomes)

    def _evaluate_all(
        self, batch: EvaluationBatch, tokens: dict[str, str], pending_blobs: blobs.PendingBlobs
    ) -> list[Evaluated]:
        opened: dict[str, Any] = {}

        def open_value(value: Value | None) -> Any:
            if value is None or value.handle is None:
                return value and value.data
            if value.handle not in opened:
                opened[value.handle] = self._open.get(value)
            return opened[value.handle]

        def read(query: Callable[..., T], *arguments: Any) -> T:
            return self._store.now(lambda connection: query(connection, *arguments), write=False)

        def one(command: Evaluate) -> Evaluated:
            if sum(map(len, pending_blobs.values())) > _PENDING_BYTES:
                self._store.now(lambda connection: blobs.put(connection, run, pending_blobs), write=True)
                pending_blobs.clear()
            if command.part == "gather":
                return read(_gather, batch, command, pending_blobs)
            if command.scopes and (error := read(ledger.superseded, run, command.scopes)):
                return Evaluated(status="failed", error=error)
            try:
                urls = {
                    name: address(self._settings, tokens[call]) for name, call in command.callbacks.items()
                }
            except SagaplanError as unset:
                return Evaluated(status="failed", error=Failure.from_error(unset))
            environment = Environment(
                open_value(batch.inputs),
                {name: open_value(rows[call].result) for name, call in command.reads.items()},
                failures={name: read(calls.failures, run, step) for name, step in command.failures.items()},
                callback_urls=urls,
            )
            return evaluate(
                command,
                self._plan(batch.plan.handle),
                environment,
                open_value=open_value,
                pack_value=lambda data: blobs.pack_value(data, pending_blobs),
            )

        run = batch.run.id
        rows = read(calls.rows, run, {call for command in batch.commands for call in command.reads.values()})
        return [one(command) for command in batch.commands]


def _gather(
    connection: Connection, batch: EvaluationBatch, command: Evaluate, pending_blobs: blobs.PendingBlobs
) -> Evaluated:
    try:
        return Evaluated(
            value=blobs.pack_value(
                calls.gather(connection, batch.run.id, command.call, command.count), pending_blobs
            )
        )
    except SagaplanError as error:
        return Evaluated(status="failed", error=Failure.from_error(error))
