"""Validates a revision of a plan, both with the check and against what the run has already done."""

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

_MAX_TRIES = 2
"""How many times the same step may fail. A second try is allowed because the cause may have gone away."""


def revise(
    reply: dict[str, Any],
    goal: Goal,
    progress: Progress,
    started: Collection[str],
    tools: Toolbox,
    usable: Mapping[str, ToolSpec],
) -> tuple[Plan, list[str]]:
    """Return the complete plan, with the reply's steps in place of those that have not started.

    Also return the steps that the reply leaves out, but that must stay in the plan without running.
    """
    given, started = reply.get("steps", []), frozenset(started)
    if not isinstance(given, list):
        raise UnusableReply([Problem(code="INVALID_PLAN", path="steps", message="Give a list of steps.")])
    ids = [str(step.get("id")) if isinstance(step, dict) else "" for step in given]
    if reused := list(_reused_ids(ids, started)):
        raise UnusableReply(reused)
    old = progress.plan.document()
    half_done = {call.step for call in progress.standing} - started
    dropped = _left_out(progress.plan, {*started, *half_done}, ids) - started
    kept = [step for step in old["steps"] if step["id"] in started | dropped]
    environment = Environment(
        dict(goal.inputs), {call.id: call.result for call in progress.calls if call.status == "done"}
    )
    # A started step may also be waiting for a person, with its result still to come.
    failed = {call.id for call in progress.calls if call.status in ("failed", "unknown")} & started
    without_result = failed | dropped | {call.id for call in progress.calls if call.status == "skipped"}
    result = reply.get(
        "result", _result_if_still_valid(old.get("result"), {*started, *ids, INPUTS}, without_result)
    )
    # The new steps go first, so that the path of a problem matches the model's reply.
    revised = old | {"steps": [*given, *kept], "result": result, "reasoning": reply.get("reasoning")}
    report = check(revised, usable, actor=goal.actor, review=goal.review)
    if report.problems or report.plan is None:
        raise UnusableReply(report.problems)
    new, before = report.plan.steps[: len(given)], report.plan.steps[len(given) :]
    if altered := list(_altered_lists(new, progress.plan, half_done)):
        raise UnusableReply(altered)
    _reject_repeated_failure(report.plan, new, failed)
    if repeats := list(_repeated_writes(new, environment, progress, tools)):
        raise UnusableReply(
            repeats, "REPEATED_ACTION", "The model keeps planning a write that the run has made."
        )
    if unreachable := list(_unreachable_steps(new, without_result - {*ids}, failed | dropped)):
        raise UnusableReply(unreachable)
    return report.plan.model_copy(update={"steps": [*before, *new]}), sorted(dropped)


def _left_out(plan: Plan, pinned: Collection[str], rewritten: Collection[str]) -> set[str]:
    """Return the pinned steps and all that they need, except for the steps that the reply writes again.

    In a retry, a step can have writes that stand although it, or a step before it, has not started.
    """
    needs = {step.id: step.needs() for step in plan.steps}
    found: set[str] = set()
    wanted = list(pinned)
    while wanted:
        if (name := wanted.pop()) not in found and name not in rewritten:
            found.add(name)
            wanted += needs[name]
    return found


def _altered_lists(new: list[Step], plan: Plan, half_done: Collection[str]) -> Iterator[Problem]:
    """Yield a problem for each new step that takes the id of a half-finished `for_each` for other work."""
    work = {step.id: (step.tool, step.for_each) for step in plan.steps if step.id in half_done}
    for index, step in enumerate(new):
        if work.get(step.id, (step.tool, step.for_each)) != (step.tool, step.for_each):
            message = (
                f"Some items of {step.id!r} are done. To finish the rest, keep its tool and its for_each. "
                "For other work, choose a new id."
            )
            yield Problem(code="DUPLICATE_ID", path=f"steps[{index}].id", message=message)


def _reused_ids(ids: list[str], started: Collection[str]) -> Iterator[Problem]:
    for index, name in enumerate(ids):
        if name in started:
            message = f"The step {name!r} has already started. Leave it out, or give a new step a new id."
            yield Problem(code="DUPLICATE_ID", path=f"steps[{index}].id", message=message)


def _result_if_still_valid(result: Any, known: set[str], without_result: set[str]) -> Any:
    """Return the old `result`, or None if it reads a step that has been removed or has no result."""
    for reference in references_in(result):
        if not known.issuperset(reference.names) or any(
            map(without_result.issuperset, reference.alternatives)
        ):
            return None
    return result


