"""All that the engine remembers about a run. It holds no results, and it survives as JSON."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from heapq import heappush
from typing import Literal

from pydantic import BaseModel

from sagaplan.caching import cached_property
from sagaplan.engine import ids, machine
from sagaplan.engine.accepted import AcceptedPlan
from sagaplan.engine.commands import CallPlanner, Command
from sagaplan.engine.decisions import Request
from sagaplan.engine.events import Ending, PendingEvent, RunEvent
from sagaplan.engine.events import RunStatus as RunStatus  # The released path of these two types.
from sagaplan.engine.ids import CallPath
from sagaplan.engine.legacy import EDITION_OF, Rule, with_plain_roles
from sagaplan.engine.machine import (
    CompensationStatus,
    NodeStatus,
    RollbackPhase,
    ScopeStatus,
    StepPhase,
    Trigger,
)
from sagaplan.engine.machine import StepStatus as StepStatus
from sagaplan.engine.nodes.state import ForEach, Node, ToolCall
from sagaplan.engine.values import Failure, Value
from sagaplan.plan import limits
from sagaplan.plan.checked import BlockStep, Body, CheckedPlan, CheckedStep, tool_of
from sagaplan.plan.model import OnFailure, Plan
from sagaplan.plan.parts import added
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
    timezone: str = added("UTC")
    earlier_actors: tuple[str, ...] = added(())
    """Who started the runs that this one retries."""

    @property
    def requesters(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.earlier_actors, self.actor.name]))

    def taken_over_by(self, actor: Actor) -> "RunOptions":
        """The options of a retry that someone else starts."""
        return self.model_copy(update={"actor": actor, "earlier_actors": self.requesters})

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
    """Its calls that have had an effect, or may have, and the scopes of its blocks that have such calls."""
    rollback: RollbackPhase = RollbackPhase.BLOCKED
    blockers: int = 0
    """How many of the steps that needed it have not been cleared by the rollback."""
    unsettled: int = 0
    """How many of its writes the rollback still has in hand."""
    untouched: list[str] = field(default_factory=list)
    """The writes whose turn in the rollback has not come. The last is next."""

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

    def note_tools(self, tools: Iterable[str]) -> None:
        self.tools_done = list(dict.fromkeys([*self.tools_done, *tools]))


@dataclass
class Scope:
    """A graph of steps with its own failure handling and compensation. The root plan is one."""

    block: CallPath | None = None
    """The block whose steps these are. None for the root."""
    is_fallback: bool = False
    status: ScopeStatus = ScopeStatus.ACTIVE
    steps: dict[str, StepState] = field(default_factory=dict)
    unended: int = 0
    open: dict[str, bool] = field(default_factory=dict)
    """A block's nodes that have not ended."""
    locks: list[str] = field(default_factory=list)
    keep: bool = False
    """Its writes stay when its parent rolls back."""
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

    @property
    def id(self) -> str:
        return self.block.scope_id(fallback=self.is_fallback) if self.block else ids.RUN

    @property
    def rolling_back(self) -> bool:
        return self.status is ScopeStatus.ROLLING_BACK

    @property
    def aborted(self) -> bool:
        return self.status in (ScopeStatus.ABORTING, ScopeStatus.ROLLING_BACK)

    @property
    def has_writes(self) -> bool:
        return any(step.writes for step in self.steps.values())

    def path_of(self, name: str) -> CallPath:
        return CallPath(name, block=self.block)


@dataclass
class Claim:
    """A node, or a scope that is to be compensated, holds these locks or waits for them."""

    call: str
    names: list[str]
    waits_for: str = ""


