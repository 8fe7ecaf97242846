"""Evaluating in the workflow when every value is small and at hand, and otherwise in an activity."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

from sagaplan import messages
from sagaplan.engine.commands import Evaluate, Evaluated, Outcome
from sagaplan.engine.evaluation import TooLarge, evaluate
from sagaplan.engine.events import PendingEvent
from sagaplan.engine.state import RunState
from sagaplan.engine.values import Value
from sagaplan.messages import EvaluationBatch, EvaluationResults, RunRef
from sagaplan.plan import limits
from sagaplan.plan.expr.environment import Environment
from sagaplan.workflows.event_buffer import EventBuffer, Spawn
from sagaplan.workflows.internal_activities import internal_activity

_BATCH = 32
_BATCH_BYTES = 256 << 10


class Evaluator:
    def __init__(
        self,
        ref: RunRef,
        run: RunState,
        event_buffer: EventBuffer,
        spawn: Spawn,
        complete: Callable[[Evaluate, Outcome], None],
    ) -> None:
        self._ref, self._run, self._event_buffer, self._spawn, self._complete = (
            ref,
            run,
            event_buffer,
            spawn,
            complete,
        )
        self._results: dict[str, Any] = {}
        self._events_with_results = 0
        self._small: dict[tuple[int, str], bool] = {}
        self._queued: list[Evaluate] = []
        self._sending = False

    def on_event(self, event: PendingEvent) -> None:
        """Call this once the event buffer has the event."""
        if event.type == "step_done" and event.step in self._run.root.steps:
            self._events_with_results = self._event_buffer.total
            if (result := event.values["result"]).handle is None:
                self._results[str(event.step)] = result.data

    def evaluate_inline(self, command: Evaluate) -> Evaluated | None:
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
                self._run.plan,
                Environment(accepted.inputs.data, {name: self._results[name] for name in command.have}),
                open_value=lambda value: value.data,
                pack_value=lambda data: Value(data=data),
                limit=limits.INLINE_BYTES,
            )
        except TooLarge:
            return None

    def _is_small(self, step: str) -> bool:
        """Whether a step, or with no step the plan's `result`, is short enough to fill in here."""
        key, plan = (self._run.revision, step), self._run.plan
        if key not in self._small:
            part = plan.steps[step].written if step else plan.written
            text = part.model_dump_json(include=None if step else {"result"})
            self._small[key] = len(text) <= limits.INLINE_BYTES
        return self._small[key]

    def evaluate_in_activity(self, command: Evaluate) -> None:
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
            await self._event_buffer.recorded(
                self._event_buffer.total if gathers else self._events_with_results
            )
            accepted = self._run.accepted
            assert accepted
            request = EvaluationBatch(
                commands=batch, plan=accepted.stored, inputs=accepted.inputs, run=self._ref
            )
            answer = await internal_activity(
                messages.EVALUATE, request, EvaluationResults, summary="Read large values"
            )
            for command, outcome in zip(batch, answer.outcomes, strict=True):
                self._complete(command, outcome)
        self._sending = False
