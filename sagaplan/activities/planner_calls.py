"""Calling the planner about a run. What it needs is in the store, so nothing large crosses Temporal."""

from dataclasses import replace
from typing import Any

from sqlalchemy import Connection

from sagaplan.activities import model_waits
from sagaplan.activities.acceptance import accept_checked, seal_drafted_inputs
from sagaplan.activities.model_budget import RunMeter
from sagaplan.activities.services import Services
from sagaplan.engine.commands import CallPlanner, Outcome, PlannerResult
from sagaplan.engine.ids import PLAN, CallPath
from sagaplan.engine.values import Failure
from sagaplan.errors import NotFound
from sagaplan.llm.exchange import ModelError
from sagaplan.messages import RunRef
from sagaplan.plan import limits
from sagaplan.plan.model import Plan
from sagaplan.plan.parts import as_written
from sagaplan.planner.drafting import Goal
from sagaplan.planner.progress import CallSummary, Progress
from sagaplan.planner.situation import Situation
from sagaplan.store import blobs, calls, ledger, queries, runs
from sagaplan.store.runs import RunRow

_EARLIER_RUNS = 10
_SAID = ("by", "verdict", "action", "args", "value", "reason")


async def call_planner(services: Services, run: RunRef, command: CallPlanner) -> Outcome:
    """Returns a `PlannerResult`. Any SagaplanError but StoreUnavailable means that the planner gave up."""
    try:
        return await _ask_planner(services, run, command)
    except ModelError as error:
        if not model_waits.may_pass(services, error):
            raise
        has_writes = await model_waits.has_writes(services, run)
        is_first_try = command.reason == "draft" and not (has_writes or model_waits.seconds_waited())
        if is_first_try and error.address_in_doubt:
            # A mistyped address should be reported at once, and the run has nothing to lose.
            raise
        model_waits.wait_within_limit(services, error)
        if not has_writes:
            raise model_waits.given_up(services, error) from None
        outlook = (
            "This has lasted longer than SAGAPLAN_MODEL_WAIT, but the run has made writes, so "
            "it keeps waiting. Fix the server or the worker's settings, or roll back: sagaplan cancel "
            f"{run.id}"
        )
        model_waits.wait(error, outlook)


async def _ask_planner(services: Services, run: RunRef, command: CallPlanner) -> Outcome:
    store, meter = services.store, RunMeter(services.store, run.id)
    row = await store.read(runs.get, run.id)
    goal = await store.read(_goal, row, command)
    if command.reason == "draft":
        drafted = await services.planner.draft(goal, meter)
        inputs = drafted.inputs | await seal_drafted_inputs(services, row, drafted.plan)
        return await accept_checked(services, run, drafted.plan, inputs, drafted.source)
    verdict = await services.planner.replan(goal, await store.read(progress_of, row), command, meter)
    if (plan := verdict.plan) is None:
        answer = await store.write(blobs.keep, run.id, verdict.result) if verdict.result else None
        return PlannerResult(action=verdict.action, value=answer)
    if row.source != "model" and plan.on_failure is None:
        # A revision makes the plan the model's, which must not change what a failure leads to.
        plan = plan.model_copy(update={"on_failure": "compensate"})
    return await accept_checked(services, run, plan, dict(goal.inputs), "model", dropped=verdict.dropped)


def _goal(connection: Connection, row: RunRow, command: CallPlanner) -> Goal:
    text = row.goal or "None was stated. Achieve what the plan set out to."
    goal = Goal(text, row.options.actor, row.inputs, row.options.review, _earlier(connection, row.follows))
    revision, usage = runs.latest_revision(connection, row.id), queries.usage(connection, row.id)
    spent = {
        "model_calls": usage.model_calls,
        "tokens": usage.input_tokens + usage.output_tokens,
        "revisions": revision.number if revision else 0,
    }
    goal = replace(goal, situation=Situation(row.options.timezone, row.options.budget, spent))
    if revision and command.reason != "draft":
        return replace(goal, inputs=blobs.opened(connection, revision.inputs))
    if revision and command.feedback:
        said = (one.get("reason") for one in _human_decisions(connection, row.id) if one["step"] == PLAN)
        reasons = "\n".join(dict.fromkeys([*filter(None, said), command.feedback]))
        plan = as_written(Plan.model_validate(blobs.opened(connection, revision.plan)))
        return replace(goal, rejected=(plan.document(), reasons))
    return goal


def _earlier(connection: Connection, follows: str | None) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    while follows and len(found) < _EARLIER_RUNS:
        try:
            view = queries.view(connection, follows)
        except NotFound:
            # It has been pruned.
            break
        steps = [
            step.model_dump(include={"id", "tool", "args", "status", "result"}, exclude_none=True)
            for step in view.steps
            if step.parent is None
        ]
        ending = {"error": _brief(view.error)} if view.error else {"result": view.result}
        found.append({"goal": view.goal, "status": view.status, **ending, "steps": steps})
        follows = view.follows
    return found[::-1]


def progress_of(connection: Connection, row: RunRow) -> Progress:
    revision = runs.latest_revision(connection, row.id)
    assert revision
    standing = {entry.call: entry for entry in ledger.standing(connection, row.chain)}
    rulings = queries.events(connection, row.id, limit=limits.CALLS, types=("plan_confirmed",))
    last_ruling = max([revision.at, *(event.at.timestamp() for event in rulings)])
    happened, task_results = [], []
    for call in sorted(calls.rows(connection, row.id).values(), key=lambda call: (call.step, call.item or 0)):
        result = blobs.opened(connection, call.result)
        if call.path.task:
            task_results.append(result)
            continue
        write = standing.get(call.id)
        # The ledger has the arguments as they ran, after a person's edits and with their defaults.
        args = (
            blobs.opened(connection, write.args if write else call.args)
            if call.tool or call.left_out
            else None
        )
        args = args if isinstance(args, dict) else None
        error = _brief(call.error) if call.error else None
        if error and call.error and call.error.step and CallPath.parse(call.error.step).block:
            error["step"] = call.error.step
        happened.append(
            CallSummary(
                call.id,
                call.status,
                call.tool,
                args,
                result,
                error,
                stands=write is not None,
                left_out=bool(call.left_out),
                fell_back=(call.reason or "It failed.") if call.variant else None,
                seen=call.ended_at is not None and call.ended_at < last_ruling,
            )
        )
    plan = Plan.model_validate(blobs.opened(connection, revision.plan))
    degraded = {call.step for call in happened if call.left_out}
    failures = {step: calls.failures(connection, row.id, step) for step in degraded}
    return Progress(plan, happened, _human_decisions(connection, row.id), task_results, failures)


def _human_decisions(connection: Connection, run: str) -> list[dict[str, Any]]:
    """What people said that took effect. A bare approval tells the model nothing."""
    events = queries.events(connection, run, limit=limits.CALLS, types=("decision", "resolution"))
    return [
        {"step": event.step}
        | {name: event.data[name] for name in _SAID if event.data.get(name) not in (None, "")}
        for event in events
        if event.data.get("outcome") in ("accepted", "counted")
        and (event.data.get("verdict") != "approve" or event.data.get("args") or event.data.get("reason"))
    ]


def _brief(failure: Failure) -> dict[str, str]:
    return {"code": failure.code, "message": failure.message}
