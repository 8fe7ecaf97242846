"""The dry run: what a checked plan would do, worked out from the plan and its tools' policies alone."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from sagaplan.plan import limits
from sagaplan.plan.check.rules import fallback_tools
from sagaplan.plan.graph import Graph
from sagaplan.plan.model import Plan, Step, StepKind
from sagaplan.plan.policy import ApprovalPolicy, AttemptPolicy, Effect, ToolSpec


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
    """From 1. Steps of one stage never wait for each other."""
    needs: list[str]
    call: CallPreview | None
    fallbacks: list[CallPreview]
    gated: bool
    items: int | None
    """How many times it runs. None for a `for_each` whose list comes from a reference."""


class DryRun(BaseModel, frozen=True):
    """The counts and times take one item for each step in `unsized`, and no time for people or the model."""

    steps: list[StepPreview]
    stages: list[list[str]]
    no_return: list[str]
    """The first irreversible writes. Once one has run, a rollback cannot be complete."""
    unsized: list[str]
    worst_calls: int
    """Tool calls, if every fallback is needed."""
    worst_attempts: int
    worst_compensations: int
    worst_seconds: float
    """If every attempt runs to its timeout. A rollback comes on top."""
    expected_seconds: float | None
    """From measured times, when there is one for each tool."""


@dataclass(frozen=True)
class _Cost:
    calls: int = 0
    attempts: int = 0
    compensations: int = 0
    seconds: float = 0


def outline(plan: Plan, tools: Mapping[str, ToolSpec], measured: Mapping[str, float] | None = None) -> DryRun:
    """Describe a plan that has passed the check. `measured` gives the usual seconds of a tool's call."""
    places = {step.id: index for index, step in enumerate(plan.steps)}
    graph = Graph({places[step.id]: [places[need] for need in step.needs()] for step in plan.steps})
    depths = _finishes(graph, [1] * len(plan.steps))
    steps = [_step(step, int(depth), tools) for step, depth in zip(plan.steps, depths, strict=True)]
    stages: list[list[str]] = [[] for _ in range(int(max(depths, default=0)))]
    for step in steps:
        stages[step.stage - 1].append(step.id)
    counts = [1 if step.items is None else step.items for step in steps]
    costs = [_cost(step, tools) for step in plan.steps]
    weighed = list(zip(costs, counts, strict=True))
    width = min(plan.max_parallel, limits.PARALLEL)
    return DryRun(
        steps=steps,
        stages=stages,
        no_return=_no_return(steps, graph),
        unsized=[step.id for step in steps if step.items is None],
        worst_calls=sum(cost.calls * count for cost, count in weighed),
        worst_attempts=sum(cost.attempts * count for cost, count in weighed),
        worst_compensations=sum(cost.compensations * count for cost, count in weighed),
        worst_seconds=min(
            _worst(graph, [cost.seconds for cost in costs], counts, width), plan.timeout or math.inf
        ),
        expected_seconds=None if measured is None else _expected(plan, graph, measured, counts, width),
    )


def _step(step: Step, stage: int, tools: Mapping[str, ToolSpec]) -> StepPreview:
    call = None if step.tool is None else _call(step.tool, step, tools)
    return StepPreview(
        id=step.id,
        kind=step.kind,
        stage=stage,
        needs=step.needs(),
        call=call,
        fallbacks=[_call(name, step, tools) for name in fallback_tools(step, tools)],
        gated=bool(step.approval or (call and call.gate)),
        items=None if isinstance(step.for_each, str) else 1 if step.for_each is None else len(step.for_each),
    )


def _call(tool: str, step: Step, tools: Mapping[str, ToolSpec]) -> CallPreview:
    policy = tools[tool].policy
    gate = (
        (policy.gate or ApprovalPolicy()).model_copy(update={"conditional": False})
        if step.approval
        else policy.gate
    )
    return CallPreview(
        tool=tool, effect=policy.effect, gate=gate, undo=policy.undo.name if policy.undo else None
    )


def _no_return(steps: Sequence[StepPreview], graph: Graph[int]) -> list[str]:
    final = [
        index
        for index, step in enumerate(steps)
        if any(call and call.irreversible for call in (step.call, *step.fallbacks))
    ]
    every = graph.mask(final)
    return [steps[index].id for index in final if not every & graph.upstream[index]]


def _cost(step: Step, tools: Mapping[str, ToolSpec]) -> _Cost:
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
        # A fallback runs only after a call that had no effect, so at most one of them is undone.
        compensations |= policy.undo is not None
        seconds += _longest(attempt_policy) * (1 + policy.prepares) + (step.within if polled else 0)
    return _Cost(calls, attempts, compensations, seconds)


def _longest(attempt_policy: AttemptPolicy) -> float:
    seconds, pause = attempt_policy.timeout, attempt_policy.delay
    for _ in range(attempt_policy.attempts - 1):
        seconds += pause + attempt_policy.timeout
        pause = min(pause * attempt_policy.backoff, attempt_policy.max_delay)
    return seconds


def _finishes(graph: Graph[int], lengths: Sequence[float]) -> list[float]:
    ends = [0.0] * len(lengths)
    for step in graph.order:
        ends[step] = lengths[step] + max((ends[need] for need in graph.needs[step]), default=0)
    return ends


def _worst(graph: Graph[int], seconds: Sequence[float], counts: Sequence[int], width: int) -> float:
    path = max(
        _finishes(graph, [one * bool(count) for one, count in zip(seconds, counts, strict=True)]), default=0
    )
    # Each step in a chain takes the place of the one before it, so only the rest can add to the crowd.
    chains, continued = 0, set()
    for step in graph.order:
        before = next((need for need in graph.needs[step] if need not in continued), None)
        continued.add(before)
        chains += max(0, counts[step] - (0 if before is None else counts[before]))
    if chains <= width:
        return path
    # Graham's bound for a scheduler that never idles.
    work = sum(one * count for one, count in zip(seconds, counts, strict=True))
    return path + (work - path) / width


def _expected(
    plan: Plan, graph: Graph[int], measured: Mapping[str, float], counts: Sequence[int], width: int
) -> float | None:
    if any(step.tool is not None and step.tool not in measured for step in plan.steps):
        return None
    seconds = [measured[step.tool] if step.tool else step.wait or 0 for step in plan.steps]
    rounds = [one * math.ceil(count / width) for one, count in zip(seconds, counts, strict=True)]
    work = sum(one * count for one, count in zip(seconds, counts, strict=True))
    return max([*_finishes(graph, rounds), work / width])
