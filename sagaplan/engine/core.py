"""The engine's face: things that happened go in, and commands and facts come out."""

from heapq import heappop
from typing import Literal

from sagaplan.engine import calls, endings, recovery, replanning, requests, resolutions, rollback, steps
from sagaplan.engine.commands import (
    RUN,
    AcceptPlan,
    CallPlanner,
    Command,
    Evaluate,
    Evaluated,
    Invoke,
    Outcome,
    PlannerResult,
)
from sagaplan.engine.decisions import Decision, Resolution, SignalResult
from sagaplan.engine.events import PendingEvent
from sagaplan.engine.state import ENDINGS, RunOptions, RunState, RunStatus, Stage
from sagaplan.engine.values import Failure
from sagaplan.plan.durations import format_duration
from sagaplan.plan.jsondata import shorten

MODEL_PLAN_SECONDS = 86_400.0
_QUEUED = (Stage.LIST, Stage.GATHER, Stage.BIND, Stage.PREPARE, Stage.RUN, Stage.UNTIL)


class Engine:
    """Call `set_clock`, tell it what happened, call `advance`, and then take its commands and facts."""

    def __init__(self, run: RunState) -> None:
        self.run = run

    @classmethod
    def begin(cls, salt: str, options: RunOptions, *, given: bool, began: float, now: float) -> "Engine":
        run = RunState(salt, options, began=began, now=now)
        run.tell("run_started", actor=options.actor.name)
        if given:
            run.send(AcceptPlan())
        else:
            run.consult = CallPlanner(reason="draft")
        return cls(run)

    @property
    def over(self) -> bool:
        return self.run.status in ENDINGS

    def set_clock(self, now: float) -> None:
        run = self.run
        if run.busy:
            run.worked += max(now - run.now, 0)
        run.now = max(now, run.now)
        self._hold_to_limits()

    def _hold_to_limits(self) -> None:
        run = self.run
        for due, code, message in self._limits():
            if due <= run.now:
                recovery.halt(run, "failed", Failure.of(code, message))

    def _limits(self) -> list[tuple[float, str, str]]:
        run, found = self.run, []
        if run.accepted and (timeout := run.accepted.plan.timeout):
            found.append(
                (
                    run.began + timeout,
                    "DEADLINE",
                    f"The run passed its deadline of {format_duration(timeout)}.",
                )
            )
        if run.busy and (time := run.options.budget.time or (MODEL_PLAN_SECONDS if run.by_model else None)):
            found.append(
                (
                    run.now + time - run.worked,
                    "BUDGET",
                    f"The run spent its budget of {format_duration(time)}.",
                )
            )
        return found

    def next_alarm(self) -> float | None:
        if self.run.ending:
            return None
        return min([due for due, _, _ in (*self._limits(), *self.run.alarms[:1])], default=None)

    def answer(self, command: Command, outcome: Outcome) -> None:
        run = self.run
        del run.busy[command.call]
        run.stops = [call for call in run.stops if call != command.call]
        if command.call == RUN:
            self._answer_run(command, outcome)
            return
        call = run.calls[command.call]
        if call.resolution:
            resolutions.settled(run, call, outcome)
        elif call.decisions:
            requests.checked(run, call, outcome)
        elif call.stage is Stage.UNDO:
            rollback.answered(run, call, outcome)
        elif call.stage is Stage.LIST and isinstance(outcome, Evaluated) and outcome.status == "done":
            steps.listed(run, call, outcome)
        elif call.stage is Stage.GATHER and outcome.status == "done":
            endings.succeed(run, call, outcome.value)
        else:
            calls.answered(run, call, outcome)
        if call.withdrawn and run.undoing is None:
            calls.withdraw(run, call, call.withdrawn)
            steps.close_spread(run, call.step)
        self._digest()

    def _answer_run(self, command: Command, outcome: Outcome) -> None:
        run = self.run
        if run.ending:
            return
        if outcome.status == "again":
            run.send(command)
        elif isinstance(outcome, PlannerResult):
            replanning.ruled(run, command if isinstance(command, CallPlanner) else None, outcome)
            self._hold_to_limits()
        else:
            run.result = outcome.value
            error = run.error or outcome.error
            recovery.halt(run, "failed" if error else "completed", error, undo=False)

    def decide(self, decision: Decision) -> None:
        if decision.reason and decision.requests[1:]:
            # It is recorded with each request, and there may be thousands.
            decision = decision.model_copy(update={"reason": shorten(decision.reason, 200)})
        for request_id in decision.requests:
            closed = requests.decide(self.run, request_id, decision)
            if closed and closed.kind == "plan" and closed.closed == "rejected":
                replanning.plan_rejected(self.run, decision)
        self._digest()

    def resolve(self, resolution: Resolution) -> None:
        resolutions.resolve(self.run, resolution)
        self._digest()

    def refuse(
        self, event: Literal["decision", "resolution"], sender_id: str | None, finding: SignalResult
    ) -> None:
        """Record a signal that could not be read."""
        self.run.tell(event, id=sender_id, **finding.model_dump())

    def cancel(self, reason: str) -> None:
        recovery.halt(self.run, "cancelled", Failure.of("CANCELLED", reason))
        self._digest()

    def advance(self) -> None:
        """Do all that follows from what has happened."""
        if self.over:
            return
        self._ring()
        self._digest()
        while self._move():
            self._digest()
        status = self._status()
        if status != self.run.status and not self.over:
            self.run.status = status
            self.run.tell("run_status", status=status)

    def take_commands(self, room: int) -> list[Command]:
        taken: list[Command] = []
        outbox = self.run.outbox
        while outbox and outbox[0].weight <= room:
            taken.append(outbox.popleft())
            room -= taken[-1].weight
        return taken

    def take_stops(self) -> list[str]:
        """Calls whose command has been taken, and should end early if that is safe."""
        unsent = {command.call for command in self.run.outbox} if self.run.stops else set()
        taken = [call for call in dict.fromkeys(self.run.stops) if call not in unsent]
        self.run.stops = [call for call in self.run.stops if call in unsent]
        return taken

    def take_events(self) -> list[PendingEvent]:
        facts, self.run.facts = self.run.facts, []
        return facts

    def _ring(self) -> None:
        run = self.run
        while run.alarms and run.alarms[0][0] <= run.now and not run.ending:
            _, kind, subject = heappop(run.alarms)
            if kind == "expire":
                requests.expire(run, run.requests[subject])
            elif (call := run.calls.get(subject)) and call.stage is Stage.SLEEP:
                calls.wake(run, call)
            self._digest()

    def _digest(self) -> None:
        while self.run.finished:
            recovery.call_ended(self.run, self.run.calls[self.run.finished.popleft()])

    def _move(self) -> bool:
        run = self.run
        if self._drop_unsent():
            return True
        if run.ending:
            self._wind_down()
            return False
        if run.consult and not (run.busy or run.attention or run.review):
            replanning.consult(run)
        if run.held or RUN in run.busy:
            return False
        if run.startable:
            steps.start(run, run.startable.popleft())
            return True
        if len(run.busy) < steps.parallel(run) and (self._dispatch() or steps.open_an_item(run)):
            return True
        steps.open_requests(run)
        return not (run.unended or run.busy) and self._conclude()

    def _drop_unsent(self) -> bool:
        """What was stopped before anyone took it never starts, unless the ledger may know of it."""
        for command in self.run.outbox if self.run.stops else ():
            begun = isinstance(command, Invoke) and command.policy.writes and (command.spent or command.order)
            if command.call in self.run.stops and not begun:
                self.run.outbox.remove(command)
                self.answer(command, command.answer(status="stopped"))
                return True
        return False

    def _dispatch(self) -> bool:
        run = self.run
        while run.ready:
            call = run.calls.get(run.ready.popleft())
            if call and call.stage in _QUEUED:
                calls.dispatch(run, call)
                return True
        return False

    def _conclude(self) -> bool:
        run = self.run
        if replanning.wants_an_answer(run):
            run.consult = CallPlanner(reason="end")
        else:
            have = [name for name in run.graph.result_needs() if run.steps[name].has_result]
            run.send(Evaluate(part="result", have=have))
        return True

    def _wind_down(self) -> None:
        run = self.run
        assert run.ending
        if run.undoing is None and run.busy:
            return
        if run.must_undo and run.undoing is None:
            rollback.begin(run)
        if not run.must_undo or rollback.advance(run):
            run.status = run.ending
            run.tell("run_ended", status=run.ending, error=run.error, result=run.result)

    def _status(self) -> RunStatus:
        run = self.run
        if run.attention and not run.busy:
            return "needs_attention"
        if run.ending:
            return "compensating" if run.must_undo else "running"
        if run.busy.get(RUN) in ("accept", "consult"):
            return "planning"
        return "running" if run.busy or run.sleepers else "waiting"
