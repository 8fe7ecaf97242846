"""The commands in flight: starting them, stopping them, and collecting their outcomes."""

import asyncio
from collections import deque
from dataclasses import dataclass

from temporalio import workflow

from sagaplan import messages
from sagaplan.engine.commands import (
    HEAVY,
    AcceptPlan,
    CallPlanner,
    Command,
    Compensate,
    Evaluate,
    Invoke,
    Outcome,
    RunModelTurn,
    ToolUse,
)
from sagaplan.engine.core import Engine
from sagaplan.engine.legacy import Rule
from sagaplan.messages import Job, RunRef, Withdrawal
from sagaplan.plan import limits
from sagaplan.workflows.activity_calls import execute
from sagaplan.workflows.evaluator import Evaluator
from sagaplan.workflows.event_buffer import EventBuffer, Spawn
from sagaplan.workflows.internal_activities import internal_activity
from sagaplan.workflows.rate_waits import RateWaits
from sagaplan.workflows.router import Router

_INLINE_SECONDS = 1.0
_INLINE_BYTES = 512 << 10
"""Local activities all end in one workflow task, which holds signals back and may not pass 4 MiB. Once a
streak of them is this long or this large, commands become ordinary activities until one of those ends."""


@dataclass
class _InFlight:
    command: Command
    since: int
    """The history's length when it started."""
    task: asyncio.Task[None] | None = None
    stopping: bool = False
    taken_back: bool = False
    """It is a write that was stopped before Temporal heard of it."""


