"""What a run reports. The store builds the run's record from these events alone.

Each type of event is a class, and its fields are the keys of the event's `data`. A field that is None is
left out of the JSON. The JSON is released: add an optional field if you must, and never change one.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, Field, TypeAdapter

from sagaplan.engine.decisions import Action, Closure, RequestKind, SignalOutcome, Verdict
from sagaplan.engine.saga import Saga
from sagaplan.engine.values import Failure, Value

Ending = Literal["completed", "failed", "cancelled"]
RunStatus = Literal["queued", "planning", "running", "waiting", "compensating", "needs_attention"] | Ending


class RunStarted(BaseModel, frozen=True):
    type: Literal["run_started"] = "run_started"
    actor: str


class RunStatusChanged(BaseModel, frozen=True):
    type: Literal["run_status"] = "run_status"
    status: RunStatus


class RunEnded(BaseModel, frozen=True):
    type: Literal["run_ended"] = "run_ended"
    status: Ending
    error: Failure | None = None
    result: Value | None = None


class PlanAccepted(BaseModel, frozen=True):
    type: Literal["plan_accepted"] = "plan_accepted"
    revision: int
    source: str
    reasoning: str | None = None
    passed: list[str]
    """The failed steps that this revision, or an earlier one, has replaced."""
    plan: Value = Value()
    inputs: Value = Value()
    saga: Saga | None = None
    reason: Literal["outdated"] | None = None
    """Set if a retry asked for this revision because an earlier one was outdated. See resume.py."""


class PlanConfirmed(BaseModel, frozen=True):
    """The planner has seen the results of these `reflect` steps, and lets the plan go on."""

    type: Literal["plan_confirmed"] = "plan_confirmed"
    steps: list[str]


class RollbackStarted(BaseModel, frozen=True):
    type: Literal["rollback_started"] = "rollback_started"
    error: Failure | None = None


class CallEvent(BaseModel, frozen=True):
    """An event in the life of one call. `step` is the call's id."""

    step: str
    tool: str | None = None


class StepStarted(CallEvent, frozen=True):
    type: Literal["step_started"] = "step_started"
    args: Value | None = None
    seconds: float | None = None
    """How long a `wait` sleeps."""
    items: Value | None = None
    count: int | None = None
    """The length of `items`, the list of a `for_each`."""


class StepPolled(CallEvent, frozen=True):
    type: Literal["step_polled"] = "step_polled"
    reason: str
    attempts: int


class StepDegraded(CallEvent, frozen=True):
    """The call failed with `error`, and its fallback takes over. `tool` is the fallback's."""

    type: Literal["step_degraded"] = "step_degraded"
    error: Failure
    variant: int


class StepDone(CallEvent, frozen=True):
    type: Literal["step_done"] = "step_done"
    result: Value = Value()
    attempts: int | None = None
    duration: float | None = None


class StepFailed(CallEvent, frozen=True):
    type: Literal["step_failed"] = "step_failed"
    error: Failure | None = None
    attempts: int | None = None


class StepUnknown(CallEvent, frozen=True):
    type: Literal["step_unknown"] = "step_unknown"
    error: Failure | None = None
    attempts: int | None = None


class StepSkipped(CallEvent, frozen=True):
    type: Literal["step_skipped"] = "step_skipped"
    reason: str


class BlockRollbackStarted(CallEvent, frozen=True):
    """A block has stopped short of its end, and compensates its own writes."""

    type: Literal["block_rollback_started"] = "block_rollback_started"
    error: Failure | None = None


class ItemLeftOut(CallEvent, frozen=True):
    """An item has failed, and its `for_each` goes on without it."""

    type: Literal["item_left_out"] = "item_left_out"
    error: Failure


class CallbackAwaited(CallEvent, frozen=True):
    """A `receive` has no value yet. `subject` is what the plan says that it waits for."""

    type: Literal["callback_awaited"] = "callback_awaited"
    subject: str
    expires_at: float | None = None


class LockAwaited(CallEvent, frozen=True):
    """The call, or its compensation, waits for a lock. `reason` says who has it."""

    type: Literal["lock_awaited"] = "lock_awaited"
    names: list[str]
    reason: str


class LockAcquired(CallEvent, frozen=True):
    type: Literal["lock_acquired"] = "lock_acquired"
    names: list[str]


class AttentionNeeded(CallEvent, frozen=True):
    type: Literal["attention_needed"] = "attention_needed"
    error: Failure | None = None
    retry: Literal[False] | None = None
    """Set if the call cannot be resolved with `retry`."""


class AttentionWithdrawn(CallEvent, frozen=True):
    """The run has stopped, and no longer waits for the call to be resolved."""

    type: Literal["attention_withdrawn"] = "attention_withdrawn"


class CompensationStarted(CallEvent, frozen=True):
    type: Literal["compensation_started"] = "compensation_started"
    compensation: str


class StepCompensated(CallEvent, frozen=True):
    type: Literal["step_compensated"] = "step_compensated"