def _unreachable_steps(
    new: list[Step], without_result: Collection[str], failed: Collection[str]
) -> Iterator[Problem]:
    """Yield a problem for each new step that would be skipped because a step it needs has no result."""
    for index, step in enumerate(new):
        blockers = [name for name in step.after if name in failed] + [
            group[0]
            for reference in step.references()
            for group in reference.alternatives
            if all(name in without_result for name in group)
        ]
        if blockers:
            message = f"This step would be skipped: it depends on {blockers[0]!r}, which has no result."
            yield Problem(code="BAD_REFERENCE", path=f"steps[{index}]", message=message)


def _repeated_writes(
    new: list[Step], environment: Environment, progress: Progress, tools: Toolbox
) -> Iterator[Problem]:
    """Yield a problem for each new step that would repeat a standing write.

    This finds the repeats whose arguments are already known, while the model can still fix them. Any others
    are refused when they run.
    """
    resumed = {step.id for step in new}
    standing = {
        identity(call.tool or "", call.args or {}): call.id
        for call in progress.standing
        if call.step not in resumed
    }
    for index, step in enumerate(new if standing else ()):
        tool = tools.get(step.tool or "")
        references = list(references_in([step.args, step.for_each]))
        roots = {name for reference in references for name in reference.names}
        if tool is None or not all(root in environment for root in roots - {ITEM}):
            continue
        # An expression may need the run's clock, failures or schemas, which are not known here.
        if any(reference.expression for reference in references):
            continue
        with suppress(SagaplanError):
            items = [None] if step.for_each is None else resolve(step.for_each, environment)
            for item in items if isinstance(items, list) else ():
                args = tool.parameters.complete(resolve(step.args, environment.with_item(item)))
                if earlier_call := standing.get(identity(tool.name, args)):
                    message = (
                        f"The call {earlier_call!r} has made this very write, and it stands. Leave it out."
                    )
                    yield Problem(code="REPEATED_ACTION", path=f"steps[{index}]", message=message)
                    break


def _reject_repeated_failure(plan: Plan, new: list[Step], failed: Collection[str]) -> None:
    """Raise if the revision repeats a step that has failed too often, and adds nothing that could help."""
    fingerprints, new_ids = _fingerprints(plan), {step.id for step in new}
    tried = {fingerprint for name, fingerprint in fingerprints.items() if name not in new_ids}
    failures = Counter(fingerprints[name] for name in failed if name in fingerprints)
    for step in new:
        # A new step that runs earlier or in parallel may fix the failure, but one that runs later cannot.
        if failures[fingerprints[step.id]] >= _MAX_TRIES and all(
            fingerprints[other.id] in tried or new_ids.intersection(other.needs()) for other in new
        ):
            raise SagaplanError(
                f"The model's revision repeats, as {step.id!r}, a step that has failed {_MAX_TRIES} times.",
                code="REPEATED_ACTION",
            )


def _without_ids(reference: Reference, fingerprints: Mapping[str, str]) -> list[Any]:
    """Return a reference's paths with fingerprints for ids, and for an expression the text between them."""
    parts: list[Any] = []
    end = 0
    for path in sorted(reference.paths, key=lambda path: path.span):
        parts += reference.text[end : path.span[0]].split() if reference.expression else []
        parts.append([fingerprints.get(path.root, path.root), repr(path.segments)])
        end = path.span[1]
    return parts + reference.text[end:].split() if reference.expression else parts


def _fingerprints(plan: Plan) -> dict[str, str]:
    """Return, for each step, a digest of what it does and depends on that ignores the ids of steps."""
    steps = {step.id: step for step in plan.steps}
    fingerprints: dict[str, str] = {}

    def without_ids(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: without_ids(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [without_ids(inner) for inner in value]
        if isinstance(value, str):
            return [
                _without_ids(part, fingerprints) if isinstance(part, Reference) else part
                for part in parse_text(value)
            ]
        return value

    for name in Graph({name: step.needs() for name, step in steps.items()}).order:
        step = steps[name]
        work = without_ids([step.args, step.task, step.ask, step.for_each])
        upstream = sorted({fingerprints[need] for need in step.needs()})
        fingerprints[name] = digest([step.tool, step.tools, step.wait, work, upstream])
    return fingerprints
