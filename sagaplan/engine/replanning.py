"""Consulting the planner, and what follows from its ruling or from a person's review."""

from sagaplan.engine import requests, steps
from sagaplan.engine.commands import CallPlanner, PlannerResult
from sagaplan.engine.decisions import Decision
from sagaplan.engine.recovery import halt
from sagaplan.engine.state import RunState
from sagaplan.engine.values import Failure


def wants_an_answer(run: RunState) -> bool:
    return run.accepted is not None and run.by_model and run.accepted.plan.result is None and not run.error


def consult(run: RunState) -> None:
    assert run.consult
    at_the_end = run.consult.reason == "reflect" and not run.unended and wants_an_answer(run)
    command = run.consult.model_copy(
        update={
            "reason": "end" if at_the_end else run.consult.reason,
            "started": [name for name, step in run.steps.items() if step.started],
            "failure": run.error if run.consult.reason == "failure" else None,
            "may_replan": run.revision < run.options.budget.revisions,
            "may_respond": not run.write_failed,
        }
    )
    run.consult = None
    run.send(command)


def ruled(run: RunState, asked: CallPlanner | None, ruling: PlannerResult) -> None:
    """`asked` is None for a plan that the run was given."""
    if objection := _objection(run, asked, ruling):
        _give_up(run, objection)
    elif ruling.accepted:
        run.error, run.write_failed = (None, False) if run.on_failure == "replan" else (run.error, False)
        steps.install(run, ruling.accepted)
        if run.options.review:
            requests.ask_about_plan(run)
    elif ruling.action == "respond":
        run.result = ruling.value
        failed = run.error if run.on_failure != "replan" else None
        halt(run, "failed" if failed else "completed", failed, undo=False)
    elif asked and asked.reason == "end":
        halt(run, "completed", undo=False)


def _objection(run: RunState, asked: CallPlanner | None, ruling: PlannerResult) -> Failure | None:
    if ruling.status != "done":
        return ruling.failure
    if asked is None:
        return None
    if ruling.accepted:
        spent = f"The plan has been revised {run.revision} times, which is the budget."
        return None if asked.may_replan else Failure.of("BUDGET", spent)
    if ruling.action == "respond" and asked.may_respond and asked.reason != "draft":
        return None
    if asked.reason in ("failure", "draft") or asked.feedback:
        return Failure.of("GAVE_UP", "The planner had no other plan.")
    return None


def _give_up(run: RunState, objection: Failure) -> None:
    error = objection
    if run.error and objection.code not in ("BUDGET", "REPEATED_ACTION", "UNSUPPORTED_ANSWER"):
        # The step's own failure is the cause; why the planner could not mend it is a detail.
        error = run.error.model_copy(
            update={"details": run.error.details | {"planner": objection.model_dump()}}
        )
    elif run.error:
        error = objection.model_copy(
            update={"details": objection.details | {"cause": run.error.model_dump()}}
        )
    halt(run, "failed", error, undo=run.on_failure != "continue")


def plan_rejected(run: RunState, decision: Decision) -> None:
    if run.by_model and decision.reason and run.revision < run.options.budget.revisions:
        reason = "reflect" if any(step.started for step in run.steps.values()) else "draft"
        run.consult = CallPlanner(reason=reason, feedback=decision.reason)
    else:
        halt(run, "failed", requests.rejection(decision).model_copy(update={"step": requests.PLAN}))
