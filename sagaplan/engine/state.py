"""All that the engine remembers about a run. It holds no results, and survives as JSON."""

from collections import deque
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from heapq import heappush
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from sagaplan.engine.commands import AcceptedPlan, CallPlanner, Command
from sagaplan.engine.decisions import Decision, Request, Resolution
from sagaplan.engine.events import EventType, PendingEvent
from sagaplan.engine.graph import Graph
from sagaplan.engine.values import Failure, Value
from sagaplan.plan.jsondata import digest
from sagaplan.plan.model import OnFailure, Step
from sagaplan.plan.policy import Actor, Budget, Policy

Ending = Literal["completed", "failed", "cancelled"]
RunStatus = Literal["queued", "planning", "running", "waiting", "compensating", "needs_attention"] | Ending
StepStatus = Literal[
    "pending",
    "waiting",
    "running",
    "done",
    "failed",
    "unknown",
    "skipped",
    "compensating",
    "compensated",
    "compensation_failed",
]
ENDINGS: tuple[Ending, ...] = ("completed", "failed", "cancelled")


class RunOptions(BaseModel, frozen=True):
    """What the caller chose when starting a run."""

    actor: Actor = Actor()
    review: bool = False
    reflect: bool = False
    budget: Budget = Budget()
    on_failure: OnFailure | None = None


class Stage(StrEnum):
    """What a call does next, or waits for."""

    LIST = "list"
    ITEMS = "items"
    GATHER = "gather"
    BIND = "bind"
    PREPARE = "prepare"
    STAGED = "staged"
    PERSON = "person"
    RUN = "run"
    TOOLS = "tools"
    UNTIL = "until"
    SLEEP = "sleep"
    ATTENTION = "attention"
    ENDED = "ended"
    UNDO = "undo"


class Effect(StrEnum):
    """What a write has done to the world, as far as the run knows."""

    NONE = "none"
    DONE = "done"
    UNKNOWN = "unknown"
    UNDONE = "undone"


def call_id(step: str, index: int | None) -> str:
    return step if index is None else f"{step}[{index}]"


def idempotency_key(salt: str, call: str, variant: int) -> str:
    # The attempt and Temporal's own run id are left out: a retry or a reset must look like the same request.
    return digest([salt, call, variant])[:32]


@dataclass
class Call:
    id: str
    step: str
    stage: Stage
    index: int | None = None
    tool: str | None = None
    variant: int = 0
    """0 for the step's own call; from 1, which fallback this is."""
    salt: str | None = None
    """Set on a write that is kept from an earlier run."""
    args: Value | None = None
    prepared: Value | None = None
    digest: str | None = None
    edits: dict[str, Any] | None = None
    result: Value | None = None
    started: float | None = None
    attempts: int = 0
    spent: int = 0
    """Of a read, the attempts before an `again`; of a task, the turns before a retry."""
    withdrawn: str | None = None
    request: str | None = None
    asked: int = 0
    decisions: list[Decision] = field(default_factory=list)
    """The first is being checked, and the rest wait their turn."""
    resolution: Resolution | None = None
    error: Failure | None = None
    failed_in: Stage | None = None
    order: int = 0
    undo_order: int = 0
    effect: Effect = Effect.NONE
    abandoned: bool = False
    ended: int = 0
    """Its place among the run's finished writes."""
    task: str | None = None
    turn: int = 0
    awaited: int = 0


@dataclass
class StepRun:
    revision: int
    waiting_for: int = 0
    started: bool = False
    ended: bool = False
    has_result: bool = False
    failed: bool = False
    """It failed, or was skipped because of a failure."""
    tools_done: list[str] = field(default_factory=list)
    items: Value | None = None
    count: int = 0
    next: int = 0
    live: int = 0
    halted: bool = False
    staged: list[str] = field(default_factory=list)
    kept: dict[int, bool] = field(default_factory=dict)
    error: Failure | None = None
    writes: list[str] = field(default_factory=list)
    blockers: int = 0
    unsettled: int = 0
    undo: Literal["held", "open", "cleared"] = "held"
    inherited: bool = False
    """An earlier run finished it."""

    @property
    def due(self) -> bool:
        return not (self.waiting_for or self.ended) and (self.inherited or not self.started)


