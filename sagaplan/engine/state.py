"""All that the engine remembers about a run. It holds no results, and it survives as JSON."""

from collections import deque
from dataclasses import dataclass, field
from functools import cached_property
from heapq import heappush
from typing import Literal

from pydantic import BaseModel

from sagaplan.engine import ids, machine
from sagaplan.engine.commands import AcceptedPlan, CallPlanner, Command
from sagaplan.engine.decisions import Request
from sagaplan.engine.events import Ending, PendingEvent, RunEvent
from sagaplan.engine.events import RunStatus as RunStatus  # The released path of these two types.
from sagaplan.engine.legacy import EDITION_OF, Rule
from sagaplan.engine.machine import NodeStatus, RollbackPhase, ScopeStatus, StepPhase, Trigger
from sagaplan.engine.machine import StepStatus as StepStatus
from sagaplan.engine.nodes.state import ForEach, Node, ToolCall
from sagaplan.engine.values import Failure, Value
from sagaplan.plan import limits
from sagaplan.plan.checked import CheckedPlan, CheckedStep
from sagaplan.plan.model import OnFailure, Plan
from sagaplan.plan.policy import Actor, Budget, Policy

VERSION = 2
"""Of the saved state. A change that an older state cannot take by defaults needs a step in legacy.py."""


class RunOptions(BaseModel, frozen=True):
    """What the caller chose when starting a run."""

    actor: Actor = Actor()
    review: bool = False
    reflect: bool = False
    budget: Budget = Budget()
    on_failure: OnFailure | None = None

    def failure_policy(self, plan: Plan | None, source: str) -> OnFailure:
        """The caller's choice, or else the plan's, or else the default for a plan from that source."""
        chosen = self.on_failure or (plan.on_failure if plan else None)
        return chosen or ("replan" if source == "model" else "compensate")


@dataclass
class StepState:
    """What a scope knows of one of its steps. It outlives the step's nodes."""

    revision: int
    """The generation that wrote it. See saga.py."""
    phase: StepPhase = StepPhase.PENDING
    replaced: bool = False
    """It failed or was left out, and a revision has taken its place. No retry runs it."""
    behind_failure: bool = False
    """It is kept, but a step before it has failed in this run, so the steps after it may not start."""
    reflected: bool = False
    """The planner has ruled on its result."""
    waiting_for: int = 0
    """How many of the steps that it needs have not ended."""
    tools_done: list[str] = field(default_factory=list)
    """The tools that have succeeded in it, for the `requires` of later ones."""
    resumed: ForEach | None = None
    """How far an earlier run got with its `for_each`."""
    writes: list[str] = field(default_factory=list)
    """Its calls that have had an effect, or may have."""
    rollback: RollbackPhase = RollbackPhase.BLOCKED
    blockers: int = 0
    """How many of the steps that needed it have not been cleared by the rollback."""
    unsettled: int = 0
    """How many of its writes the rollback still has in hand."""

    @property
    def started(self) -> bool:
        return self.phase is not StepPhase.PENDING

    @property
    def ended(self) -> bool:
        return not machine.STEP[self.phase]

    @property
    def has_result(self) -> bool:
        return self.phase is StepPhase.SUCCEEDED

    @property
    def failed(self) -> bool:
        return self.phase is StepPhase.FAILED

    @property
    def due(self) -> bool:
        return not self.waiting_for and self.phase in (StepPhase.PENDING, StepPhase.INHERITED)


@dataclass
class Scope:
    """A graph of steps with its own failure handling and compensation. The root plan is one."""

    status: ScopeStatus = ScopeStatus.ACTIVE
    steps: dict[str, StepState] = field(default_factory=dict)
    unended: int = 0
    startable: deque[str] = field(default_factory=deque)
    iterating: deque[str] = field(default_factory=deque)
    """The `for_each` steps that have items left to open. They take turns."""
    staged: dict[str, list[str]] = field(default_factory=dict)
    """By step, the calls that wait for their siblings before their requests open."""
    frontier: int | None = None
    """In a retry, the latest generation whose steps may start. None once all may."""
    outdated: list[int] = field(default_factory=list)
    """The generations whose steps the planner must write again."""

    ending: Ending | None = None
    """How it will end. That is settled when it stops going forward."""
    error: Failure | None = None
    write_failed: bool = False
    result: Value | None = None

    rollback_revision: int = 0
    """The revision whose writes are being compensated. Later revisions go first."""
    compensation_queue: list[tuple[int, str]] = field(default_factory=list)
    """A heap, with the write that ended last on top."""

    @property
    def rolling_back(self) -> bool:
        return self.status is ScopeStatus.ROLLING_BACK


