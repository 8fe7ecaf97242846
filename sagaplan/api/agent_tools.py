"""What an agent can do through MCP. Nothing here approves, answers, sends or resolves."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from fastapi import Response
from pydantic import BaseModel, Field, model_validator

from sagaplan.api import catalog, run_actions
from sagaplan.api.catalog import GivenPlan, PlanToCheck
from sagaplan.api.run_actions import Cancellation, NewRun
from sagaplan.api.service import Caller
from sagaplan.client.run import Run
from sagaplan.errors import NotFound
from sagaplan.links import card_link
from sagaplan.plan.jsondata import encode
from sagaplan.plan.policy import ToolSpec
from sagaplan.plan.problems import did_you_mean
from sagaplan.planner import rules, signatures
from sagaplan.planner.type_notation import Notation
from sagaplan.store.views import RunView

Json = dict[str, Any]

_TOOLS_A_PAGE = 40
_STEPS_SHOWN = 50
_STEP_RESULT_BYTES = 2_000
_RESULT_BYTES = 100_000
_MAX_WAIT_SECONDS = 50
"""Many clients give a call up after a minute."""


class _Arguments(BaseModel, extra="forbid"):
    pass


class ToolQuery(_Arguments):
    search: str = Field("", description="Keeps the tools whose name or description has all these words.")
    offset: int = Field(0, ge=0)


class RunToStart(_Arguments):
    plan: GivenPlan | None = None
    playbook: str | None = Field(None, description="A name from list_playbooks.")
    goal: str | None = Field(None, description="In words. It needs a model, or a playbook that matches.")
    inputs: Json = {}
    id: str | None = Field(None, description="Choose one, so that a repeated call starts no second run.")
    review: bool = Field(False, description="A person approves the plan before anything runs.")
    wait_seconds: float = Field(10, ge=0, le=_MAX_WAIT_SECONDS, description="As for get_run.")

    @model_validator(mode="after")
    def _require_one(self) -> Self:
        if [self.plan, self.playbook, self.goal].count(None) != 2:
            raise ValueError("Give just one of plan, playbook and goal")
        return self


class RunQuery(_Arguments):
    run: str
    step: str | None = Field(None, description="Gives this step's arguments and result as well.")
    wait_seconds: float = Field(
        0, ge=0, le=_MAX_WAIT_SECONDS, description="Waits this long for the run to end or to need a person."
    )


class RunToCancel(_Arguments):
    run: str
    reason: run_actions.Reason = None


async def list_tools(caller: Caller, query: ToolQuery) -> Json:
    """List the tools that a plan may call, and explain how to write a plan. Call this first."""
    words = query.search.casefold().split()

    def matches(spec: ToolSpec) -> bool:
        return all(word in f"{spec.name} {spec.description}".casefold() for word in words)

    found = list(filter(matches, await catalog.list_tools(caller)))
    end = query.offset + _TOOLS_A_PAGE
    listed: Json = {"tools": signatures.of_tools(found[query.offset : end], Notation()), "total": len(found)}
    if end < len(found):
        listed["next_offset"] = end
    if instructions := caller.service.toolbox().instructions:
        listed["policy"] = instructions
    return listed if query.offset else listed | {"plan_format": rules.PLAN_FORMAT}


async def list_playbooks(caller: Caller, _: _Arguments) -> Json:
    """List the plans that people here have written. Where one does the job, start it rather than your own."""
    shown = {"name", "goal", "description", "inputs"}
    found = await catalog.list_playbooks(caller)
    return {"playbooks": [one.model_dump(include=shown, exclude_none=True) for one in found]}


async def check_plan(caller: Caller, plan: PlanToCheck) -> Json:
    """Find every problem of a plan, or else say what it would do and who must approve. Nothing runs."""
    return (await catalog.check_plan(caller, plan)).model_dump(mode="json", exclude_none=True)


async def start_run(caller: Caller, wanted: RunToStart) -> Json:
    """Start a run of a plan, a playbook or a goal. If a step fails, the run undoes its writes. A risky step
    waits for a person: give them the link in `waiting_for`, and read the run again later."""
    plan = wanted.plan if wanted.playbook is None else await _playbook(caller, wanted.playbook)
    body = NewRun(plan=plan, **wanted.model_dump(include={"goal", "inputs", "id", "review"}))
    started = await run_actions.start_run(caller, body, Response())
    return await get_run(caller, RunQuery(run=started.id, wait_seconds=wanted.wait_seconds))


async def _playbook(caller: Caller, name: str) -> str:
    plans = {one.name: one.plan for one in await catalog.list_playbooks(caller)}
    if name not in plans:
        raise NotFound(
            f"No playbook that you may run has the name {name[:200]!r}.{did_you_mean(name, plans)} "
            "See them with list_playbooks.",
            code="UNKNOWN_PLAYBOOK",
        )
    return plans[name]


async def get_run(caller: Caller, query: RunQuery) -> Json:
    """Read a run: its status, its result or error, the writes that stand, and whom it waits for."""
    view = await _after_waiting(await caller.readable_run(query.run), query.wait_seconds)
    report = _report(caller, view)
    if query.step is not None:
        steps = {step.id: step for step in view.steps}
        if not (step := steps.get(query.step)):
            hint = did_you_mean(query.step, steps)
            raise NotFound(f"Run {view.id!r} has no step {query.step[:200]!r}.{hint}", code="UNKNOWN_STEP")
        values = {"args": _at_most(step.args, _RESULT_BYTES), "result": _at_most(step.result, _RESULT_BYTES)}
        report["step"] = step.model_dump(mode="json", exclude={*values}, exclude_defaults=True) | values
    return report


async def cancel_run(caller: Caller, wanted: RunToCancel) -> Json:
    """Stop a run, and have it undo those of its writes that can be undone."""
    await run_actions.cancel(caller, wanted.run, Cancellation(reason=wanted.reason))
    return await get_run(caller, RunQuery(run=wanted.run, wait_seconds=10))


async def _after_waiting(run: Run, seconds: float) -> RunView:
    if seconds:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await run.wait()
    return await run.status()


def _report(caller: Caller, view: RunView) -> Json:
    """A run in few enough words for a model. Whatever is left out is counted."""
    settings = caller.service.session.settings
    asked = [(one.kind, one.step, one.request) for one in (*view.approvals, *view.questions)]
    waits = [*asked, *(("attention", step, None) for step in view.attention)]
    lists: dict[str, list[Any]] = {
        "waiting_for": [
            {"kind": kind, "step": step, "link": card_link(settings, view.id, request)}
            for kind, step, request in waits
        ],
        "standing_writes": view.standing,
        "failed_items": [{"id": one.id, "error": one.error.message} for one in view.failed_items],
        "notes": view.notes,
        "steps": [
            step.model_dump(mode="json", include={"id", "tool", "status", "error"}, exclude_none=True)
            | ({} if step.result is None else {"result": _at_most(step.result, _STEP_RESULT_BYTES)})
            for step in sorted(view.steps, key=lambda step: step.parent is not None)[:_STEPS_SHOWN]
        ],
    }
    report = view.model_dump(mode="json", include={"id", "status", "error"}, exclude_none=True)
    report |= {"ended": view.ended, "result": _at_most(view.result, _RESULT_BYTES)}
    for name, items in lists.items():
        report[name] = items[:_STEPS_SHOWN]
        if (more := len(view.steps if name == "steps" else items) - _STEPS_SHOWN) > 0:
            report[f"more_{name}"] = more
    return report


def _at_most(value: Any, limit: int) -> Any:
    return value if (size := len(encode(value))) <= limit else {"omitted_bytes": size}


@dataclass(frozen=True)
class AgentTool:
    function: Callable[[Caller, Any], Awaitable[Json]]
    arguments: type[BaseModel]
    reads: bool = True


TOOLS = {
    tool.function.__name__: tool
    for tool in (
        AgentTool(list_tools, ToolQuery),
        AgentTool(list_playbooks, _Arguments),
        AgentTool(check_plan, PlanToCheck),
        AgentTool(start_run, RunToStart, reads=False),
        AgentTool(get_run, RunQuery),
        AgentTool(cancel_run, RunToCancel, reads=False),
    )
}