@dataclass
class Locks:
    held: dict[str, Claim] = field(default_factory=dict)
    waiting: dict[str, Claim] = field(default_factory=dict)
    stale: bool = False
    """The store has not been told of a change, or may have a change to tell."""
    look_again_at: float | None = None
    pause: float = 0.0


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
    scopes: dict[str, Scope] = field(default_factory=dict)
    """Those of the blocks that are open, or that have writes."""
    nodes: dict[str, Node] = field(default_factory=dict)
    """Those that have not ended, and the writes that have, in the order in which they were created."""

    startable: deque[str] = field(default_factory=deque)
    iterating: deque[str] = field(default_factory=deque)
    """The `for_each` steps that have items left to open. They take turns."""
    staged: dict[str, list[str]] = field(default_factory=dict)
    """By step, the calls that wait for their siblings before their requests open."""
    compensation_queue: list[tuple[int, str]] = field(default_factory=list)
    """A heap, with the write that ended last on top."""
    changed_scopes: deque[str] = field(default_factory=deque)
    """The scopes of blocks that may be ready to move on."""
    other_branches: dict[str, str] = field(default_factory=dict)
    """See `Inheritance.other_branches`."""
    open_blocks: int = 0
    inner_nodes: int = 0
    locks: Locks = field(default_factory=Locks)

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
    """The calls that wait for a resolution, and whether each holds up the rest of the run."""
    planner_call: CallPlanner | None = None
    """The question for the planner, which is put once no call is running."""

    tool_calls: int = 0
    writes_ended: int = 0
    worked: float = 0.0
    events: list[PendingEvent] = field(default_factory=list)

    @cached_property
    def plan(self) -> CheckedPlan:
        assert self.accepted
        plan = self.accepted.plan
        return CheckedPlan(plan if self.follows(Rule.ROLES_FROM_DATA) else with_plain_roles(plan))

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
    def compensates_unasked(self) -> bool:
        return self.on_failure in ("compensate", "replan")

    @property
    def max_parallel(self) -> int:
        return min(self.accepted.plan.max_parallel, limits.PARALLEL) if self.accepted else 1

    def scope_at(self, path: CallPath) -> Scope | None:
        """The scope that has this call's step, if it is open or has writes."""
        if path.block is None:
            return self.root
        found = (self.scopes.get(path.block.scope_id(fallback=fallback)) for fallback in (False, True))
        return next((scope for scope in found if scope and path.step in scope.steps), None)

    def scopes_around(self, path: CallPath) -> list[Scope]:
        """From the innermost to the root."""
        return [scope for one in path.ancestry if (scope := self.scope_at(one))]

    def scope_ids_around(self, path: CallPath) -> list[str]:
        return [scope.id for scope in self.scopes_around(path) if scope.block]

    def scope_of(self, node: Node) -> Scope:
        scope = self.scope_at(node.path)
        assert scope
        return scope

    def body_of(self, scope: Scope) -> Body:
        if scope.block is None:
            return self.plan
        step = self.plan.step_at(scope.block.names)
        body = step.body if isinstance(step, BlockStep) and not scope.is_fallback else step.fallback_body
        assert body
        return body

    def step_of(self, node: Node) -> CheckedStep:
        return self.plan.step_at(node.path.names)

    def step_state_at(self, path: CallPath) -> StepState:
        scope = self.scope_at(path)
        assert scope
        return scope.steps[path.step]

    def step_state_of(self, node: Node) -> StepState:
        return self.step_state_at(node.path)

    def may_be_left_out(self, path: CallPath) -> bool:
        """Whether this is an item of a `for_each` with `on_item_failure: skip`, or is inside one."""
        return any(
            one.index is not None and self.plan.step_at(one.names).skips_failed_items for one in path.ancestry
        )

    def policy_of(self, node: Node) -> Policy | None:
        if isinstance(node.detail, ToolCall) and node.detail.policy:
            return node.detail.policy
        return self.accepted.policies[node.tool] if self.accepted and node.tool else None

    def may_write(self, step: CheckedStep) -> bool:
        """Whether the step's own tool is a write, or that of a step inside it."""
        assert self.accepted
        inner = (one for body in step.bodies for _, one, _ in body.walk())
        return any(self.accepted.policies[tool].writes for tool in map(tool_of, (step, *inner)) if tool)

    def is_write(self, node: Node) -> bool:
        """Whether the node is a call that the write ledger answers for."""
        policy = self.policy_of(node)
        return isinstance(node.detail, ToolCall) and policy is not None and policy.writes

    def has_effect(self, node: Node) -> bool:
        """Whether the node is a write that was made, or may have been. It may since have been compensated."""
        return node.status in machine.OUTCOME_UNKNOWN or (
            node.status is NodeStatus.DONE and self.is_write(node)
        )

    def standing_in(self, scope: Scope, *, kept: bool = True) -> str | None:
        """A write in this scope that is, or may be, in effect. Without `kept`, none that `keep` let stay."""
        for write in (write for step in scope.steps.values() for write in step.writes):
            if inner := self.scopes.get(write):
                if (kept or not inner.keep) and (found := self.standing_in(inner, kept=kept)):
                    return found
            elif self.stands(self.nodes[write]):
                return write
        return None

    def stands(self, node: Node) -> bool:
        return self.has_effect(node) and node.compensation is not CompensationStatus.COMPENSATED

    def key_of(self, node: Node) -> str:
        salt = node.detail.salt if isinstance(node.detail, ToolCall) else None
        return ids.idempotency_key(salt or self.salt, node.path, node.variant)

    def add(self, node: Node) -> Node:
        self.nodes[node.id] = node
        if node.path.block:
            self.scope_of(node).open[node.id] = True
            self.inner_nodes += 1
        return node

    def queue(self, node: Node, trigger: Trigger | None = None) -> None:
        """Move a node on, and put it in line for its next command. With no trigger it repeats the last."""
        if trigger:
            machine.move(node, trigger)
        self.ready.append(node.id)

    def send(self, command: Command) -> None:
        self.busy[command.call] = command.kind
        self.outbox.append(command)

    def set_alarm(self, at: float, kind: Literal["wake", "expire", "deadline"], subject: str) -> None:
        heappush(self.alarms, (at, kind, subject))

    def emit(self, event: RunEvent) -> None:
        self.events.append(PendingEvent.of(event, self.now))
