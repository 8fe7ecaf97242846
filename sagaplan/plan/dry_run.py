"""The dry run: what a checked plan would do, computed from the plan and its tools' policies alone."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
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
    """How many times the step runs. It is None for a `for_each` whose list is not known before the run."""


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


def describe_plan(
    plan: Plan, tools: Mapping[str, ToolSpec], measured: Mapping[str, float] | None = None
) -> DryRun:
    """Return the dry run of a checked plan. `measured` gives the usual seconds per call of each tool."""
    indexes = {step.id: index for index, step in enumerate(plan.steps)}
    graph = Graph({indexes[step.id]: [indexes[need] for need in step.needs()] for step in plan.steps})
    depths = _finish_times(graph, [1] * len(plan.steps))
    steps = [_preview_step(step, int(depth), tools) for step, depth in zip(plan.steps, depths, strict=True)]
    stages: list[list[str]] = [[] for _ in range(int(max(depths, default=0)))]
    for step in steps:
        stages[step.stage - 1].append(step.id)
    counts = [1 if step.items is None else step.items for step in steps]
    costs = [_worst_cost(step, tools) for step in plan.steps]
    costs_and_counts = list(zip(costs, counts, strict=True))
    parallelism = min(plan.max_parallel, limits.PARALLEL)
    return DryRun(
        steps=steps,
        stages=stages,
        no_return=_first_irreversible_writes(steps, graph),
        unsized=[step.id for step in steps if step.items is None],
        worst_calls=sum(cost.calls * count for cost, count in costs_and_counts),
        worst_attempts=sum(cost.attempts * count for cost, count in costs_and_counts),
        worst_compensations=sum(cost.compensations * count for cost, count in costs_and_counts),
        worst_seconds=min(
            _worst_seconds(graph, [cost.seconds for cost in costs], counts, parallelism),
            plan.timeout or math.inf,
        ),
        expected_seconds=None
        if measured is None
        else _expected_seconds(plan, graph, measured, counts, parallelism),
    )


def _preview_step(step: Step, stage: int, tools: Mapping[str, ToolSpec]) -> StepPreview:
    call = None if step.tool is None else _preview_call(step.tool, step, tools)
    return StepPreview(
        id=step.id,
        kind=step.kind,
        stage=stage,
        needs=step.needs(),
        call=call,
        fallbacks=[_preview_call(name, step, tools) for name in fallback_tools(step, tools)],
        gated=bool(step.approval or (call and call.gate)),
        items=_count_items(step.for_each),
    )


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


def _first_irreversible_writes(steps: Sequence[StepPreview], graph: Graph[int]) -> list[str]:
    """Return the irreversible writes that have no other irreversible write upstream."""
    irreversible = [
        index
        for index, step in enumerate(steps)
        if any(call and call.irreversible for call in (step.call, *step.fallbacks))
    ]
    irreversible_mask = graph.mask(irreversible)
    return [steps[index].id for index in irreversible if not irreversible_mask & graph.upstream[index]]


def _worst_cost(step: Step, tools: Mapping[str, ToolSpec]) -> _Cost:
    """Return the most that one item of a step can cost, including its retries, polls and fallbacks."""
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
    return _Cost(calls, attempts, compensations, seconds)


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


def _worst_seconds(
    graph: Graph[int], seconds: Sequence[float], counts: Sequence[int], parallelism: int
) -> float:
    """Return an upper bound on the plan's duration when at most `parallelism` calls run at once."""
    critical_path = max(
        _finish_times(
            graph, [duration * bool(count) for duration, count in zip(seconds, counts, strict=True)]
        ),
        default=0,
    )
    # Estimate the most calls that can run at once. A step reuses the slots of the step before it in a chain,
    # so only its additional items add to the total.
    chains, continued = 0, set()
    for step in graph.order:
        before = next((need for need in graph.needs[step] if need not in continued), None)
        continued.add(before)
        chains += max(0, counts[step] - (0 if before is None else counts[before]))
    if chains <= parallelism:
        return critical_path
    # This is Graham's bound for a scheduler that never idles.
    work = sum(duration * count for duration, count in zip(seconds, counts, strict=True))
    return critical_path + (work - critical_path) / parallelism


def _expected_seconds(
    plan: Plan, graph: Graph[int], measured: Mapping[str, float], counts: Sequence[int], parallelism: int
) -> float | None:
    if any(step.tool is not None and step.tool not in measured for step in plan.steps):
        return None
    seconds = [measured[step.tool] if step.tool else step.wait or 0 for step in plan.steps]
    rounds = [
        duration * math.ceil(count / parallelism) for duration, count in zip(seconds, counts, strict=True)
    ]
    work = sum(duration * count for duration, count in zip(seconds, counts, strict=True))
    return max([*_finish_times(graph, rounds), work / parallelism])
