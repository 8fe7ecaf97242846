"""Works out the expressions that the model writes in a ruling, over the results that the run has."""

from collections.abc import Mapping
from typing import Any

from sagaplan.errors import SagaplanError
from sagaplan.plan.check import check
from sagaplan.plan.check.comparison_hints import comparison_hints
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.expr.references import fill, references_in
from sagaplan.plan.parts import names_in
from sagaplan.plan.policy import ToolSpec
from sagaplan.plan.problems import Problem
from sagaplan.planner.drafting import Goal
from sagaplan.planner.progress import Progress
from sagaplan.planner.repair import UnusableReply


def compute(value: Any, path: str, goal: Goal, progress: Progress, tools: Mapping[str, ToolSpec]) -> Any:
    """Check and fill in a value as if it were the plan's `result`, or raise UnusableReply.

    `path` is its place in the reply.
    """
    ids = {step.id for step in progress.plan.steps}
    report = check(progress.plan.document() | {"result": value}, tools, accepted=ids)
    if report.problems or report.plan is None:
        raise UnusableReply([problem.model_copy(update={"path": path}) for problem in report.problems])
    results = {call.id: call.result for call in progress.calls if call.status == "done" and call.id in ids}
    ended = {call.id for call in progress.calls if call.status in ("done", "skipped", "failed")}
    if to_come := [name for name in names_in(references_in(value)) if name in ids - ended]:
        message = f"The step {to_come[0]!r} has no result yet. Refer only to steps that are done."
        raise UnusableReply([Problem(code="BAD_REFERENCE", path=path, message=message)])
    environment = Environment(
        dict(goal.inputs),
        results,
        failures={name: progress.failures.get(name, []) for name in ids},
        now=goal.situation.now,
        timezone=goal.situation.timezone,
        hints=comparison_hints(report.plan, tools).get(""),
    )
    try:
        return fill(value, environment)
    except SagaplanError as error:
        raise UnusableReply([Problem(code=error.code, path=path, message=error.message)]) from None
