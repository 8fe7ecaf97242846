"""What a rejection, a resolution or a cancel would do, found by playing it on a copy of the run's state.

The engine itself plays it, so the forecast has no rules of its own. It has three assumptions: every
compensation succeeds, so does a write that is under way or is tried again, and nothing else goes forward.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sagaplan.engine import compensation, events
from sagaplan.engine.commands import (
    CallPlanner,
    Command,
    Compensate,
    Invoke,
    RecordResolution,
    SyncLocks,
)
from sagaplan.engine.core import Engine
from sagaplan.engine.decisions import Decision, Resolution
from sagaplan.engine.events import RunEvent
from sagaplan.engine.live_state import LiveState
from sagaplan.plan import limits

Course = Literal["goes_on", "goes_on_and_fails", "pauses", "replans", "fails", "cancelled"]
Choice = Sequence[Decision] | Resolution | Literal["cancel"]


@dataclass
class Forecast:
    """Each list has the ids of calls."""

    course: Course
    refusal: events.SignalReceived | None
    undone: list[str]
    kept: list[str]
    """The writes that stay in effect."""
    repeated: list[str]
    in_doubt: list[str]
    """A rollback stops at these until a person resolves them."""
    withdrawn: list[str]
    """Their requests close undecided."""
    skipped: list[str]
    left_out: list[str]
    falls_back: list[str]
    tools: dict[str, str]
    """The tool of each write."""


class _Play:
    def __init__(self, engine: Engine, retried: str | None) -> None:
        self.engine, self.run, self.waiting = engine, engine.run, engine.in_flight
        self.under_way, self.retried = set(self.waiting), retried
        self.events: list[RunEvent] = []
        self.repeated: list[str] = []
        self.in_doubt: list[str] = []

    def to_the_end(self) -> None:
        while self._answer_commands() or self._start_compensations() or self._pass_people():
            pass
        self.events = [event.typed() for event in self.engine.take_events()]

    def _answer_commands(self) -> bool:
        self.engine.advance()
        taken = self.engine.take_commands(limits.CALLS)
        stopped, before = set(self.engine.take_stops()), len(self.waiting)
        for call, command in list(self.waiting.items()):
            succeeds = self._succeeds(command)
            if succeeds and call == self.retried and isinstance(command, Invoke):
                self.repeated.append(call)
            if succeeds or call in stopped:
                self.engine.answer(command, command.answer(status="done" if succeeds else "stopped"))
        return bool(taken) or len(self.waiting) < before

    def _succeeds(self, command: Command) -> bool:
        if isinstance(command, Invoke):
            return command.policy.writes and (command.call in self.under_way or command.call == self.retried)
        return isinstance(command, Compensate | RecordResolution | SyncLocks)

    def _start_compensations(self) -> bool:
        """The calls that are left unanswered would otherwise keep every slot."""
        queued, self.run.compensation_queue = sorted(self.run.compensation_queue), []
        for _, call in queued:
            compensation.start(self.run, self.run.nodes[call])
        return bool(queued)

    def _pass_people(self) -> bool:
        """Look past each call at which a rollback waits for a person, to what it will undo afterwards."""
        run = self.run
        stuck = [call for call in run.attention if run.scope_of(run.nodes[call]).aborted]
        stuck = [call for call in stuck if call not in self.in_doubt]
        self.in_doubt += stuck
        for call in stuck:
            self.engine.resolve(Resolution(step=call, action="abandon", by="forecast"))
        return bool(stuck)

    def course(self) -> Course:
        run = self.run
        if run.root.ending in ("failed", "cancelled"):
            return "fails" if run.root.ending == "failed" else "cancelled"
        if run.planner_call or any(isinstance(command, CallPlanner) for command in self.waiting.values()):
            return "replans"
        if any(run.attention.values()):
            return "pauses"
        return "goes_on_and_fails" if run.root.error else "goes_on"

    def calls(self, kind: type[events.CallEvent]) -> list[str]:
        return list(dict.fromkeys(event.step for event in self.events if isinstance(event, kind)))


def forecast(state: LiveState, choice: Choice) -> Forecast:
    retried = choice.step if isinstance(choice, Resolution) and choice.action == "retry" else None
    play = _Play(state.engine(), retried)
    run = play.run
    if isinstance(choice, Resolution):
        play.engine.resolve(choice)
    elif isinstance(choice, str):
        play.engine.cancel("Cancelled.")
    else:
        for decision in choice:
            play.engine.decide(decision)
    play.to_the_end()
    writes = {node.id: node for node in run.nodes.values() if run.has_effect(node)}
    signals = [event for event in play.events if isinstance(event, events.SignalReceived)]
    closed = (event for event in play.events if isinstance(event, events.RequestClosed))
    withdrawn = [event.step for event in closed if event.closure == "withdrawn"]
    named = {*withdrawn, *play.in_doubt}
    return Forecast(
        course=play.course(),
        refusal=signals[0] if signals and signals[0].outcome == "refused" else None,
        undone=[call for call in play.calls(events.StepCompensated) if call in writes],
        kept=[
            call
            for call, node in writes.items()
            if run.stands(node) and call not in named and call not in run.attention and call != retried
        ],
        repeated=play.repeated,
        in_doubt=play.in_doubt,
        withdrawn=withdrawn,
        skipped=[call for call in play.calls(events.StepSkipped) if call not in named],
        left_out=play.calls(events.ItemLeftOut),
        falls_back=play.calls(events.StepDegraded),
        tools={call: node.call.tool for call, node in writes.items()},
    )
