"""A plan that has passed the check, with a type for each kind of step.

`model.Step` is a step as someone wrote it. It takes any mix of keys, so that the check can report a wrong
mix. Code that comes after the check matches on `CheckedStep` instead, and mypy reports a missing kind.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, assert_never

from sagaplan.plan.expr.environment import PREVIOUS
from sagaplan.plan.expr.references import Reference, parse_text, references_in
from sagaplan.plan.graph import Graph
from sagaplan.plan.model import Fallback, Plan, Step, StepKind
from sagaplan.plan.parts import ReferenceReader, names_in, references_of_part
from sagaplan.plan.policy import Schema

Names = tuple[str, ...]
"""The ids that lead to a step: those of the blocks around it, outermost first, and then its own."""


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
    """The steps beside it that must end before this one starts, in a stable order."""
    uses: list[str]
    """Those, and the steps outside its block that it uses. These have ended before the block starts."""
    references: list[Reference]
    """Enough of its references to show all that it reads. The engine goes through them for each item."""
    groups: list[list[str]]
    """The `alternatives` of all its references, without repeats."""
    after: list[str]
    when: list[str]
    assertions: list[str]
    for_each: str | list[Any] | None
    timeout: float | None
    attempts: int | None
    approval: bool
    fallback: Fallback | None
    fallback_body: "Body | None"
    reflect: bool
    variables: dict[str, str]
    repeat_while: list[str]
    max_rounds: int
    max_parallel: int | None
    skips_failed_items: bool
    max_failures: int | None
    lock: str | list[str] | None

    @property
    def bodies(self) -> list["Body"]:
        return [self.fallback_body] if self.fallback_body else []

    def alternatives(self) -> Iterator[list[str]]:
        """Groups of steps. At least one step of each group must have a result for this one to run."""
        uses = set(self.uses)
        return (names for names in self.groups if uses.issuperset(names))

    def reads(self, other: str) -> bool:
        """Return whether this step, or one inside it, refers to the name `other`."""
        inner = (body.reads(other) for body in self.bodies if not body.closed and other not in body.steps)
        return other in names_in(self.references) or any(inner)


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
    by: list[str]
    returns: Schema

    @property
    def named(self) -> dict[str, list[str]]:
        """The keys that say who may answer, as far as they are worked out when the step runs."""
        filled = {"by": self.by, "roles": self.roles if any(references_in(self.roles)) else []}
        return {key: names for key, names in filled.items() if names}

    @property
    def plain_roles(self) -> list[str]:
        return ["".join(map(str, parse_text(role))) for role in self.roles]


@dataclass(frozen=True, kw_only=True)
class WaitStep(_AnyStep):
    kind = "wait"
    seconds: float


@dataclass(frozen=True, kw_only=True)
class ValueStep(_AnyStep):
    kind = "value"
    value: Any


@dataclass(frozen=True, kw_only=True)
class ReceiveStep(_AnyStep):
    kind = "receive"
    subject: str
    returns: Schema


@dataclass(frozen=True, kw_only=True)
class BlockStep(_AnyStep):
    kind = "block"
    body: "Body"
    keep: bool

    @property
    def bodies(self) -> list["Body"]:
        return [self.body, *super().bodies]


CheckedStep = ToolStep | TaskStep | AskStep | WaitStep | ValueStep | ReceiveStep | BlockStep


def checked_step(
    step: Step,
    siblings: Collection[str],
    outer: Collection[str],
    references_of: ReferenceReader = references_of_part,
) -> CheckedStep:
    """Convert a step that has passed the check to the class for its kind.

    `siblings` has the ids of the steps beside it, and `outer` those of the other steps that it can see.
    """
    uses = [name for name in step.needs(references_of) if name in siblings or name in outer]
    references = references_of(step)
    groups = {tuple(names): names for reference in references for names in reference.alternatives}
    visible = [name for name in uses if name not in step.variables]
    fallback = step.fallback
    common: dict[str, Any] = {
        "written": step,
        "id": step.id,
        "needs": [name for name in uses if name in siblings],
        "uses": uses,
        "references": _telling(references),
        "groups": list(groups.values()),
        "after": step.after,
        "when": step.when,
        "assertions": step.assert_,
        "for_each": step.for_each,
        "timeout": step.tightest_timeout,
        "attempts": step.retry.attempts if step.retry else None,
        "approval": bool(step.approval),
        "fallback": fallback,
        "fallback_body": Body(fallback.steps, fallback.result, references_of, visible)
        if fallback and fallback.steps
        else None,
        "reflect": step.reflect,
        "variables": step.variables,
        "repeat_while": step.repeat_while,
        "max_rounds": step.max_rounds,
        "max_parallel": step.max_parallel,
        "skips_failed_items": step.on_item_failure == "skip",
        "max_failures": step.max_failures,
        "lock": step.lock,
    }
    returns = step.returns or {"type": "string"}
    match kind := step.kind:
        case "tool":
            polling = Polling(step.until, step.every, step.within) if step.until else None
            return ToolStep(tool=str(step.tool), args=step.args, polling=polling, **common)
        case "task":
            return TaskStep(task=str(step.task), tools=step.tools, returns=returns, **common)
        case "ask":
            return AskStep(question=str(step.ask), roles=step.roles, by=step.by, returns=returns, **common)
        case "wait":
            return WaitStep(seconds=step.wait or 0.0, **common)
        case "value":
            return ValueStep(value=step.value, **common)
        case "receive":
            return ReceiveStep(subject=str(step.receive), returns=step.returns or {}, **common)
        case "block":
            body = Body(
                step.steps or [], step.result, references_of, visible, closed=step.playbook is not None
            )
            return BlockStep(body=body, keep=step.keep, **common)
        case _:
            assert_never(kind)


def _telling(references: list[Reference]) -> list[Reference]:
    """Leave out each reference that reads only what those before it read."""
    seen: set[tuple[str, Any]] = set()
    kept = []
    for one in references:
        reads: set[tuple[str, Any]] = {("name", name) for name in one.names}
        if one.expression:
            reads |= {("failures", name) for name in one.failures_read} | {("clock", one.reads_clock)}
            reads |= {("callback", name) for name in one.callbacks}
        if not reads <= seen:
            seen |= reads
            kept.append(one)
    return kept


def _parsing_once() -> ReferenceReader:
    """Each block asks for the references of all the steps inside it, however deep they are."""
    found: dict[int, list[Reference]] = {}

    def references_of(part: Any) -> list[Reference]:
        if id(part) not in found:
            found[id(part)] = references_of_part(part)
        return found[id(part)]

    return references_of


def tool_of(step: CheckedStep) -> str | None:
    return step.tool if isinstance(step, ToolStep) else None


class Body:
    """The steps of a plan, of a block or of a fallback, with their dependency graph and their result."""

    def __init__(
        self,
        steps: list[Step],
        result: Any,
        references_of: ReferenceReader,
        outer: Collection[str] = (),
        *,
        closed: bool = False,
    ) -> None:
        ids = {step.id for step in steps}
        seen = set(() if closed else outer)
        self.steps = {step.id: checked_step(step, ids, seen, references_of) for step in steps}
        self.graph = Graph({name: step.needs for name, step in self.steps.items()})
        self.result = result
        self.result_references = _telling(references_of(result))
        self.closed = closed
        """It is a playbook's, and sees nothing from outside but the inputs that it is given."""

    def result_needs(self) -> list[str]:
        """Return the steps that the `result` reads."""
        return [name for name in names_in(self.result_references) if name in self.steps]

    def reads(self, name: str) -> bool:
        readers = (step for step in self.steps.values() if step.id != name)
        return name in names_in(self.result_references) or any(step.reads(name) for step in readers)

    def walk(self, prefix: Names = ()) -> Iterator[tuple[Names, CheckedStep, "Body"]]:
        """Yield each step at any depth, with the ids that lead to it and the body that it is in."""
        for name, step in self.steps.items():
            yield (*prefix, name), step, self
            for body in step.bodies:
                yield from body.walk((*prefix, name))


class CheckedPlan(Body):
    """A plan's typed steps, computed once."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.steps, plan.result, _parsing_once())
        self.written = plan
        self._all = {names: (step, body) for names, step, body in self.walk()}

    def __contains__(self, names: Names) -> bool:
        return names in self._all

    def step_at(self, names: Names) -> CheckedStep:
        return self._all[names][0]

    def body_around(self, names: Names) -> Body:
        return self._all[names][1]

    def is_read(self, names: Names) -> bool:
        """Return whether anything in the plan reads this step's result."""
        step, body = self._all[names]
        in_default_result = body is not self and body.result is None and self.is_read(names[:-1])
        return body.reads(step.id) or in_default_result or bool(step.repeat_while and step.reads(PREVIOUS))
