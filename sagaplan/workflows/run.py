"""The one workflow. docs/workflow-changes.md says how to change it and not break runs in flight."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from sagaplan.engine.core import Engine
from sagaplan.engine.live_state import STATE_QUERY, LiveState
from sagaplan.engine.values import Value
from sagaplan.messages import CANCEL, WORKFLOW, CarriedState, RunRef, RunStart, Signal
from sagaplan.workflows import signals, snapshot, ui_text
from sagaplan.workflows.dispatcher import Dispatcher
from sagaplan.workflows.internal_activities import internal_activity

T = TypeVar("T")

_SOFT_BYTES = 10 << 20
_HARD_BYTES = 25 << 20
_HARD_EVENTS = 25_000
_SLOW_EVENTS = 2_000
"""A command that started this many events ago is slow, and the run does not stand still to wait for it."""
_CARRIED_CHARACTERS = 300_000


# The sandbox is off: it would import pydantic again for each run. import-linter and replay tests stand in.
@workflow.defn(name=WORKFLOW, sandboxed=False)
class RunWorkflow:
    def __init__(self) -> None:
        self._signals: list[Signal] = []
        self._tasks: dict[asyncio.Task[Any], None] = {}
        self._ended: list[asyncio.Task[Any]] = []
        self._timer: tuple[float, asyncio.Task[None]] | None = None
        self._cancel_delivered = False
        self._size_at_start = 0

    @workflow.signal(dynamic=True)
    def signal(self, name: str, arguments: Sequence[RawValue]) -> None:
        """`decide` and `resolve`. Dynamic, because only then does a malformed one get here at all."""
        self._signals.append(signals.receive(name, arguments))

    @workflow.run
    async def run(self, start: RunStart) -> dict[str, Any]:
        ref = start.run.model_copy(update={"toolbox": workflow.info().task_queue})
        start = start.model_copy(update={"run": ref})
        engine = await self._engine(start)
        workflow.set_query_handler(STATE_QUERY, lambda: LiveState.of(engine))
        dispatcher = Dispatcher(start.run, engine, self._spawn)
        event_buffer = dispatcher.event_buffer
        while True:
            draining = not engine.over and self._should_drain(start, dispatcher)
            self._deliver_inputs(engine)
            dispatcher.work(starting=not draining)
            self._set_timer(engine)
            if engine.over or dispatcher.oldest_in_flight is None:
                event_buffer.want(event_buffer.total)
                event_buffer.flush()
            workflow.set_current_details(ui_text.details(start.run.id, engine.run))
            if event_buffer.settled and dispatcher.oldest_in_flight is None:
                if engine.over:
                    await self._renew_cancel(ref, engine)
                    return self._result(engine)
                if draining:
                    await self._continue_as_new(start, engine)
            await self._until(lambda: bool(self._ended or dispatcher.completed or self._has_input()))

    async def _engine(self, start: RunStart) -> Engine:
        if start.carried is None:
            began = workflow.info().workflow_start_time.timestamp()
            rules = 2 if workflow.patched("rules-2") else 1
            return Engine.begin(
                start.salt, start.options, given=start.given, began=began, now=workflow.time(), rules=rules
            )
        self._signals[:0] = start.carried.signals
        engine = Engine(await self._shielded(snapshot.load(start.run, start.carried.chunks)))
        self._size_at_start = workflow.info().get_current_history_size()
        return engine

    def _has_input(self) -> bool:
        return bool(self._signals) or (
            workflow.cancellation_reason() is not None and not self._cancel_delivered
        )

    def _deliver_inputs(self, engine: Engine) -> None:
        ended, self._ended = self._ended, []
        for task in ended:
            if not task.cancelled():
                # A fault in our own code fails the workflow task, so that a corrected worker can go on.
                task.result()
        received, self._signals = self._signals, []
        self._cancel_delivered = (reason := workflow.cancellation_reason()) is not None
        if engine.over:
            return
        engine.set_clock(workflow.time())
        if reason is not None:
            engine.cancel(reason or "Cancelled from Temporal.")
        for signal in received:
            signals.deliver(engine, signal)

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        def ended(task: asyncio.Task[T]) -> None:
            del self._tasks[task]
            self._ended.append(task)

        task = asyncio.create_task(work)
        self._tasks[task] = None
        task.add_done_callback(ended)
        return task

    async def _until(self, condition: Callable[[], bool]) -> None:
        """The workflow's own task waits here only, so a cancel interrupts no activity."""
        while not condition():
            try:
                await workflow.wait_condition(condition)
            except asyncio.CancelledError:
                if workflow.cancellation_reason() is None:
                    raise

    async def _shielded(self, work: Coroutine[Any, Any, T]) -> T:
        task = self._spawn(work)
        await self._until(task.done)
        return task.result()

    def _set_timer(self, engine: Engine) -> None:
        """Keep one timer, for the earliest alarm. One that fires too early does no harm."""
        due = engine.next_alarm()
        if self._timer and not self._timer[1].done():
            if due is None or self._timer[0] <= due + 0.01:
                return
            self._timer[1].cancel()
        if due is not None:
            pause = timedelta(seconds=max(due - workflow.time(), 0) + 0.001)
            self._timer = (
                due,
                self._spawn(workflow.sleep(pause, summary=ui_text.of_alarm(engine.run, due))),
            )

    def _should_drain(self, start: RunStart, dispatcher: Dispatcher) -> bool:
        length = workflow.info().get_current_history_length()
        size = workflow.info().get_current_history_size()
        grown = size - self._size_at_start
        if length > _HARD_EVENTS or (size > _HARD_BYTES and grown > _SOFT_BYTES // 4):
            return True
        slow = dispatcher.oldest_in_flight is not None and length - dispatcher.oldest_in_flight > _SLOW_EVENTS
        slow = slow or dispatcher.rate_waits.any_long
        return not slow and (length > start.history_events or grown > _SOFT_BYTES)

    async def _continue_as_new(self, start: RunStart, engine: Engine) -> None:
        chunks = await self._shielded(snapshot.save(start.run, engine.run))
        cancelled = workflow.cancellation_reason() is not None and not self._cancel_delivered
        if not cancelled and sum(len(signal.text) + 100 for signal in self._signals) < _CARRIED_CHARACTERS:
            carried = CarriedState(chunks=chunks, signals=self._signals)
            workflow.continue_as_new(start.model_copy(update={"carried": carried}))

    async def _renew_cancel(self, ref: RunRef, engine: Engine) -> None:
        """A cancel is lost over a continue-as-new, and a workflow needs one to close as cancelled."""
        lost = engine.run.status == "cancelled" and workflow.cancellation_reason() is None
        if lost and workflow.patched("renew-cancel"):
            # Temporal does not let a workflow cancel itself with a command.
            await self._shielded(internal_activity(CANCEL, ref, type(None), summary="Close as cancelled"))

    def _result(self, engine: Engine) -> dict[str, Any]:
        run, error = engine.run, engine.run.root.error
        if error is None:
            result = run.root.result or Value()
            return {"status": run.status, "result": result if result.handle else result.data}
        if run.status == "cancelled" and workflow.cancellation_reason() is not None:
            raise asyncio.CancelledError
        raise ApplicationError(ui_text.of_failure(run, error), type=error.code, non_retryable=True)
