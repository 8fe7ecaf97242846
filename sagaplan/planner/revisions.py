"""Validates a revision of a plan, both with the check and against what the run has already done."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from sagaplan.errors import SagaplanError
from sagaplan.plan import limits
from sagaplan.plan.check import check
from sagaplan.plan.expr.environment import INPUTS, Environment
from sagaplan.plan.expr.references import references_in, resolve
from sagaplan.plan.loader import from_data
from sagaplan.plan.model import Plan, Step
from sagaplan.plan.parts import as_written, names_in, walk
from sagaplan.plan.policy import ToolSpec
from sagaplan.plan.problems import Problem
from sagaplan.planner.drafting import Goal
from sagaplan.planner.fingerprints import fingerprints_of
from sagaplan.planner.progress import Progress
from sagaplan.planner.repair import UnusableReply
from sagaplan.planner.tool_calls import identity
from sagaplan.tools.toolbox import Toolbox

_NOT_WORK = ("description", "after", "reflect")
"""The keys that may change when a half-finished step is given again."""
_MAX_TRIES = 2
"""How many times the same step may fail. A second try is allowed because the cause may have gone away."""


def revise(
    reply: dict[str, Any],
    goal: Goal,
    progress: Progress,
    started: Collection[str],
    tools: Toolbox,
    usable: Mapping[str, ToolSpec],
    playbooks: Path | None = None,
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
    restated = _restated(given, progress.plan, half_done)
    given = [restated.get(name, step) for name, step in zip(ids, given, strict=True)]
    # The new steps go first, so that the path of a problem matches the model's reply.
    revised = old | {"steps": [*given, *kept], "result": result, "reasoning": reply.get("reasoning")}
    report = check(
        revised,
        usable,
        actor=goal.actor,
        review=goal.review,
        playbooks=playbooks,
        accepted={*started, *dropped, *restated},
    )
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
    written = as_written(report.plan).steps[: len(given)]
    if unreachable := list(_unreachable_steps(written, without_result - {*ids}, failed | dropped)):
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
    """Yield a problem for each new step that takes the id of a half-finished step for other work."""
    earlier = {step.id: step for step in plan.steps if step.id in half_done}
    for index, step in enumerate(new):
        old = earlier.get(step.id, step)
        if _is_compound(old) or _is_compound(step):
            is_same, advice = _work(old) == _work(step), "give the step exactly as it was"
        else:
            is_same = (old.tool, old.for_each) == (step.tool, step.for_each)
            advice = "keep its tool and its for_each"
        if not is_same:
            done = "Some items" if old.for_each is not None else "Some writes"
            message = (
                f"{done} of {step.id!r} are done. To finish the rest, {advice}. "
                "For other work, choose a new id."
            )
            yield Problem(code="DUPLICATE_ID", path=f"steps[{index}].id", message=message)


def _is_compound(step: Step) -> bool:
    return bool(step.inner_steps() or step.repeat_while)


def _work(step: Step) -> dict[str, Any]:
    return step.model_dump(exclude=set(_NOT_WORK))


def _restated(given: list[Any], plan: Plan, half_done: Collection[str]) -> dict[str, Step]:
    """Return the half-finished blocks that the reply gives unchanged, with the playbooks that they had.

    A playbook's file may have changed since then, and the writes that stand belong to the earlier copy.
    """
    parsed = from_data(Plan, {"steps": given}).plan if half_done else None
    new = {step.id: step for step in parsed.steps} if parsed else {}
    return {
        old.id: old.model_copy(update={key: getattr(new[old.id], key) for key in _NOT_WORK})
        for old, written in zip(plan.steps, as_written(plan).steps, strict=True)
        if old.id in half_done and old.id in new and old != written and _work(new[old.id]) == _work(written)
    }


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
        blockers = [name for one in walk([step]) for name in one.after if name in failed] + [
            group[0]
            for one in walk([step])
            for reference in one.references()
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
        with suppress(SagaplanError):
            for call, known in islice(_known_items(step, environment), limits.INNER_NODES):
                if (tool := tools.get(call.tool or "")) is None or not _is_known(call.args, known):
                    continue
                args = tool.parameters.complete(resolve(call.args, known))
                if earlier_call := standing.get(identity(tool.name, args)):
                    inner = "" if call is step else f" of {call.id!r}"
                    message = (
                        f"The call {earlier_call!r} has made this very write{inner}, and it stands. "
                        "Leave it out."
                    )
                    yield Problem(code="REPEATED_ACTION", path=f"steps[{index}]", message=message)
                    break


def _is_known(value: Any, environment: Environment) -> bool:
    # An expression may need the run's clock, failures or schemas, which are not known here.
    references = list(references_in(value))
    return not any(one.expression for one in references) and all(
        name in environment for name in names_in(references)
    )


def _known_items(step: Step, environment: Environment) -> Iterator[tuple[Step, Environment]]:
    """Yield a step and those of its block once for each item that is known, with what they can read."""
    if not _is_known(step.for_each, environment):
        return
    items = [None] if step.for_each is None else resolve(step.for_each, environment)
    for item in items if isinstance(items, list) else ():
        variables = {} if step.for_each is None else dict.fromkeys(step.variables, item)
        known = replace(environment, variables={**environment.variables, **variables})
        yield step, known
        if step.playbook:
            if not _is_known(step.inputs, known):
                continue
            defaults = {name: one["default"] for name, one in step.input_schemas.items() if "default" in one}
            known = Environment(defaults | resolve(step.inputs, known))
        for inner in step.steps or ():
            yield from _known_items(inner, known)


def _reject_repeated_failure(plan: Plan, new: list[Step], failed: Collection[str]) -> None:
    """Raise if the revision repeats a step that has failed too often, and adds nothing that could help."""
    fingerprints, new_ids = fingerprints_of(plan.steps), {step.id for step in new}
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
