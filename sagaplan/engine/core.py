"""The engine's interface: what has happened goes in, and commands and events come out."""

from collections.abc import Collection
from typing import Literal

from sagaplan.engine import (
    approvals,
    blocks,
    compensation,
    events,
    locks,
    machine,
    replanning,
    resolutions,
    scheduler,
    scope,
)
from sagaplan.engine.commands import (
    AcceptPlan,
    CallPlanner,
    Command,
    Invoke,
    Outcome,
    PlannerResult,
    SyncLocks,
)
from sagaplan.engine.decisions import Decision, Resolution, SignalResult
from sagaplan.engine.events import PendingEvent
from sagaplan.engine.ids import RUN
from sagaplan.engine.legacy import RULES, Rule
from sagaplan.engine.machine import CompensationStatus, NodeStatus, ScopeStatus
from sagaplan.engine.nodes import for_each, lifecycle, outcomes, receive
from sagaplan.engine.nodes.state import Node
from sagaplan.engine.state import RunOptions, RunState
from sagaplan.engine.values import Failure
from sagaplan.plan.jsondata import shorten


class Engine:
    """Call `set_clock`, tell it what happened, call `advance`, and then take its commands and events."""

    def __init__(self, run: RunState) -> None:
        self.run = run
        self.in_flight: dict[str, Command] = {}
        """By call, the commands that are taken and not answered. The state is saved only without any."""

    @classmethod
    def begin(
        cls, salt: str, options: RunOptions, *, given: bool, began: float, now: float, rules: int = RULES
    ) -> "Engine":
        """`given` says that the run has a plan already. Otherwise the planner is asked for one."""
        run = RunState(salt, options, began=began, now=now, rules=rules)
        run.emit(events.RunStarted(actor=options.actor.name))
        if given:
            run.send(AcceptPlan())
        else:
            run.planner_call = CallPlanner(reason="draft")
        return cls(run)

    @property
    def over(self) -> bool:
        return self.run.root.status is ScopeStatus.ENDED

    def set_clock(self, now: float) -> None:
        run = self.run
        if run.busy:
            run.worked += max(now - run.now, 0)
        run.now = max(now, run.now)
        scheduler.enforce_time_limits(run)

    def next_alarm(self) -> float | None:
        run = self.run
        forward = () if run.root.ending else (*scheduler.time_limits(run), *run.alarms[:1])
        for_locks = [run.locks.look_again_at] if run.locks.look_again_at and not self.over else []
        return min([*(due for due, _, _ in forward), *for_locks], default=None)

    def answer(self, command: Command, outcome: Outcome) -> None:
        """Hand over the outcome of a command. Each command gets exactly one."""
        run = self.run
        del run.busy[command.call]
        self.in_flight.pop(command.call, None)
        run.stops = [call for call in run.stops if call != command.call]
        if isinstance(command, SyncLocks):
            for holder in locks.on_synced(run, command, outcome):
                scheduler.on_locked(run, holder)
        elif command.call == RUN:
            self._answer_run(command, outcome)
        else:
            self._answer_node(run.nodes[command.call], outcome)

    def _answer_node(self, node: Node, outcome: Outcome) -> None:
        run = self.run
        if node.resolution:
            resolutions.on_recorded(run, node, outcome)
        elif node.decisions:
            approvals.on_decision_checked(run, node, outcome)
        elif node.compensation is CompensationStatus.RUNNING:
            compensation.on_outcome(run, node, outcome)
        elif node.status is NodeStatus.IN_BLOCK:
            blocks.on_result(run, node, outcome)
        else:
            lifecycle.on_outcome(run, node, outcome)
        if node.withdrawn and not run.scope_of(node).rolling_back:
            # It could not be stopped while its command was in flight.
            scope.withdraw(run, node, node.withdrawn)
            for_each.close_if_idle(run, node.path.step_id)
        scheduler.propagate_completions(run)

    def _answer_run(self, command: Command, outcome: Outcome) -> None:
        run, root = self.run, self.run.root
        if root.ending:
            return
        if outcome.status == "again":
            run.send(command)
        elif isinstance(outcome, PlannerResult):
            replanning.on_result(run, command if isinstance(command, CallPlanner) else None, outcome)
            scheduler.enforce_time_limits(run)
        else:
            root.result = outcome.value
            error = root.error or outcome.error
            scope.stop(run, root, "failed" if error else "completed", error, compensate=False)

    def decide(self, decision: Decision) -> None:
        if decision.reason and decision.requests[1:]:
            # The reason is recorded with each request, and there may be thousands.
            decision = decision.model_copy(update={"reason": shorten(decision.reason, 200)})
        for request_id in decision.requests:
            closed = approvals.decide(self.run, request_id, decision)
            if closed and closed.kind == "plan" and closed.closed == "rejected":
                replanning.on_plan_rejected(self.run, decision)
        scheduler.propagate_completions(self.run)

    def resolve(self, resolution: Resolution) -> None:
        resolutions.resolve(self.run, resolution)
        scheduler.propagate_completions(self.run)

    def wake(self, call: str | None) -> None:
        """The store may have a value for this `receive`, or with no call a lock for the run."""
        if call is None:
            locks.wake(self.run)
        else:
            receive.wake(self.run, call)

    def refuse(
        self, kind: Literal["decision", "resolution"], sender_id: str | None, why: SignalResult
    ) -> None:
        """Record a signal that could not be read."""
        event = events.DecisionReceived if kind == "decision" else events.ResolutionReceived
        self.run.emit(event(id=sender_id, **why.model_dump()))

    def cancel(self, reason: str) -> None:
        run = self.run
        if not run.root.ending:
            scope.stop(run, run.root, "cancelled", Failure.of("CANCELLED", reason))
            # Calls in a block that was already rolling back still need attention, but lose their `retry`.
            for node in [run.nodes[call] for call in run.attention]:
                around = run.scope_of(node)
                if around.block and around.rolling_back and outcomes.why_no_retry(run, node):
                    outcomes.ask_for_attention(run, node)
        scheduler.propagate_completions(run)

    def advance(self, awaiting_rate: Collection[str] = ()) -> None:
        """Do all that follows from what has happened. Calls that await a rate leave room for others."""
        run, root = self.run, self.run.root
        if self.over:
            return
        scheduler.fire_timers(run)
        scheduler.propagate_completions(run)
        while self._drop_unsent() or scheduler.take_next_action(run, awaiting_rate):
            scheduler.propagate_completions(run)
        if not self.over:
            locks.sync_if_due(run)
        changed = machine.update_run_status(run)
        if root.ending and self.over:
            run.emit(events.RunEnded(status=root.ending, error=root.error, result=root.result))
        elif changed:
            run.emit(events.RunStatusChanged(status=run.status))

    def _drop_unsent(self) -> bool:
        """A command that was stopped before anyone took it never starts, unless the ledger may know of it."""
        for command in self.run.outbox if self.run.stops else ():
            begun = isinstance(command, Invoke) and command.policy.writes and (command.spent or command.order)
            if command.call in self.run.stops and not begun:
                self.run.outbox.remove(command)
                self.answer(command, command.answer(status="stopped"))
                return True
        return False

    def take_commands(self, room: int) -> list[Command]:
        """The next commands, up to a total weight of `room`."""
        taken: list[Command] = []
        outbox = self.run.outbox
        while outbox and outbox[0].weight <= room:
            taken.append(self._as_of_now(outbox.popleft()))
            room -= taken[-1].weight
        self.in_flight |= {command.call: command for command in taken}
        return taken

    def _as_of_now(self, command: Command) -> Command:
        """A withdrawn write that only the ledger can answer for must not begin while it asks."""
        run = self.run
        is_write = isinstance(command, Invoke) and command.policy.writes
        if is_write and run.nodes[command.call].withdrawn and run.follows(Rule.WITHDRAWAL_IS_COMPLETE):
            return command.model_copy(update={"withdrawn": True})
        return command

    def take_stops(self) -> list[str]:
        """Calls whose command has been taken, and should end early if that is safe."""
        unsent = {command.call for command in self.run.outbox} if self.run.stops else set()
        taken = [call for call in dict.fromkeys(self.run.stops) if call not in unsent]
        self.run.stops = [call for call in self.run.stops if call in unsent]
        return taken

    def take_events(self) -> list[PendingEvent]:
        taken, self.run.events = self.run.events, []
        return taken
