"""What the event log says of each call. The store keeps these records, and a retry starts from them."""

from pydantic import BaseModel

from sagaplan.engine import events, machine
from sagaplan.engine.events import RunEvent
from sagaplan.engine.ids import CallPath, attention_id
from sagaplan.engine.machine import StepStatus
from sagaplan.engine.values import Failure, Value


class CallRecord(BaseModel):
    id: str
    step: str
    """The id of the whole step."""
    item: int | None = None
    tool: str | None = None
    variant: int = 0
    status: StepStatus = "pending"
    attention: bool = False
    attention_id: str | None = None
    attempts: int = 0
    args: Value | None = None
    """For a whole `for_each`, its list."""
    result: Value | None = None
    error: Failure | None = None
    reason: str | None = None
    started_at: float | None = None
    ended_at: float | None = None
    left_out: bool | None = None
    """It is an item that failed, and its `for_each` went on without it."""
    other_branch: str | None = None
    """In a retry, the standing write that an earlier run made in its place."""
    stays: bool | None = None
    """It is a write of a block with `keep` that an earlier run finished."""
    locks: list[str] | None = None
    """The names that it locked. Its compensation locks them again."""
    waits_for: str | None = None
    """The lock or the callback that it is waiting for, in words."""

    @classmethod
    def blank(cls, call: str) -> "CallRecord":
        path = CallPath.parse(call)
        return cls(id=call, step=path.step_id, item=path.item)

    @property
    def path(self) -> CallPath:
        return CallPath.parse(self.id)


def call_of(event: RunEvent) -> str | None:
    """The id of the call whose record an event changes, if there is one."""
    if isinstance(event, events.RequestOpened | events.RequestClosed):
        return None if event.kind == "plan" else event.step
    if isinstance(event, events.ResolutionReceived):
        return None if event.outcome == "refused" else event.step
    return event.step if isinstance(event, events.CallEvent) else None


def apply(record: CallRecord, event: RunEvent, at: float) -> None:
    """Bring a record up to date with the next event of its call."""
    machine.follow(record, event)
    record.attention = isinstance(event, events.AttentionNeeded)
    record.attention_id = attention_id(record.id, at) if record.attention else None
    if isinstance(event, events.CallEvent):
        record.tool = event.tool or record.tool
    if isinstance(event, events.StepDone | events.StepFailed | events.StepUnknown | events.StepPolled):
        record.attempts = record.attempts if event.attempts is None else event.attempts
    if isinstance(event, events.StepDone | events.StepFailed | events.StepUnknown | events.StepSkipped):
        record.result, record.error, record.ended_at, record.left_out = None, None, at, None
    record.waits_for = _waits_for(event)

    if isinstance(event, events.RequestOpened):
        record.args = event.args or record.args
    elif isinstance(event, events.StepStarted):
        record.args = event.args or event.items or record.args
        record.started_at, record.ended_at, record.error = at, None, None
    elif isinstance(event, events.StepDegraded):
        record.tool, record.variant, record.reason = event.tool, event.variant, event.error.message
    elif isinstance(event, events.StepPolled | events.StepSkipped):
        record.reason = event.reason
    elif isinstance(event, events.LockAcquired):
        record.locks = event.names
    elif isinstance(event, events.ItemLeftOut):
        record.left_out, record.error = True, event.error
    elif isinstance(event, events.StepDone):
        # A call that fell back keeps the reason for that.
        record.result, record.reason = event.result, record.reason if record.variant else None
    elif isinstance(
        event, events.StepFailed | events.StepUnknown | events.AttentionNeeded | events.CompensationFailed
    ):
        record.error = event.error or record.error


def _waits_for(event: RunEvent) -> str | None:
    if isinstance(event, events.LockAwaited):
        return event.reason
    return event.subject if isinstance(event, events.CallbackAwaited) else None
