"""What a run reports. The store builds the run's record from these alone."""

from datetime import datetime
from typing import Any, Literal, get_args

from pydantic import BaseModel

from sagaplan.engine.values import Value

EventType = Literal[
    "run_started",
    "run_status",
    "run_ended",
    "plan_accepted",
    "step_started",
    "step_polled",
    "step_degraded",
    "step_done",
    "step_failed",
    "step_unknown",
    "step_skipped",
    "approval_requested",
    "answer_requested",
    "request_closed",
    "decision",
    "attention_needed",
    "resolution",
    "rollback_started",
    "compensation_started",
    "step_compensated",
    "compensation_failed",
]
EVENT_TYPES: tuple[str, ...] = get_args(EventType)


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
    def tool(self) -> str | None:
        return self.data.get("tool")

    @property
    def args(self) -> dict[str, Any] | None:
        return self.data.get("args")


class PendingEvent(BaseModel, frozen=True):
    """An event before the store has numbered it."""

    type: EventType
    at: float
    step: str | None = None
    data: dict[str, Any] = {}
    values: dict[str, Value] = {}
    """The parts of its data that may be large. Readers get them opened, as part of `data`."""