@dataclass
class RunState:
    salt: str
    options: Annotated[RunOptions, Field(alias="terms")]
    began: float
    now: float
    status: RunStatus = "queued"

    accepted: AcceptedPlan | None = None
    revision: int = -1
    steps: dict[str, StepRun] = field(default_factory=dict)
    unended: int = 0
    startable: deque[str] = field(default_factory=deque)
    spreading: deque[str] = field(default_factory=deque)
    """`for_each` steps that have items left to open. They take turns."""

    calls: dict[str, Call] = field(default_factory=dict)
    ready: deque[str] = field(default_factory=deque)
    busy: dict[str, str] = field(default_factory=dict)
    """For each call with an outstanding command, that command's kind."""
    outbox: deque[Command] = field(default_factory=deque)
    stops: list[str] = field(default_factory=list)
    """Calls whose outstanding command should end early, if that is safe."""
    alarms: list[tuple[float, str, str]] = field(default_factory=list)
    sleepers: int = 0
    finished: deque[str] = field(default_factory=deque)
    """Calls that have ended, and whose step has not heard yet."""

    requests: dict[str, Request] = field(default_factory=dict)
    open_requests: dict[str, bool] = field(default_factory=dict)
    staging: dict[str, bool] = field(default_factory=dict)
    """Steps with calls that wait for their siblings, so that all their requests open together."""
    review: str | None = None
    attention: dict[str, bool] = field(default_factory=dict)
    consult: CallPlanner | None = None

    tool_calls: int = 0
    writes_ended: int = 0
    worked: float = 0.0

    error: Failure | None = None
    write_failed: bool = False
    result: Value | None = None
    ending: Ending | None = None
    must_undo: bool = False
    undoing: int | None = None
    """The revision whose writes are being compensated. Later revisions go first."""
    undo_queue: list[tuple[int, str]] = field(default_factory=list)
    facts: list[PendingEvent] = field(default_factory=list)

    @cached_property
    def graph(self) -> Graph:
        assert self.accepted
        return Graph(self.accepted.plan)

    @property
    def by_model(self) -> bool:
        return self.accepted is None or self.accepted.source == "model"

    @property
    def on_failure(self) -> OnFailure:
        chosen = self.options.on_failure or (self.accepted.plan.on_failure if self.accepted else None)
        return chosen or ("replan" if self.by_model else "compensate")

    @property
    def held(self) -> bool:
        """Nothing new may start."""
        return bool(self.ending or self.attention or self.consult or self.review)

    def step_of(self, call: Call) -> Step:
        return self.graph.steps[call.step]

    def policy_of(self, call: Call) -> Policy | None:
        return self.accepted.policies[call.tool] if self.accepted and call.tool else None

    def writes(self, call: Call) -> bool:
        policy = self.policy_of(call)
        return policy is not None and policy.writes

    def key_of(self, call: Call) -> str:
        return idempotency_key(call.salt or self.salt, call.id, call.variant)

    def send(self, command: Command) -> None:
        self.busy[command.call] = command.kind
        self.outbox.append(command)

    def queue(self, call: Call, stage: Stage) -> None:
        call.stage = stage
        self.ready.append(call.id)

    def alarm(self, at: float, kind: Literal["wake", "expire"], subject: str) -> None:
        heappush(self.alarms, (at, kind, subject))

    def tell(self, event: EventType, about: Call | str | None = None, /, **data: Any) -> None:
        step = about
        if isinstance(about, Call):
            step = about.id
            data |= {"tool": about.tool}
        assert not isinstance(step, Call)
        self.facts.append(
            PendingEvent(
                type=event,
                at=self.now,
                step=step,
                data={
                    name: value.model_dump() if isinstance(value, BaseModel) else value
                    for name, value in data.items()
                    if value is not None and not isinstance(value, Value)
                },
                values={name: value for name, value in data.items() if isinstance(value, Value)},
            )
        )
