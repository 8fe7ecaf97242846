"""What crosses Temporal. Unknown fields are ignored and new ones get defaults, as releases may differ."""

from typing import Literal

from pydantic import BaseModel, Field
from temporalio.api.enums.v1 import WorkflowExecutionStatus

from sagaplan.engine.commands import Command, Evaluate, Evaluated, Outcome, ToolUse
from sagaplan.engine.events import PendingEvent
from sagaplan.engine.state import RunOptions
from sagaplan.engine.values import Value
from sagaplan.plan.parts import added
from sagaplan.plan.policy import Actor

WORKFLOW = "sagaplan.run"
FIRING_WORKFLOW = "sagaplan.schedule"
FIRE = "sagaplan.fire"

RECORD = "sagaplan.record"
NOTIFY = "sagaplan.notify"
EVALUATE = "sagaplan.evaluate"
WITHDRAW = "sagaplan.withdraw"
SAVE = "sagaplan.save_state"
LOAD = "sagaplan.load_state"
CANCEL = "sagaplan.cancel"

HEARTBEAT_SECONDS = 1.0
"""The default. A worker that is set to another rate scales the two timeouts to match."""
HEARTBEAT_TIMEOUT_SECONDS = 10.0
LEDGER_HEARTBEAT_TIMEOUT_SECONDS = 6.0
"""Shorter, because the ledger then watches the claim before it believes Temporal."""

SLACK_SECONDS = 30.0
"""Temporal's timeout is this much longer than the tool's, which the activity enforces itself."""

STORE_MISMATCH = "STORE_MISMATCH"
MODEL_WAIT = "MODEL_WAIT"
"""The type of the error with which an activity waits for a model server."""
MODEL_WAIT_NOTE = "It waits for the model, and will ask again."
"""How that error's message begins."""
REDIRECT = "REDIRECT"
"""The type of the error with which a worker sends an activity to another queue."""
QUEUE_GONE = "QUEUE_GONE"
"""The code in the outcome of an activity that was taken off a queue which no tool uses."""
TASK_LOST = "TASK_LOST"
SLOW_INLINE = "SLOW_INLINE"
"""The codes with which a worker sends an inline read back, to be run as an ordinary activity."""
RATE_WAIT = "RATE_WAIT"
"""The code in the outcome of an activity that got no turn under its tool's rate."""

CLOSED_STATUSES = (
    WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_COMPLETED,
    WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_FAILED,
    WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_CANCELED,
    WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_TERMINATED,
    WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_TIMED_OUT,
)
"""Recording an end cannot be taken back, so any other status counts as open, even one that is new."""

SignalName = Literal["decide", "resolve"]
WAKE = "sagaplan.wake"
"""The signal that tells a run to look in the store. It takes a `receive`'s call id, or null for locks."""


def private_queue(queue: str, toolbox: str) -> str:
    """The task queue for what another toolbox's worker took from `queue`. Only `toolbox` polls it.

    It also takes `prepare` functions and listeners, so that they do not wait behind slow calls.
    """
    return f"{queue} (toolbox {toolbox})"


def records_queue(toolbox: str) -> str:
    """The task queue of sagaplan's own short activities, whose slots no tool or model can take."""
    return f"{toolbox} (records)"


def planner_queue(toolbox: str) -> str:
    """The task queue of the activities that call the model."""
    return f"{toolbox} (planner)"


def queues_beside(queue: str, toolbox: str) -> list[str]:
    """The task queues that a worker of `queue` polls too. Each has its own slots."""
    own = [records_queue(toolbox), planner_queue(toolbox)] if queue == toolbox else []
    return [private_queue(queue, toolbox), *own]


def not_started(command: ToolUse, attempts: int) -> Outcome:
    """The outcome of an activity that made `attempts` attempts, and did not get to start the next."""
    return command.answer(
        status="again", attempts=0 if command.in_ledger else command.attempts_spent + attempts
    )


class RunRef(BaseModel, frozen=True):
    id: str
    store: str
    actor: Actor = Actor()
    toolbox: str | None = None
    """The workflow fills it in. It is missing from the activities that release 0.1.0 scheduled."""


class Firing(BaseModel, frozen=True):
    """What a Temporal Schedule sends each time that it fires."""

    schedule: str
    run: RunRef
    """The schedule's template, with the store and the toolbox that it belongs to."""


class Signal(BaseModel, frozen=True):
    """A signal as it came. Temporal drops one that does not fit its type in silence, so it is read later."""

    name: str
    text: str = ""
    fault: str | None = None


class CarriedState(BaseModel, frozen=True):
    """What goes over a continue-as-new."""

    chunks: list[str]
    signals: list[Signal] = []


class RunStart(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    goal: str | None = None
    """Shortened, to be read in the Temporal UI. The store has the whole goal, the plan and the inputs."""
    run: RunRef
    salt: str
    options: RunOptions = Field(default=RunOptions(), alias="terms")
    given: bool
    """The run has a plan already."""
    history_events: int = 8_000
    """The history's length at which the workflow looks for a moment to continue as new."""
    carried: CarriedState | None = None


class Job(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """The input of an activity that carries out one command."""

    command: Command
    run: RunRef
    events: list[tuple[int, PendingEvent]] = Field(default=[], alias="facts")
    """Events to record meanwhile. Attaching them saves each step an activity of its own."""
    rebuilt_at: int = added(0)
    """The history's length, on the first inline reads of a workflow that was rebuilt from its history."""


class Record(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    events: list[tuple[int, PendingEvent]] = Field(alias="facts")
    run: RunRef


class Recorded(BaseModel, frozen=True):
    heard: bool = False
    """A listener wants one of these events."""


class EvaluationBatch(BaseModel, frozen=True):
    commands: list[Evaluate]
    plan: Value
    inputs: Value
    run: RunRef


class EvaluationResults(BaseModel, frozen=True):
    outcomes: list[Evaluated]


class Withdrawal(BaseModel, frozen=True):
    call: str
    key: str
    run: RunRef
    order: int = 0


class Chunk(BaseModel, frozen=True):
    """A piece of a workflow's saved state: its text to save, or its handle to load."""

    run: RunRef
    content: str
