"""Scores a model's plans against the calls that are expected for each goal. No tool runs."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from sagaplan.errors import BadInput, SagaplanError, SetupError, ToolError
from sagaplan.llm.exchange import ModelError, UsageCounter
from sagaplan.plan import limits
from sagaplan.plan.expr.environment import INPUTS, Environment
from sagaplan.plan.expr.references import references_in, resolve
from sagaplan.plan.jsondata import clean
from sagaplan.plan.parts import walk
from sagaplan.plan.policy import Schema
from sagaplan.plan.text import read_text
from sagaplan.planner.drafting import Goal
from sagaplan.planner.planner import Planner
from sagaplan.planner.situation import Situation
from sagaplan.planner.tool_calls import identity
from sagaplan.tools.toolbox import Toolbox

PARTS = ("tools", "arguments", "references")


class ExpectedCall(BaseModel, frozen=True, extra="forbid"):
    tool: str
    id: str | None = None
    args: dict[str, Any] = {}


class DeclaredTool(BaseModel, frozen=True, extra="forbid"):
    name: str
    description: str = ""
    input_schema: Schema = {"type": "object"}
    output_schema: Schema | None = None
    effect: Literal["read", "write"] = "read"


class Case(BaseModel, frozen=True, extra="forbid"):
    goal: str = Field(min_length=1)
    calls: list[ExpectedCall]
    id: str | int | None = None
    tools: list[DeclaredTool] | None = None
    """If this is left out, the project's tools are used."""


def _toolbox_of(declared: list[DeclaredTool] | None) -> Toolbox:
    tools = Toolbox()
    for tool in declared or ():
        tools.add(function=_never_run, **tool.model_dump())
    return tools


def _never_run(**_: Any) -> None:
    raise ToolError("A tool that is declared in an evaluation case cannot be called.")


def read_cases(path: Path) -> list[Case]:
    cases = []
    for number, line in enumerate(read_text(path, limit=limits.RESULT_BYTES).split("\n"), 1):
        if line.strip():
            case = _read_case(line, f"{path}, line {number}")
            cases.append(case if case.id is not None else case.model_copy(update={"id": number}))
    if not cases:
        raise BadInput(
            f'{path} has no cases. Write one a line: {{"goal": ..., "calls": [{{"tool", "args"}}]}}'
        )
    return cases


def _read_case(line: str, location: str) -> Case:
    try:
        case = Case.model_validate(clean(json.loads(line)))
        _toolbox_of(case.tools)
        _scored_items(case.calls, {})
    except ValidationError as error:
        problem = "; ".join(
            f"{'.'.join(map(str, detail['loc'])) or 'the case'}: {detail['msg']}" for detail in error.errors()
        )
    except (ValueError, RecursionError, SagaplanError) as error:
        problem = str(error)
    else:
        return case
    raise BadInput(
        f'{location}: {problem}. A case is {{"goal": TEXT, "calls": [{{"tool", "args", "id"?}}], "tools"?}}.'
    )


@dataclass(frozen=True)
class Score:
    id: str | int | None
    drafts: int | None
    """How many drafts it took to reach a valid plan, or None if there was no valid plan."""
    error: str | None
    overlap: dict[str, tuple[int, int, int]]
    """For each of `PARTS`, the numbers of items that were correct, planned and expected."""
    usage: dict[str, int]
    seconds: float


async def score_all(
    cases: Sequence[Case],
    tools: Toolbox | None,
    situation: Situation,
    concurrency: int,
    on_score: Callable[[Score], None],
) -> list[Score]:
    """Score up to `concurrency` cases at a time, and return the scores in the order of the cases.

    `tools` is used for the cases that declare no tools. Playbooks are not used, because it is the model that
    is being scored.
    """
    pending, scores = iter(enumerate(cases)), {}

    async def take_cases() -> None:
        # A planner is kept for as long as the tools stay the same, with its connection and its index of them.
        for declared, group in groupby(pending, key=lambda numbered: numbered[1].tools):
            planner = Planner(tools if declared is None and tools is not None else _toolbox_of(declared))
            try:
                for number, case in group:
                    scores[number] = await _score(case, planner, situation)
                    on_score(scores[number])
            finally:
                await planner.close()

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(min(concurrency, len(cases))):
                workers.create_task(take_cases())
    except* SagaplanError as errors:
        raise errors.exceptions[0] from None
    return [scores[number] for number in range(len(cases))]


async def _score(case: Case, planner: Planner, situation: Situation) -> Score:
    usage, started = UsageCounter(), time.monotonic()
    drafts = failure = None
    planned = _scored_items([], {})
    try:
        drafted = await planner.draft(Goal(case.goal, situation=situation), usage, search=False)
        calls = [
            ExpectedCall(id=step.id, tool=step.tool, args=step.args)
            for step in walk(drafted.plan.steps)
            if step.tool
        ]
        planned, drafts = _scored_items(calls, drafted.inputs), drafted.drafts
    except SagaplanError as error:
        fault = error.fault if isinstance(error, ModelError) else None
        if isinstance(error, SetupError) or fault in ("unreachable", "unauthorized", "quota"):
            # These errors say nothing about the model's ability, and would be the same for every case.
            raise
        failure = f"{error.code} ({fault})" if fault else error.code
    expected = _scored_items(case.calls, {})
    overlap = {
        part: ((planned[part] & expected[part]).total(), planned[part].total(), expected[part].total())
        for part in PARTS
    }
    return Score(case.id, drafts, failure, overlap, usage.totals(), time.monotonic() - started)


def _scored_items(calls: Sequence[ExpectedCall], inputs: Mapping[str, Any]) -> dict[str, Counter[str]]:
    """Count the tools, arguments and references in these calls.

    Each step is identified by its tool, so that the ids and the order of the steps do not affect the score.
    """
    tools = {call.id: call.tool for call in calls}
    items: dict[str, Counter[str]] = {part: Counter() for part in PARTS}
    for call in calls:
        items["tools"][call.tool] += 1
        for name, value in call.args.items():
            if sources := list(_sources(value, tools)):
                items["references"].update(identity(call.tool, [name, source]) for source in sources)
            else:
                with suppress(SagaplanError):
                    value = resolve(value, Environment(inputs))
                items["arguments"][identity(call.tool, [name, value])] += 1
    return items


def _sources(value: Any, tools: Mapping[str | None, str]) -> Iterator[list[str]]:
    """Yield the tool and the path of each reference that the value makes to another step."""
    for reference in references_in(value):
        for path in reference.paths:
            if path.root != INPUTS:
                yield [tools.get(path.root, path.root), repr(path.segments)]


def summarise(scores: Sequence[Score], seconds: float) -> dict[str, Any]:
    """Summarise the scores, which took `seconds` together.

    F1 is computed over all cases together. A case with no valid plan misses everything that it expected.
    """
    f1: dict[str, float | None] = {}
    for part in PARTS:
        right, planned, expected = map(sum, zip(*(score.overlap[part] for score in scores), strict=True))
        f1[part] = round(2 * right / (planned + expected), 3) if planned + expected else None
    return {
        "cases": len(scores),
        "valid_at_first_draft": sum(score.drafts == 1 for score in scores),
        "valid_after_repair": sum(score.drafts is not None for score in scores),
        "f1": f1,
        "errors": dict(Counter(score.error for score in scores if score.error)),
        "usage": {name: sum(score.usage[name] for score in scores) for name in scores[0].usage},
        "seconds": round(seconds, 1),
    }