@dataclass
class RunState:
    salt: str
    options: RunOptions
    began: float
    now: float
    version: int = VERSION
    rules: int = 1
    """The edition of the engine's rules that the run follows for life. See legacy.py."""
    status: RunStatus = "queued"

    accepted: AcceptedPlan | None = None
    revision: int = -1
    first_generation: int = 0
    """The generation of the plan with which this run began."""
    root: Scope = field(default_factory=Scope)
    nodes: dict[str, Node] = field(default_factory=dict)
    """Those that have not ended, and the writes that have, in the order in which they were created."""

    ready: deque[str] = field(default_factory=deque)
    busy: dict[str, str] = field(default_factory=dict)
    """For each call with an outstanding command, that command's kind."""
    outbox: deque[Command] = field(default_factory=deque)
    stops: list[str] = field(default_factory=list)
    """Calls whose outstanding command should end early, if that is safe."""
    alarms: list[tuple[float, str, str]] = field(default_factory=list)
    sleepers: int = 0
    finished: deque[str] = field(default_factory=deque)
    """Nodes that have ended, and whose scope has not been told yet."""

    requests: dict[str, Request] = field(default_factory=dict)
    open_requests: dict[str, bool] = field(default_factory=dict)
    review: str | None = None
    """The id of the open request to review the plan."""
    attention: dict[str, bool] = field(default_factory=dict)
    planner_call: CallPlanner | None = None
    """The question for the planner, which is put once no call is running."""

    tool_calls: int = 0
    writes_ended: int = 0
    worked: float = 0.0
    events: list[PendingEvent] = field(default_factory=list)

    @cached_property
    def plan(self) -> CheckedPlan:
        assert self.accepted
        return CheckedPlan(self.accepted.plan)

    def set_plan(self, accepted: AcceptedPlan) -> None:
        self.accepted = accepted
        self.revision += 1
        vars(self).pop("plan", None)

    def follows(self, rule: Rule) -> bool:
        return self.rules >= EDITION_OF[rule]

    @property
    def generation(self) -> int:
        return self.first_generation + self.revision

    def awaits_reflection(self, name: str) -> bool:
        step = self.root.steps[name]
        return (
            (self.plan.steps[name].reflect or self.options.reflect) and step.has_result and not step.reflected
        )

    @property
    def by_model(self) -> bool:
        return self.accepted is None or self.accepted.source == "model"

    @property
    def on_failure(self) -> OnFailure:
        plan, source = (self.accepted.plan, self.accepted.source) if self.accepted else (None, "model")
        return self.options.failure_policy(plan, source)

    @property
    def max_parallel(self) -> int:
        return min(self.accepted.plan.max_parallel, limits.PARALLEL) if self.accepted else 1

    def scope_of(self, node: Node) -> Scope:
        return self.root

    def step_of(self, node: Node) -> CheckedStep:
        return self.plan.steps[node.path.step]

    def step_state_of(self, node: Node) -> StepState:
        return self.scope_of(node).steps[node.path.step]

    def policy_of(self, node: Node) -> Policy | None:
        if isinstance(node.detail, ToolCall) and node.detail.policy:
            return node.detail.policy
        return self.accepted.policies[node.tool] if self.accepted and node.tool else None

    def is_write(self, node: Node) -> bool:
        """Whether the node is a call that the write ledger answers for."""
        policy = self.policy_of(node)
        return isinstance(node.detail, ToolCall) and policy is not None and policy.writes

    def has_effect(self, node: Node) -> bool:
        """Whether the node is a write that was made, or may have been. It may since have been compensated."""
        return node.status in machine.OUTCOME_UNKNOWN or (
            node.status is NodeStatus.DONE and self.is_write(node)
        )

    def key_of(self, node: Node) -> str:
        salt = node.detail.salt if isinstance(node.detail, ToolCall) else None
        return ids.idempotency_key(salt or self.salt, node.path, node.variant)

    def add(self, node: Node) -> Node:
        self.nodes[node.id] = node
        return node

    def queue(self, node: Node, trigger: Trigger | None = None) -> None:
        """Move a node on, and put it in line for its next command. With no trigger it repeats the last."""
        if trigger:
            machine.move(node, trigger)
        self.ready.append(node.id)

    def send(self, command: Command) -> None:
        self.busy[command.call] = command.kind
        self.outbox.append(command)

    def set_alarm(self, at: float, kind: Literal["wake", "expire"], subject: str) -> None:
        heappush(self.alarms, (at, kind, subject))

    def emit(self, event: RunEvent) -> None:
        self.events.append(PendingEvent.of(event, self.now))