class Dispatcher:
    def __init__(self, ref: RunRef, engine: Engine, spawn: Spawn) -> None:
        self._ref, self._engine, self._spawn = ref, engine, spawn
        self.event_buffer = EventBuffer(ref, spawn)
        self._evaluator = Evaluator(ref, engine.run, self.event_buffer, spawn, self._complete)
        self._router = Router()
        self.rate_waits = RateWaits(self._has_room)
        self._in_flight: dict[str, _InFlight] = {}
        self._weight = 0
        self._inline: set[str] = set()
        self._checked_inline = False
        self._streak_began: float | None = None
        self._streak_bytes = 0
        self.completed: deque[tuple[Command, Outcome]] = deque()

    @property
    def oldest_in_flight(self) -> int | None:
        return next((flight.since for flight in self._in_flight.values()), None)

    def work(self, *, starting: bool) -> None:
        """Hand the engine its outcomes, and start what it asks for, until it has to wait."""
        engine, self.rate_waits.draining = self._engine, not starting
        while True:
            while self.completed:
                engine.answer(*self.completed.popleft())
            engine.advance(self.rate_waits.pauses)
            self.event_buffer.listen_for(engine.run.accepted.listens if engine.run.accepted else [])
            for event in engine.take_events():
                self.event_buffer.add(event)
                self._evaluator.on_event(event)
            most = HEAVY if self._streak_bytes > _INLINE_BYTES else limits.PARALLEL
            weight = self._weight - len(self.rate_waits.pauses)
            room = most - weight if starting and not self.event_buffer.behind else 0
            for command in engine.take_commands(room):
                self._start(command)
            for call in engine.take_stops():
                self._stop(self._in_flight[call])
            if not self.completed:
                break
        # While a local activity runs, nothing is sent, so a batch made now would only be a smaller one.
        if self.event_buffer.behind or not self._inline:
            self.event_buffer.flush()

    def _start(self, command: Command) -> None:
        if isinstance(command, Evaluate) and (outcome := self._evaluator.evaluate_inline(command)):
            self.completed.append((command, outcome))
            return
        flight = _InFlight(command, workflow.info().get_current_history_length())
        self._in_flight[command.call] = flight
        self._weight += command.weight
        if isinstance(command, Evaluate):
            self._evaluator.evaluate_in_activity(command)
            return
        if inline := self._may_inline(command):
            self._inline.add(command.call)
        # A local activity runs before its workflow task is committed, so its events may yet change.
        carries = isinstance(command, Invoke | Compensate) and self._on_main_queue(command) and not inline
        job = Job(command=command, run=self._ref, events=self.event_buffer.attach() if carries else [])
        flight.task = self._spawn(self._execute(job, self.event_buffer.total, inline))
        flight.task.add_done_callback(lambda task: self._stopped(command, task))

    def _on_main_queue(self, command: Invoke | Compensate) -> bool:
        """Whether it goes to the run's own queue, by the plan and by what workers have said since."""
        return not command.policy.queue and self._router.is_main(command)

    def _may_inline(self, command: Command) -> bool:
        if isinstance(command, AcceptPlan):
            # Once only: if the store is away, a usual activity waits for it, where `status` can see why.
            first, self._checked_inline = not self._checked_inline, True
            return first
        if not (isinstance(command, Invoke) and command.policy.inline and self._on_main_queue(command)):
            return False
        if not self._router.may_inline(command):
            return False
        self._streak_began = self._streak_began or workflow.time()
        return workflow.time() - self._streak_began < _INLINE_SECONDS and self._streak_bytes <= _INLINE_BYTES

    async def _execute(self, job: Job, events_before: int, inline: bool) -> None:
        if isinstance(job.command, CallPlanner | RunModelTurn):
            await self.event_buffer.recorded(events_before)
        outcome = await execute(job, self._router, inline=inline)
        if outcome.recorded is not None:
            self.event_buffer.confirm(outcome.recorded)
        if job.events and isinstance(job.command, ToolUse) and not self._router.is_main(job.command):
            # The worker that redirected the job did not record its events.
            self.event_buffer.want(events_before)
        if outcome.status == "again" and outcome.retry_after:
            for_rate = outcome.failure.code == messages.RATE_WAIT
            await self._pause(job.command, outcome.retry_after, for_rate=for_rate)
        self._complete(job.command, outcome)

    async def _pause(self, command: Command, seconds: float, *, for_rate: bool) -> None:
        """Wait as a worker asked, where Temporal will not do so between the attempts of one activity."""
        self._inline.discard(command.call)
        if not self._inline:
            self.event_buffer.flush()
        if for_rate:
            # The end of a task wakes the run, which may now have room for another call.
            self._spawn(asyncio.sleep(0))
            await self.rate_waits.wait(command.call, seconds)
        else:
            await workflow.sleep(seconds, summary="Pause that the tool asked for")

    def _has_room(self, waiting: int) -> bool:
        return len(self._in_flight) + len(self.completed) - waiting < self._engine.run.max_parallel

    def _stopped(self, command: Command, task: asyncio.Task[None]) -> None:
        if task.cancelled():
            # An earlier activity may have made an attempt, so the ledger still has to answer for a write.
            status = "again" if self._in_flight[command.call].taken_back else "stopped"
            self._complete(command, command.answer(status=status))

    def _complete(self, command: Command, outcome: Outcome) -> None:
        del self._in_flight[command.call]
        if command.call in self._inline:
            self._inline.remove(command.call)
            self._streak_bytes += len(outcome.model_dump_json().encode())
        elif outcome.status != "stopped":
            self._streak_began, self._streak_bytes = None, 0
        self._weight -= command.weight
        self.completed.append((command, outcome))

    def _stop(self, flight: _InFlight) -> None:
        if flight.stopping or flight.task is None:
            return
        flight.stopping, flight.taken_back = True, self._began_with_the_cancel(flight)
        if flight.command.in_ledger and not flight.taken_back:
            self._spawn(self._withdraw(flight.command, flight.task))
        else:
            flight.task.cancel()

    def _began_with_the_cancel(self, flight: _InFlight) -> bool:
        """Whether a write was started in the workflow task that brought the cancel.

        The SDK hands over a task's signals before its cancel, even those that were sent after it.
        """
        run, command = self._engine.run, flight.command
        return (
            isinstance(command, Invoke)
            and command.in_ledger
            and not command.withdrawn
            and flight.since == workflow.info().get_current_history_length()
            and run.root.ending == "cancelled"
            and run.follows(Rule.WITHDRAWAL_IS_COMPLETE)
        )

    async def _withdraw(self, command: Command, task: asyncio.Task[None]) -> None:
        assert isinstance(command, Invoke)
        withdrawal = Withdrawal(call=command.call, key=command.key, run=self._ref, order=command.order)
        if await internal_activity(
            messages.WITHDRAW, withdrawal, bool, summary="Stop a write that has not begun"
        ):
            task.cancel()
