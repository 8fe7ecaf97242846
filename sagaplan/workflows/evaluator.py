"""Evaluating in the workflow when every value is small and at hand, and otherwise in an activity."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

from temporalio import workflow

from sagaplan import messages
from sagaplan.engine.commands import Evaluate, Evaluated, Outcome
from sagaplan.engine.evaluation import TooLarge, evaluate
from sagaplan.engine.events import PendingEvent
from sagaplan.engine.ids import RUN, CallPath
from sagaplan.engine.legacy import Rule
from sagaplan.engine.state import RunState
from sagaplan.engine.values import Value
from sagaplan.messages import EvaluationBatch, EvaluationResults, RunRef
from sagaplan.plan import limits
from sagaplan.plan.checked import Names
from sagaplan.plan.expr.environment import INPUTS, Environment
from sagaplan.plan.expr.work import Work
from sagaplan.workflows.event_buffer import EventBuffer, Spawn
from sagaplan.workflows.internal_activities import internal_activity

_BATCH = 32
_BATCH_BYTES = 256 << 10
_WORK_IN_A_TASK = 20 * limits.INLINE_WORK
"""Many small expressions could add up to Temporal's deadlock timeout. The rest go to an activity."""
_INNER_STEPS: dict[str, Any] = {"steps": True, "fallback": {"steps"}}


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
        self._results: dict[str, dict[str, Any]] = {}
        """The small results, by block and then by call."""
        self._events_with_results = 0
        self._small: dict[tuple[int, Names], bool] = {}
        self._queued: list[Evaluate] = []
        self._sending = False
        self._task = self._work_in_task = 0

    def on_event(self, event: PendingEvent) -> None:
        """Call this once the event buffer has the event."""
        if event.step is None or not event.type.startswith("step_"):
            return
        path = CallPath.parse(event.step)
        if event.type in ("step_done", "step_failed", "step_skipped"):
            # A block's inner results are of no use once it has ended.
            self._results.pop(event.step, None)
        if event.type == "step_done" and self._may_be_read(path):
            self._events_with_results = self._event_buffer.total
            if (result := event.values["result"]).handle is None:
                self._results.setdefault(_block_of(path), {})[event.step] = result.data

    def _may_be_read(self, path: CallPath) -> bool:
        return path.is_step or (
            path.item is not None and bool(self._run.plan.step_at(path.names).repeat_while)
        )

    def evaluate_inline(self, command: Evaluate) -> Evaluated | None:
        accepted = self._run.accepted
        assert accepted
        reads_inputs = INPUTS not in command.variables
        if command.needs_store or (reads_inputs and accepted.inputs.handle) or not self._is_small(command):
            return None
        try:
            results = {
                name: self._results[_block_of(CallPath.parse(call))][call]
                for name, call in command.reads.items()
            }
        except KeyError:
            return None
        if (task := workflow.info().get_current_history_length()) != self._task:
            self._task, self._work_in_task = task, 0
        if self._work_in_task > _WORK_IN_A_TASK and self._run.follows(Rule.BOUNDED_WORKFLOW_TASKS):
            return None
        work = Work(limits.INLINE_WORK)
        try:
            return evaluate(
                command,
                self._run.plan,
                Environment(accepted.inputs.data, results, work=work),
                open_value=lambda value: value.data,
                pack_value=lambda data: Value(data=data),
                limit=limits.INLINE_BYTES,
            )
        except TooLarge:
            return None
        finally:
            self._work_in_task += work.allowance - max(work.left, 0)

    def _is_small(self, command: Evaluate) -> bool:
        """Whether a step, or with no step the plan's `result`, is short enough to fill in here."""
        key, plan = (self._run.revision, command.names if command.step else ()), self._run.plan
        if key not in self._small:
            if command.step:
                text = plan.step_at(command.names).written.model_dump_json(exclude=_INNER_STEPS)
            else:
                text = plan.written.model_dump_json(include={"result"})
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
            gathers = any(command.part == "gather" or command.failures for command in batch)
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


def _block_of(path: CallPath) -> str:
    return path.block.id if path.block else RUN
