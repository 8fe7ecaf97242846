"""Evaluating in the workflow when every value is small and at hand, and otherwise in an activity."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

from sagaplan import messages
from sagaplan.engine.commands import Evaluate, Evaluated, Outcome
from sagaplan.engine.evaluation import TooLarge, evaluate
from sagaplan.engine.events import Fact
from sagaplan.engine.state import RunState
from sagaplan.engine.values import Value
from sagaplan.messages import Evaluateds, Evaluations, RunRef
from sagaplan.plan import limits
from sagaplan.plan.references import INPUTS
from sagaplan.workflows.journal import Journal, Spawn
from sagaplan.workflows.support import own_activity

_BATCH = 32
_BATCH_BYTES = 256 << 10


class Evaluator:
    def __init__(
        self,
        ref: RunRef,
        run: RunState,
        journal: Journal,
        spawn: Spawn,
        land: Callable[[Evaluate, Outcome], None],
    ) -> None:
        self._ref, self._run, self._journal, self._spawn, self._land = ref, run, journal, spawn, land
        self._results: dict[str, Any] = {}
        self._results_told = 0
        self._small: dict[tuple[int, str], bool] = {}
        self._queued: list[Evaluate] = []
        self._sending = False

    def hear(self, fact: Fact) -> None:
        """Call this once the journal has the fact."""
        if fact.type == "step_done" and fact.step in self._run.steps:
            self._results_told = self._journal.total
            if (result := fact.values["result"]).handle is None:
                self._results[str(fact.step)] = result.data

    def at_once(self, command: Evaluate) -> Evaluated | None:
        accepted = self._run.accepted
        assert accepted
        values = (accepted.inputs, command.items, command.own)
        if command.part == "gather" or any(value and value.handle for value in values):
            return None
        if not (self._is_small(command.step) and all(name in self._results for name in command.have)):
            return None
        try:
            return evaluate(
                command,
                self._run.graph,
                {name: self._results[name] for name in command.have} | {INPUTS: accepted.inputs.data},
                open_value=lambda value: value.data,
                seal=lambda data: Value(data=data),
                limit=limits.INLINE_BYTES,
            )
        except TooLarge:
            return None

    def _is_small(self, step: str) -> bool:
        key, graph = (self._run.revision, step), self._run.graph
        if key not in self._small:
            text = (
                graph.steps[step].model_dump_json()
                if step
                else graph.plan.model_dump_json(include={"result"})
            )
            self._small[key] = len(text) <= limits.INLINE_BYTES
        return self._small[key]

    def later(self, command: Evaluate) -> None:
        self._queued.append(command)
        if not self._sending:
            self._sending = True
            self._spawn(self._send())

    async def _send(self) -> None:
        while self._queued:
            sizes = accumulate(len(command.model_dump_json().encode()) for command in self._queued[:_BATCH])
            count = max(sum(size <= _BATCH_BYTES for size in sizes), 1)
            batch, self._queued = self._queued[:count], self._queued[count:]
            gathers = any(command.part == "gather" for command in batch)
            await self._journal.recorded(self._journal.total if gathers else self._results_told)
            accepted = self._run.accepted
            assert accepted
            request = Evaluations(commands=batch, plan=accepted.stored, inputs=accepted.inputs, run=self._ref)
            answer = await own_activity(messages.EVALUATE, request, Evaluateds, summary="Read large values")
            for command, outcome in zip(batch, answer.outcomes, strict=True):
                self._land(command, outcome)
        self._sending = False
