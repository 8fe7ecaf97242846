"""A run as it reads in Python, on the command line and over HTTP."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from sagaplan.engine.decisions import Action, RequestKind
from sagaplan.engine.events import RunStatus
from sagaplan.engine.machine import ENDINGS, StepStatus
from sagaplan.engine.values import Failure
from sagaplan.plan.model import StepKind


@dataclass(frozen=True)
class ValueLimits:
    """How many bytes of large values a view carries in all, of each kind."""

    results: float = math.inf
    args: float = math.inf
    requests: float = math.inf


WHOLE = ValueLimits()
AS_JSON = ValueLimits(results=128 << 20, args=16 << 20, requests=16 << 20)
"""Python's views share a value among the calls that got it. JSON has to repeat it for each."""


class FailedAttempt(BaseModel, frozen=True):
    phase: str
    """`read`, `prepare`, `write`, `undo` or `receive`."""
    number: int
    code: str
    message: str
    at: datetime


class StepView(BaseModel, frozen=True):
    """A step, an item or a round (`step[3]`), or a tool call of a task (`step/2.1`).

    Inside a block, the id starts with that of the block (`people[3].account`).
    """

    id: str
    tool: str | None = None
    status: StepStatus = "pending"
    attempts: int = 0
    result: Any = None
    error: Failure | None = None
    kind: StepKind = "tool"
    description: str | None = None
    needs: list[str] = []
    """The ids of the steps beside it that it comes after."""
    parent: str | None = None
    args: Any = None
    degraded: bool = False
    """A fallback took over, or it is a `for_each` that left items out."""
    reason: str | None = None
    """Why it was skipped, why it fell back, or why it still polls."""
    failed_attempts: list[FailedAttempt] = []
    started_at: datetime | None = None
    ended_at: datetime | None = None
    attention_id: str | None = None
    """While it needs attention, what `resolve` takes to know which attempt a person is answering."""
    actions: list[Action] = []
    """While it needs attention, the actions that `resolve` accepts."""
    loop: bool = False
    """It has `repeat_while`, so the calls under it are rounds."""
    left_out: bool = False
    """It is an item that failed, and its `for_each` went on without it."""
    awaits: Literal["lock", "callback"] | None = None
    waits_for: str | None = None
    """In words, the lock and who holds it, or the value that a `receive` expects."""
    omitted: list[str] = []
    """Which of `args` and `result` are too large for this view, and read `{"omitted_bytes": N}`."""
    total: int | None = None
    """The length of its `for_each` list, once that is known."""
    not_started: int = 0
    """How many of those items have not started, and so are not among the run's steps."""
    seconds: float | None = None
    """How long it sleeps, if it is a `wait` that has started."""
    undone_by: str | None = None
    """The retry that compensated its write. Its `status` is as this run left it."""


class FailedItem(BaseModel, frozen=True):
    """An item that a `for_each` left out, under `on_item_failure: skip`."""

    id: str
    """The item's call id, such as `people[3]`."""
    step: str
    index: int
    item: Any = None
    error: Failure
    """Its `step` is the call that failed, which may be inside the item."""


class RequestView(BaseModel, frozen=True):
    """What a person is asked. For a plan, `args` is the plan; for a question, `{"question", "returns"}`."""

    request: str
    step: str
    tool: str | None = None
    args: Any = None
    run: str
    kind: RequestKind = "approval"
    defaults: list[str] = []
    """The dotted paths in `args` of the values that nobody gave, such as `order.lines.0.quantity`."""
    prepared: Any = None
    reversible: bool | None = None
    """None unless it is a write."""
    quorum: int = 1
    votes: list[str] = []
    roles: list[str] = []
    by: list[str] = []
    """If any people are named, only they may decide."""
    barred: list[str] = []
    """These people may not decide, because they asked for the run."""
    requester: str
    opened_at: datetime
    expires_at: datetime | None = None
    block: dict[str, Any] | None = None
    """For the approval of a block, what it will do: its `steps` as the plan has them, and its `result`."""
    omitted: list[str] = []
    """Which of `args`, `prepared` and `block` are too large for this list. The request's route has them."""


class Usage(BaseModel, frozen=True):
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


class RunSummary(BaseModel, frozen=True):
    id: str
    status: RunStatus
    goal: str | None = None
    error: Failure | None = None
    queue: str
    actor: str
    source: str | None = None
    """Where the plan came from: `given`, `model` or `playbook:NAME`."""
    created_at: datetime
    ended_at: datetime | None = None
    schedule: str | None = None
    """The schedule that started it, or the run that it retries."""

    @property
    def ended(self) -> bool:
        return self.status in ENDINGS


class RunView(RunSummary, frozen=True):
    result: Any = None
    standing: list[str] = []
    """The calls whose writes are, or may be, still in effect."""
    steps: list[StepView] = []
    failed_items: list[FailedItem] = []
    approvals: list[RequestView] = []
    questions: list[RequestView] = []
    attention: list[str] = []
    """The calls that wait for `resolve`."""
    usage: Usage = Usage()
    revision: int | None = None
    follows: str | None = None
    retry_of: str | None = None
    retried_as: str | None = None
    last_event: int = 0
    notes: list[str] = []
    """What holds the run up, other than a person: a lock, a callback or no worker polling, say."""
    link: str | None = None

    def step(self, step_id: str) -> StepView:
        return {step.id: step for step in self.steps}[step_id]


class RevisionView(BaseModel, frozen=True):
    number: int
    source: str
    reasoning: str | None
    plan: dict[str, Any]
    at: datetime


class ScheduleView(BaseModel, frozen=True):
    name: str
    cron: str
    timezone: str
    goal: str | None
    queue: str
    actor: str
    state: Literal["active", "paused", "unknown"]
    """It is `unknown` if Temporal cannot be asked or has lost the schedule. `notes` then says which."""
    next_times: list[datetime] = []
    last_run: RunSummary | None = None
    skipped: int = 0
    """How many firings found the last run still open."""
    notes: list[str] = []
