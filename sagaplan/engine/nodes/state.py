"""A node, and what each kind of node remembers. All of it is part of the saved state."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, assert_never

from pydantic import Field

from sagaplan.engine.decisions import Decision, Resolution
from sagaplan.engine.ids import CallPath
from sagaplan.engine.machine import CompensationStatus, NodeStatus
from sagaplan.engine.values import Failure, Named, Value
from sagaplan.plan.checked import (
    AskStep,
    BlockStep,
    CheckedStep,
    ReceiveStep,
    TaskStep,
    ToolStep,
    ValueStep,
    WaitStep,
)
from sagaplan.plan.model import Fallback
from sagaplan.plan.policy import Policy


@dataclass
class ToolCall:
    tool: str
    prepared: Value | None = None
    given: Value | None = None
    """What the final arguments were made from."""
    defaults: list[str] = field(default_factory=list)
    edits: dict[str, Any] | None = None
    """What approvers have changed in the arguments."""
    spent: int = 0
    """Of a read, the attempts made under earlier commands. Of a write, 1 once the ledger may know of it."""
    waited: float = 0.0
    """The seconds for which a read has waited for a model's server."""
    retries_ordered: int = 0
    compensation_retries_ordered: int = 0
    write_number: int = 0
    """Its place among the run's ended writes, from 1."""
    salt: str | None = None
    """Set on a write that is kept from an earlier run, whose idempotency key it keeps."""
    task_turns: int = 0
    """If this is the fallback of a task, the turns that the task took."""
    policy: Policy | None = None
    """The tool's policy, if it has changed since the plan was accepted."""
    policies_adopted: int = 0
    kind: Literal["tool"] = "tool"


@dataclass
class TaskLoop:
    turns: int = 0
    turns_before_retry: int = 0
    """A person's retry starts a new transcript, with a new budget of turns."""
    awaited: int = 0
    """The tool calls of the latest turn that have not ended."""
    waited: float = 0.0
    """The seconds spent waiting for the model's server, which do not count against the step's timeout."""
    kind: Literal["task"] = "task"


@dataclass
class Question:
    kind: Literal["ask"] = "ask"


@dataclass
class Timer:
    seconds: float
    kind: Literal["wait"] = "wait"


@dataclass
class Constant:
    """A result that the plan gives outright, as a `value` step or fallback does."""

    kind: Literal["value"] = "value"


@dataclass
class Receiver:
    deadline: float | None = None
    woken: bool = False
    """A value may have come since its latest command was sent."""
    last_look: bool = False
    """Its latest command was sent after its deadline."""
    listening: bool = False
    """It has reported that it waits."""
    kind: Literal["receive"] = "receive"


@dataclass
class Block:
    """A block, or a fallback that has steps. Its scope has the rest of its state."""

    abandoned: bool = False
    """It failed because a person took one of its calls over, so nothing is compensated for that."""
    kind: Literal["block"] = "block"


@dataclass
class ForEach:
    """A `for_each` or a loop as a whole. Each of its items or rounds is a node of its own."""

    tool: str | None = None
    """The tool of its items, which its events name."""
    items: Value | None = None
    count: int = 0
    next: int = 0
    live: int = 0
    """The items that have been opened and have not ended."""
    kept: dict[int, bool] = field(default_factory=dict)
    """The items that an earlier run finished."""
    unfinished: Value | None = None
    """The other items of that run's list."""
    halted: bool = False
    """An item has failed, so no more are opened."""
    error: Failure | None = None
    """That of the first item that failed."""
    left_out: int = 0
    """How many items have failed under `on_item_failure: skip`."""
    round_skipped: bool = False
    kind: Literal["for_each"] = "for_each"


CallDetail = ToolCall | TaskLoop | Question | Timer | Constant | Receiver | Block
Detail = CallDetail | ForEach


@dataclass
class Node:
    """One instance of a step. A fallback keeps the node and its id, and replaces its `detail`."""

    path: CallPath
    detail: Annotated[Detail, Field(discriminator="kind")]
    status: NodeStatus = NodeStatus.CREATED
    compensation: CompensationStatus = CompensationStatus.IDLE
    variant: int = 0
    """0 for the step's own call; from 1, which fallback this is."""
    args: Value | None = None
    args_digest: str | None = None
    """Set once the arguments are final."""
    result: Value | None = None
    error: Failure | None = None
    failed_in: NodeStatus | None = None
    started: float | None = None
    attempts: int = 0
    withdrawn: str | None = None
    """Why it was told to stop."""
    request: str | None = None
    """The id of its open request."""
    requests_made: int = 0
    named: Named | None = None
    decisions: list[Decision] = field(default_factory=list)
    """The first is being checked by an activity, and the rest wait their turn."""
    resolution: Resolution | None = None
    """The one that is being recorded."""
    attention_id: str | None = None
    approved_edits: dict[int, dict[str, Any]] = field(default_factory=dict)
    """By variant, the edits with which it was approved."""
    locks: list[str] = field(default_factory=list)

    @property
    def id(self) -> str:
        return self.path.id

    @property
    def tool(self) -> str | None:
        return self.detail.tool if isinstance(self.detail, ToolCall | ForEach) else None

    @property
    def call(self) -> ToolCall:
        """The detail of a node that is known to be a tool call."""
        assert isinstance(self.detail, ToolCall)
        return self.detail


def detail_for(step: CheckedStep) -> CallDetail:
    """The state with which a step starts, or each item of it."""
    match step:
        case ToolStep():
            return ToolCall(step.tool)
        case TaskStep():
            return TaskLoop()
        case AskStep():
            return Question()
        case WaitStep():
            return Timer(step.seconds)
        case ValueStep():
            return Constant()
        case ReceiveStep():
            return Receiver()
        case BlockStep():
            return Block()
        case _:
            assert_never(step)


def detail_for_fallback(fallback: Fallback) -> CallDetail:
    return ToolCall(fallback.tool) if fallback.tool else Block() if fallback.steps else Constant()
