"""The dry run: what a checked plan would do, computed from the plan and its tools' policies alone."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel

from sagaplan.errors import SagaplanError
from sagaplan.plan import limits
from sagaplan.plan.check.rules import fallback_tools
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.expr.references import references_in, resolve
from sagaplan.plan.expr.work import Work
from sagaplan.plan.graph import Graph
from sagaplan.plan.model import Plan, Step, StepKind
from sagaplan.plan.parts import added
from sagaplan.plan.policy import ApprovalPolicy, AttemptPolicy, Effect, ToolSpec

_WORK = 6 * limits.CALLS
"""Enough work to make the longest list that a run could go through."""


class CallPreview(BaseModel, frozen=True):
    tool: str
    effect: Effect
    gate: ApprovalPolicy | None
    undo: str | None

    @property
    def irreversible(self) -> bool:
        return self.effect == "write" and self.undo is None


class StepPreview(BaseModel, frozen=True):
    id: str
    kind: StepKind
    stage: int
    """Stages are numbered from 1. Steps in the same stage never wait for each other."""
    needs: list[str]
    call: CallPreview | None
    fallbacks: list[CallPreview]
    gated: bool
    items: int | None
    """How many times the step runs. It is None for a loop, and for a list that only the run will know."""
    repeats: bool = added(False)
    """Whether it is a loop."""
    steps: "list[StepPreview]" = added([])
    """The steps of its block. Their stages are counted within the block."""
    fallback_steps: "list[StepPreview]" = added([])

    def walk(self, prefix: str = "") -> "Iterator[tuple[str, StepPreview]]":
        """Yield this step and those inside it, each with a name such as `people.account`."""
        yield prefix + self.id, self
        for inner in (*self.steps, *self.fallback_steps):
            yield from inner.walk(f"{prefix}{self.id}.")

    @property
    def calls(self) -> list[CallPreview]:
        """The calls of the step itself, and not of those inside it."""
        return [call for call in (self.call, *self.fallbacks) if call]


class DryRun(BaseModel, frozen=True):
    """The counts and times take one item for each step in `unsized`, and no time for people or the model."""

    steps: list[StepPreview]
    stages: list[list[str]]
    no_return: list[str]
    """The first irreversible writes. Once one has run, a rollback cannot be complete."""
    unsized: list[str]
    worst_calls: int
    """The number of tool calls if every fallback is needed."""
    worst_attempts: int
    worst_compensations: int
    worst_seconds: float
    """The duration if every attempt runs until its timeout. It does not include a rollback."""
    expected_seconds: float | None
    """The duration estimated from measured times. It is None unless every tool has been measured."""


@dataclass(frozen=True)
class _Cost:
    calls: int = 0
    attempts: int = 0
    compensations: int = 0
    seconds: float = 0
    """The duration if any number of calls may run at once."""
    work: float = 0
    """The sum of the durations of all the calls."""
    width: int = 1
    """The most calls that can run at once."""


def describe_plan(
    plan: Plan, tools: Mapping[str, ToolSpec], measured: Mapping[str, float] | None = None
) -> DryRun:
    """Return the dry run of a checked plan. `measured` gives the usual seconds per call of each tool."""
    steps = _preview_steps(plan.steps, (), tools)
    parallelism = min(plan.max_parallel, limits.PARALLEL)
    worst = _cost_of_steps(plan.steps, lambda step: _worst_cost(step, tools))
    # This is Graham's bound for a scheduler that never idles.
    queueing = 0 if worst.width <= parallelism else (worst.work - worst.seconds) / parallelism
    return DryRun(
        steps=steps,
        stages=stages_of(steps),
        no_return=list(_first_irreversible_writes(steps)),
        unsized=[name for step in steps for name, one in step.walk() if one.items is None],
        worst_calls=worst.calls,
        worst_attempts=worst.attempts,
        worst_compensations=worst.compensations,
        worst_seconds=min(worst.seconds + queueing, plan.timeout or math.inf),
        expected_seconds=None if measured is None else _expected_seconds(plan, measured, parallelism),
    )


def stages_of(steps: Sequence[StepPreview]) -> list[list[str]]:
    stages: list[list[str]] = [[] for _ in range(max((step.stage for step in steps), default=0))]
    for step in steps:
        stages[step.stage - 1].append(step.id)
    return stages


def _graph(needs: Mapping[str, Sequence[str]]) -> Graph[int]:
    """Return the graph of one list of steps. What they need from outside has ended before any starts."""
    indexes = {name: index for index, name in enumerate(needs)}
    return Graph({indexes[name]: [indexes[one] for one in needs[name] if one in indexes] for name in needs})


def _preview_steps(
    steps: Sequence[Step], outer: Collection[str], tools: Mapping[str, ToolSpec]
) -> list[StepPreview]:
    visible = {*outer, *(step.id for step in steps)}
    needs = {step.id: [name for name in step.needs() if name in visible] for step in steps}
    previews = []
    for step, depth in zip(steps, _finish_times(_graph(needs), [1] * len(steps)), strict=True):
        call = None if step.tool is None else _preview_call(step.tool, step, tools)
        preview = StepPreview(
            id=step.id,
            kind=step.kind,
            stage=int(depth),
            needs=needs[step.id],
            call=call,
            fallbacks=[_preview_call(name, step, tools) for name in fallback_tools(step, tools)],
            gated=bool(step.approval or (call and call.gate)),
            items=None if step.repeat_while else _count_items(step.for_each),
            repeats=bool(step.repeat_while),
            steps=_preview_steps(step.steps, visible, tools) if step.steps else [],
            fallback_steps=_preview_steps(inner, visible, tools) if (inner := _fallback_steps(step)) else [],
        )
        previews.append(preview)
    return previews


def _fallback_steps(step: Step) -> list[Step]:
    return (step.fallback and step.fallback.steps) or []


def _count_items(for_each: str | list[Any] | None) -> int | None:
    if not isinstance(for_each, str):
        return 1 if for_each is None else len(for_each)
    # An expression that reads nothing, such as range(5), has the same value in every run.
    if not any(one.names or one.reads_clock for one in references_in(for_each)):
        with suppress(SagaplanError):
            if isinstance(items := resolve(for_each, Environment(work=Work(_WORK))), list):
                return len(items)
    return None


def _preview_call(tool: str, step: Step, tools: Mapping[str, ToolSpec]) -> CallPreview:
    policy = tools[tool].policy
    gate = (
        (policy.gate or ApprovalPolicy()).model_copy(update={"conditional": False})
        if step.approval
        else policy.gate
    )
    return CallPreview(
        tool=tool, effect=policy.effect, gate=gate, undo=policy.undo.name if policy.undo else None
    )


def _first_irreversible_writes(steps: Sequence[StepPreview]) -> Iterator[str]:
    """Yield the irreversible writes that have no other irreversible write upstream."""
    graph = _graph({step.id: step.needs for step in steps})
    first = [list(_first_irreversible_in(step)) for step in steps]
    irreversible_mask = graph.mask(index for index, names in enumerate(first) if names)
    for index, names in enumerate(first):
        yield from () if irreversible_mask & graph.upstream[index] else names


def _first_irreversible_in(step: StepPreview) -> Iterator[str]:
    if any(call.irreversible for call in step.calls):
        yield step.id
    for inner in filter(None, (step.steps, step.fallback_steps)):
        yield from (f"{step.id}.{name}" for name in _first_irreversible_writes(inner))


def _cost_of_steps(
    steps: Sequence[Step], of_item: Callable[[Step], _Cost], at_once: float = math.inf
) -> _Cost:
    """Add up a list of steps. `at_once` is the most items of one step that run side by side."""
    graph = _graph({step.id: step.needs() for step in steps})
    costs = [_repeated(of_item(step), step, at_once) for step in steps]
    # A step reuses the slots of the step before it in a chain, so only its additional calls add to the width.
    width, continued = 0, set()
    for step in graph.order:
        before = next((need for need in graph.needs[step] if need not in continued), None)
        continued.add(before)
        width += max(0, costs[step].width - (0 if before is None else costs[before].width))
    return _Cost(
        calls=sum(cost.calls for cost in costs),
        attempts=sum(cost.attempts for cost in costs),
        compensations=sum(cost.compensations for cost in costs),
        seconds=max(_finish_times(graph, [cost.seconds for cost in costs]), default=0),
        work=sum(cost.work for cost in costs),
        width=width,
    )


def _repeated(item: _Cost, step: Step, at_once: float) -> _Cost:
    """Return the cost of all the items of a step. If their number is not known, it counts as one."""
    count = 1 if (items := _count_items(step.for_each)) is None else items
    together = int(min(count, step.max_parallel or count, at_once))
    return _Cost(
        calls=item.calls * count,
        attempts=item.attempts * count,
        compensations=item.compensations * count,
        seconds=item.seconds * math.ceil(count / together) if count else 0,
        work=item.work * count,
        width=item.width * together,
    )


def _worst_cost(step: Step, tools: Mapping[str, ToolSpec]) -> _Cost:
    """Return the most that one item of a step can cost: its block, its calls and its fallback's steps."""
    parts = [_worst_of_calls(step, tools)]
    for inner, deadline in ((step.steps, step.tightest_timeout), (_fallback_steps(step), None)):
        if inner:
            cost = _cost_of_steps(inner, lambda one: _worst_cost(one, tools))
            parts.append(replace(cost, seconds=min(cost.seconds, deadline or math.inf)))
    return _Cost(
        calls=sum(part.calls for part in parts),
        attempts=sum(part.attempts for part in parts),
        compensations=sum(part.compensations for part in parts),
        seconds=sum(part.seconds for part in parts),
        work=sum(part.work for part in parts),
        width=max(part.width for part in parts),
    )


