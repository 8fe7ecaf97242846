"""Holding a revision to the check, and to what the run has already done."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

from sagaplan.errors import SagaplanError
from sagaplan.plan.check import check
from sagaplan.plan.expr.environment import INPUTS, ITEM, Environment
from sagaplan.plan.expr.references import Reference, parse_text, references_in, resolve
from sagaplan.plan.graph import Graph
from sagaplan.plan.jsondata import digest
from sagaplan.plan.model import Plan, Step
from sagaplan.plan.policy import ToolSpec
from sagaplan.plan.problems import Problem
from sagaplan.planner.drafting import Goal
from sagaplan.planner.progress import Progress
from sagaplan.planner.repair import UnusableReply
from sagaplan.planner.tool_calls import identity
from sagaplan.tools.toolbox import Toolbox

_TRIES = 2
"""The same steps may fail this often: the second try may meet a world that has mended."""


def revise(
    reply: dict[str, Any],
    goal: Goal,
    progress: Progress,
    started: Collection[str],
    tools: Toolbox,
    usable: Mapping[str, ToolSpec],
) -> Plan:
    """Return the whole plan, with the reply's steps in place of those not yet started."""
    given, started = reply.get("steps", []), frozenset(started)
    if not isinstance(given, list):
        raise UnusableReply([Problem(code="INVALID_PLAN", path="steps", message="Give a list of steps.")])
    ids = [str(step.get("id")) if isinstance(step, dict) else "" for step in given]
    if reused := list(_reused(ids, started)):
        raise UnusableReply(reused)
    old = progress.plan.document()
    kept = [step for step in old["steps"] if step["id"] in started]
    environment = Environment(
        dict(goal.inputs), {one.id: one.result for one in progress.calls if one.status == "done"}
    )
    # A started step may also be waiting for a person, with its result still to come.
    failed = {call.id for call in progress.calls if call.status in ("failed", "unknown")} & started
    empty = failed | {call.id for call in progress.calls if call.status == "skipped"}
    result = reply.get("result", _still_valid(old.get("result"), {*started, *ids, INPUTS}, empty))
    # The new steps go first, so that a problem's place is a place in the model's reply.
    whole = old | {"steps": [*given, *kept], "result": result, "reasoning": reply.get("reasoning")}
    report = check(whole, usable, actor=goal.actor, review=goal.review)
    if report.problems or report.plan is None:
        raise UnusableReply(report.problems)
    new, before = report.plan.steps[: len(given)], report.plan.steps[len(given) :]
    _refuse_rerun(report.plan, new, failed)
    if repeats := list(_repeated_writes(new, environment, progress, tools)):
        raise UnusableReply(
            repeats, "REPEATED_ACTION", "The model keeps planning a write that the run has made."
        )
    if stranded := list(_stranded(new, empty, failed)):
        raise UnusableReply(stranded)
    return report.plan.model_copy(update={"steps": [*before, *new]})


def _reused(ids: list[str], started: Collection[str]) -> Iterator[Problem]:
    for place, name in enumerate(ids):
        if name in started:
            message = f"The step {name!r} has already started. Leave it out, or give a new step a new id."
            yield Problem(code="DUPLICATE_ID", path=f"steps[{place}].id", message=message)


def _still_valid(result: Any, known: set[str], empty: set[str]) -> Any:
    """The old `result`, unless the revision has taken away what it reads."""
    for reference in references_in(result):
        roots = {path.root for path in reference.paths}
        if not roots <= known or (roots <= empty and not reference.default):
            return None
    return result


def _stranded(new: list[Step], empty: Collection[str], failed: Collection[str]) -> Iterator[Problem]:
    for place, step in enumerate(new):
        hopeless = [name for name in step.after if name in failed] + [
            reference.paths[0].root
            for reference in step.references()
            if reference.default is None and all(path.root in empty for path in reference.paths)
        ]
        if hopeless:
            message = f"This step would be skipped: it depends on {hopeless[0]!r}, which has no result."
            yield Problem(code="BAD_REFERENCE", path=f"steps[{place}]", message=message)


def _repeated_writes(
    new: list[Step], environment: Environment, progress: Progress, tools: Toolbox
) -> Iterator[Problem]:
    """Those that can be seen now, while the model can still mend them. The rest are refused as they run."""
    standing = {identity(call.tool or "", call.args or {}): call.id for call in progress.standing}
    for place, step in enumerate(new if standing else ()):
        tool = tools.get(step.tool or "")
        roots = {
            path.root for reference in references_in([step.args, step.for_each]) for path in reference.paths
        }
        if tool is None or not all(root in environment for root in roots - {ITEM}):
            continue
        with suppress(SagaplanError):
            items = [None] if step.for_each is None else resolve(step.for_each, environment)
            for item in items if isinstance(items, list) else ():
                args = tool.parameters.complete(resolve(step.args, environment.with_item(item)))
                if made := standing.get(identity(tool.name, args)):
                    message = f"The call {made!r} has made this very write, and it stands. Leave it out."
                    yield Problem(code="REPEATED_ACTION", path=f"steps[{place}]", message=message)
                    break


def _refuse_rerun(plan: Plan, new: list[Step], failed: Collection[str]) -> None:
    forms, fresh = _forms(plan), {step.id for step in new}
    tried = {form for name, form in forms.items() if name not in fresh}
    failures = Counter(forms[name] for name in failed if name in forms)
    for step in new:
        # A new step that runs first or alongside may be the cure; one that follows cannot be.
        if failures[forms[step.id]] >= _TRIES and all(
            forms[other.id] in tried or fresh.intersection(other.needs()) for other in new
        ):
            raise SagaplanError(
                f"The model's revision repeats, as {step.id!r}, a step that has failed {_TRIES} times.",
                code="REPEATED_ACTION",
            )


def _forms(plan: Plan) -> dict[str, str]:
    """A digest of what each step does and depends on, whatever the steps are called."""
    steps = {step.id: step for step in plan.steps}
    forms: dict[str, str] = {}

    def anonymous(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: anonymous(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [anonymous(inner) for inner in value]
        if isinstance(value, str):
            return [
                [[forms.get(path.root, path.root), repr(path.segments)] for path in part.paths]
                if isinstance(part, Reference)
                else part
                for part in parse_text(value)
            ]
        return value

    for name in Graph({name: step.needs() for name, step in steps.items()}).order:
        step = steps[name]
        does = anonymous([step.args, step.task, step.ask, step.for_each])
        upstream = sorted({forms[need] for need in step.needs()})
        forms[name] = digest([step.tool, step.tools, step.wait, does, upstream])
    return forms
