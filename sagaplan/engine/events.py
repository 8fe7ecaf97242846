"""What a run reports. The store builds the run's record from these alone."""

from typing import Any, Literal, get_args

from pydantic import BaseModel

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


class Fact(BaseModel, frozen=True):
    """An event before the store has numbered it."""

    type: EventType
    at: float
    step: str | None = None
    data: dict[str, Any] = {}
