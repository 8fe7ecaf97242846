"""A plan that has passed the check, with a type for each kind of step.

`model.Step` is a step as someone wrote it. It takes any mix of keys, so that the check can report a wrong
mix. Code that comes after the check matches on `CheckedStep` instead, and mypy reports a missing kind.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, assert_never

from sagaplan.plan.expr.environment import INPUTS, ITEM
from sagaplan.plan.expr.references import Reference, references_in
from sagaplan.plan.graph import Graph
from sagaplan.plan.model import Fallback, Plan, Step, StepKind
from sagaplan.plan.policy import Schema


@dataclass(frozen=True)
class Polling:
    until: list[str]
    every: float
    within: float


@dataclass(frozen=True, kw_only=True)
class _AnyStep:
    """The keys that a step of any kind may have."""

    kind: ClassVar[StepKind]
    written: Step
    """The step as it appears in the plan."""
    id: str
    needs: list[str]
    """The steps that must end before this one starts, in a stable order."""
    references: list[Reference]
    after: list[str]
    when: list[str]
    assertions: list[str]
    for_each: str | list[Any] | None
    timeout: float | None
    attempts: int | None
    approval: bool
    fallback: Fallback | None
    reflect: bool

    def alternatives(self) -> Iterator[list[str]]:
        """For each reference without a default, yield the steps of which at least one must have a result."""
        for reference in self.references:
            for roots in reference.alternatives:
                if not {INPUTS, ITEM, self.id}.intersection(roots):
                    yield roots

    def reads(self, other: str) -> bool:
        """Return whether this step refers to the result of the step `other`."""
        return any(other in reference.names for reference in self.references)


@dataclass(frozen=True, kw_only=True)
class ToolStep(_AnyStep):
    kind = "tool"
    tool: str
    args: dict[str, Any]
    polling: Polling | None


@dataclass(frozen=True, kw_only=True)
class TaskStep(_AnyStep):
    kind = "task"
    task: str
    tools: list[str]
    returns: Schema


@dataclass(frozen=True, kw_only=True)
class AskStep(_AnyStep):
    kind = "ask"
    question: str
    roles: list[str]
    returns: Schema


@dataclass(frozen=True, kw_only=True)
class WaitStep(_AnyStep):
    kind = "wait"
    seconds: float


CheckedStep = ToolStep | TaskStep | AskStep | WaitStep


def checked_step(step: Step) -> CheckedStep:
    """Convert a step that has passed the check to the class for its kind."""
    common: dict[str, Any] = {
        "written": step,
        "id": step.id,
        "needs": step.needs(),
        "references": step.references(),
        "after": step.after,
        "when": step.when,
        "assertions": step.assert_,
        "for_each": step.for_each,
        "timeout": step.timeout,
        "attempts": step.retry.attempts if step.retry else None,
        "approval": bool(step.approval),
        "fallback": step.fallback,
        "reflect": step.reflect,
    }
    returns = step.returns or {"type": "string"}
    match kind := step.kind:
        case "tool":
            polling = Polling(step.until, step.every, step.within) if step.until else None
            return ToolStep(tool=str(step.tool), args=step.args, polling=polling, **common)
        case "task":
            return TaskStep(task=str(step.task), tools=step.tools, returns=returns, **common)
        case "ask":
            return AskStep(question=str(step.ask), roles=step.roles, returns=returns, **common)
        case "wait":
            return WaitStep(seconds=step.wait or 0.0, **common)
        case _:
            assert_never(kind)


def tool_of(step: CheckedStep) -> str | None:
    return step.tool if isinstance(step, ToolStep) else None


class CheckedPlan:
    """A plan's typed steps and their dependency graph, computed once."""

    def __init__(self, plan: Plan) -> None:
        self.written = plan
        self.steps = {step.id: checked_step(step) for step in plan.steps}
        self.graph = Graph({name: step.needs for name, step in self.steps.items()})

    def result_needs(self) -> list[str]:
        """Return the steps that the plan's `result` reads."""
        roots = (name for reference in references_in(self.written.result) for name in reference.names)
        return [root for root in dict.fromkeys(roots) if root in self.steps]

    def is_read(self, step: str) -> bool:
        """Return whether another step, or the plan's `result`, reads this step's result."""
        readers = (self.steps[name] for name in self.graph.dependants.get(step, ()))
        return any(reader.reads(step) for reader in readers) or step in self.result_needs()
