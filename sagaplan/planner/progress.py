"""What has happened in a run so far, in the form that the replanner needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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
    """Whether this is a standing write, which is one that is or may be still in effect."""
    left_out: bool = False
    """Whether this is an item that failed, and that its `for_each` went on without."""
    fell_back: str | None = None
    """If a fallback took the call's place, the error that led to that."""
    seen: bool = False
    """Whether it had ended when the planner last ruled."""

    @property
    def step(self) -> str:
        """The step of the root plan that it belongs to."""
        return CallPath.parse(self.id).names[0]


@dataclass(frozen=True)
class Progress:
    plan: Plan
    calls: Sequence[CallSummary]
    human_decisions: Sequence[Mapping[str, Any]] = ()
    """The edits, answers and reasons that people have given."""
    task_results: Sequence[Any] = ()
    """The results of the tool calls that tasks made."""
    failures: Mapping[str, list[Any]] = field(default_factory=dict)
    """What `failures(step)` gives, for each step of the root plan that left items out."""

    @property
    def standing(self) -> list[CallSummary]:
        return [call for call in self.calls if call.stands]