def _worst_of_calls(step: Step, tools: Mapping[str, ToolSpec]) -> _Cost:
    """Return the most that the step's own call can cost, including its retries, polls and fallback tools."""
    calls = attempts = compensations = 0
    seconds = step.wait or 0.0
    polled = bool(step.until)
    for name in (step.tool, *fallback_tools(step, tools)):
        if name is None:
            continue
        policy = tools[name].policy
        attempt_policy = policy.attempt_policy.tightened(
            step.timeout, step.retry.attempts if step.retry else None
        )
        calls += 1
        attempts += attempt_policy.attempts * (math.ceil(step.within / step.every) + 1 if polled else 1)
        # A fallback runs only after a call that had no effect, so at most one call is compensated.
        compensations |= policy.undo is not None
        seconds += _worst_call_seconds(attempt_policy) * (1 + policy.prepares) + (
            step.within if polled else 0
        )
    return _Cost(calls, attempts, compensations, seconds, work=seconds)


def _worst_call_seconds(attempt_policy: AttemptPolicy) -> float:
    """Return how long a call takes if every attempt times out, including the pauses between attempts."""
    seconds, pause = attempt_policy.timeout, attempt_policy.delay
    for _ in range(attempt_policy.attempts - 1):
        seconds += pause + attempt_policy.timeout
        pause = min(pause * attempt_policy.backoff, attempt_policy.max_delay)
    return seconds


def _finish_times(graph: Graph[int], durations: Sequence[float]) -> list[float]:
    """Return the time at which each step would end if parallelism were unlimited."""
    ends = [0.0] * len(durations)
    for step in graph.order:
        ends[step] = durations[step] + max((ends[need] for need in graph.needs[step]), default=0)
    return ends


def _expected_seconds(plan: Plan, measured: Mapping[str, float], parallelism: int) -> float | None:
    def usual(step: Step) -> _Cost:
        if step.steps:
            return _cost_of_steps(step.steps, usual, parallelism)
        seconds = measured[step.tool] if step.tool else step.wait or 0
        return _Cost(seconds=seconds, work=seconds)

    if not _all_measured(plan.steps, measured):
        return None
    cost = _cost_of_steps(plan.steps, usual, parallelism)
    return max(cost.seconds, cost.work / parallelism)


def _all_measured(steps: Sequence[Step], measured: Mapping[str, float]) -> bool:
    return all(
        (step.tool is None or step.tool in measured) and _all_measured(step.steps or [], measured)
        for step in steps
    )
