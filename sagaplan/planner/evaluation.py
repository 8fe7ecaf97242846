"""Scoring a model on goals with expected calls. No tool runs."""

import json
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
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
from sagaplan.plan.policy import Schema
from sagaplan.plan.text import read_text
from sagaplan.planner.drafting import Goal
from sagaplan.planner.planner import Planner
from sagaplan.planner.tool_calls import identity
from sagaplan.tools.toolbox import Toolbox

PARTS = ("tools", "arguments", "references")


class Expected(BaseModel, frozen=True, extra="forbid"):
    tool: str
    id: str | None = None
    args: dict[str, Any] = {}


class Declared(BaseModel, frozen=True, extra="forbid"):
    name: str
    description: str = ""
    input_schema: Schema = {"type": "object"}
    output_schema: Schema | None = None
    effect: Literal["read", "write"] = "read"


class Case(BaseModel, frozen=True, extra="forbid"):
    goal: str = Field(min_length=1)
    calls: list[Expected]
    id: str | int | None = None
    tools: list[Declared] | None = None
    """Left out, they are the project's."""

    def toolbox(self) -> Toolbox:
        tools = Toolbox()
        for tool in self.tools or ():
            tools.add(function=_never_run, **tool.model_dump())
        return tools


def _never_run(**_: Any) -> None:
    raise ToolError("A tool of a case has no code.")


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


def _read_case(line: str, place: str) -> Case:
    try:
        case = Case.model_validate(clean(json.loads(line)))
        case.toolbox()
        _facts(case.calls, {})
    except ValidationError as error:
        fault = "; ".join(
            f"{'.'.join(map(str, one['loc'])) or 'the case'}: {one['msg']}" for one in error.errors()
        )
    except (ValueError, RecursionError, SagaplanError) as error:
        fault = str(error)
    else:
        return case
    raise BadInput(
        f'{place}: {fault}. A case is {{"goal": TEXT, "calls": [{{"tool", "args", "id"?}}], "tools"?}}.'
    )


@dataclass(frozen=True)
class Score:
    id: str | int | None
    drafts: int | None
    """How many it took to reach a valid plan, if one was reached."""
    error: str | None
    overlap: dict[str, tuple[int, int, int]]
    """For each part, how many things were right, planned and expected."""
    usage: dict[str, int]
    seconds: float


async def score_all(cases: Sequence[Case], tools: Toolbox | None) -> AsyncIterator[Score]:
    """`tools` serves the cases that declare none. Playbooks play no part: it is the model that is scored."""
    for declared, group in groupby(cases, key=lambda case: case.tools):
        alike = list(group)
        planner = Planner(tools if declared is None and tools is not None else alike[0].toolbox())
        try:
            for case in alike:
                yield await _score(case, planner)
        finally:
            await planner.close()


async def _score(case: Case, planner: Planner) -> Score:
    tally, began = UsageCounter(), time.monotonic()
    drafts = failure = None
    planned = _facts([], {})
    try:
        drafted = await planner.draft(Goal(case.goal), tally, search=False)
        calls = [
            Expected(id=step.id, tool=step.tool, args=step.args) for step in drafted.plan.steps if step.tool
        ]
        planned, drafts = _facts(calls, drafted.inputs), drafted.drafts
    except SagaplanError as error:
        fault = error.fault if isinstance(error, ModelError) else None
        if isinstance(error, SetupError) or fault in ("unreachable", "unauthorized", "quota"):
            # These say nothing about the model, and would be the same for every case.
            raise
        failure = f"{error.code} ({fault})" if fault else error.code
    expected = _facts(case.calls, {})
    overlap = {
        part: ((planned[part] & expected[part]).total(), planned[part].total(), expected[part].total())
        for part in PARTS
    }
    return Score(case.id, drafts, failure, overlap, tally.totals(), time.monotonic() - began)


def _facts(calls: Sequence[Expected], inputs: Mapping[str, Any]) -> dict[str, Counter[str]]:
    """What a plan says, with each step known by its tool, so that ids and order do not count."""
    tools = {call.id: call.tool for call in calls}
    facts: dict[str, Counter[str]] = {part: Counter() for part in PARTS}
    for call in calls:
        facts["tools"][call.tool] += 1
        for name, value in call.args.items():
            if sources := list(_sources(value, tools)):
                facts["references"].update(identity(call.tool, [name, source]) for source in sources)
            else:
                facts["arguments"][identity(call.tool, [name, resolve(value, Environment(inputs))])] += 1
    return facts


def _sources(value: Any, tools: Mapping[str | None, str]) -> Iterator[list[str]]:
    for reference in references_in(value):
        for path in reference.paths:
            if path.root != INPUTS:
                yield [tools.get(path.root, path.root), repr(path.segments)]


def summarise(scores: Sequence[Score]) -> dict[str, Any]:
    """F1 is over all cases together. A case with no valid plan misses all that it expected."""
    f1: dict[str, float | None] = {}
    for part in PARTS:
        right, planned, expected = map(sum, zip(*(one.overlap[part] for one in scores), strict=True))
        f1[part] = round(2 * right / (planned + expected), 3) if planned + expected else None
    return {
        "cases": len(scores),
        "valid_at_first_draft": sum(one.drafts == 1 for one in scores),
        "valid_after_repair": sum(one.drafts is not None for one in scores),
        "f1": f1,
        "errors": dict(Counter(one.error for one in scores if one.error)),
        "usage": {name: sum(one.usage[name] for one in scores) for name in scores[0].usage},
        "seconds": round(sum(one.seconds for one in scores), 1),
    }