class CompensationFailed(CallEvent, frozen=True):
    type: Literal["compensation_failed"] = "compensation_failed"
    error: Failure


class RequestOpened(CallEvent, frozen=True):
    """A person is asked to approve a call or a plan, or to answer a question."""

    type: Literal["approval_requested", "answer_requested"]
    request: str
    kind: RequestKind
    quorum: int
    roles: list[str]
    expires_at: float | None = None
    args: Value | None = None
    prepared: Value | None = None
    reversible: bool | None = None
    defaults: list[str] | None = None
    """The paths of the arguments that the plan did not give."""
    by: list[str] | None = None
    """Only these people may decide."""
    barred: list[str] | None = None
    """These people may not, because they asked for the run."""


class RequestClosed(BaseModel, frozen=True):
    type: Literal["request_closed"] = "request_closed"
    step: str
    request: str
    kind: RequestKind
    closure: Closure
    content: str | None = None
    """A digest of the decision that closed it."""


class SignalReceived(BaseModel, frozen=True):
    """What a person sent, and what became of it. Of an unreadable signal, only the latter is known."""

    step: str | None = None
    id: str | None = None
    by: str | None = None
    reason: str | None = None
    outcome: SignalOutcome
    code: str | None = None
    message: str


class DecisionReceived(SignalReceived, frozen=True):
    type: Literal["decision"] = "decision"
    request: str | None = None
    verdict: Verdict | None = None
    args: dict[str, Any] | None = None
    value: Any = None
    roles: list[str] | None = None
    counted_for: str | None = None
    """The request that got the vote. After an edit it is a new one."""
    votes: list[str] | None = None


class ResolutionReceived(SignalReceived, frozen=True):
    type: Literal["resolution"] = "resolution"
    action: Action | None = None


RunEvent = (
    RunStarted
    | RunStatusChanged
    | RunEnded
    | PlanAccepted
    | PlanConfirmed
    | StepStarted
    | StepPolled
    | StepDegraded
    | StepDone
    | StepFailed
    | StepUnknown
    | StepSkipped
    | BlockRollbackStarted
    | ItemLeftOut
    | CallbackAwaited
    | LockAwaited
    | LockAcquired
    | RequestOpened
    | RequestClosed
    | DecisionReceived
    | AttentionNeeded
    | AttentionWithdrawn
    | ResolutionReceived
    | RollbackStarted
    | CompensationStarted
    | StepCompensated
    | CompensationFailed
)

_CLASSES: dict[str, type[BaseModel]] = {
    name: one for one in get_args(RunEvent) for name in get_args(one.model_fields["type"].annotation)
}
EVENT_TYPES = tuple(_CLASSES)

_PARSER: TypeAdapter[RunEvent] = TypeAdapter(Annotated[RunEvent, Field(discriminator="type")])


def parse(event_type: str, step: str | None, data: Mapping[str, Any]) -> RunEvent:
    """The typed event, from its stored form. Fields that hold a `Value` may be missing from `data`."""
    return _PARSER.validate_python({**data, "type": event_type, "step": step})


class PendingEvent(BaseModel, frozen=True):
    """An event as it travels to the store, which has not yet given it a number."""

    type: str
    at: float
    step: str | None = None
    data: dict[str, Any] = {}
    values: dict[str, Value] = {}
    """The parts of its data that may be large. Readers get them opened, as part of `data`."""

    @classmethod
    def of(cls, event: RunEvent, at: float) -> "PendingEvent":
        fields = {name: value for name, value in vars(event).items() if value is not None}
        event_type, step = fields.pop("type"), fields.pop("step", None)
        values = {name: value for name, value in fields.items() if isinstance(value, Value)}
        data = {
            name: value.model_dump() if isinstance(value, BaseModel) else value
            for name, value in fields.items()
            if name not in values
        }
        return cls(type=event_type, at=at, step=step, data=data, values=values)

    def typed(self) -> RunEvent:
        return parse(self.type, self.step, self.data | self.values)


class Event(BaseModel, frozen=True):
    """One entry of a run's log. Numbers count from 1, without gaps."""

    run: str
    number: int
    type: str
    at: datetime
    step: str | None = None
    data: dict[str, Any] = {}

    @property
    def request(self) -> str:
        """The id of the request that this event is about, or empty text."""
        return str(self.data.get("request", ""))

    @property
    def link(self) -> str | None:
        """The address of the card on the page, if the event asks something of a person."""
        return self.data.get("link")

    @property
    def tool(self) -> str | None:
        return self.data.get("tool")

    @property
    def args(self) -> dict[str, Any] | None:
        return self.data.get("args")


def typed(event: Event) -> RunEvent:
    """The typed form of an event that was read from the store, where its values have been opened."""
    fields = _CLASSES[event.type].model_fields
    values = {
        name: Value(data=value)
        for name, value in event.data.items()
        if name in fields and fields[name].annotation in (Value, Value | None)
    }
    return parse(event.type, event.step, event.data | values)
