"""What has happened in a run, as the replanner needs it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sagaplan.engine.ids import CallPath
from sagaplan.plan.model import Plan


@dataclass(frozen=True)
class CallSummary:
    """A started step, or one item of it."""

    id: str
    status: str
    tool: str | None = None
    args: dict[str, Any] | None = None
    result: Any = None
    error: Mapping[str, Any] | None = None
    stands: bool = False
    """It is a write that is, or may be, in effect."""

    @property
    def step(self) -> str:
        return CallPath.parse(self.id).step


@dataclass(frozen=True)
class Progress:
    plan: Plan
    calls: Sequence[CallSummary]
    people: Sequence[Mapping[str, Any]] = ()
    """Their edits, answers and reasons."""
    task_results: Sequence[Any] = ()
    """What the tools that tasks called gave back."""

    @property
    def standing(self) -> list[CallSummary]:
        return [call for call in self.calls if call.stands]
