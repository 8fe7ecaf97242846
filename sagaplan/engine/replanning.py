"""Calling the planner, and what follows from its answer or from a person's review of a plan."""

from sagaplan.engine import approvals, events, ids, resume, scope
from sagaplan.engine.commands import AcceptedPlan, CallPlanner, PlannerResult
from sagaplan.engine.decisions import Decision
from sagaplan.engine.state import RunState, StepState
from sagaplan.engine.values import Failure

_REASONING_CHARACTERS = 2000


def wants_an_answer(run: RunState) -> bool:
    """Whether the model must word the result, because its plan has none."""
    has_no_result = run.accepted is not None and run.accepted.plan.result is None
    return has_no_result and run.by_model and not run.root.error


def call_planner(run: RunState) -> None:
    assert run.planner_call
    root, reason = run.root, run.planner_call.reason
    at_the_end = reason == "reflect" and not root.unended and wants_an_answer(run)
    command = run.planner_call.model_copy(
        update={
            "reason": "end" if at_the_end else reason,
            "started": [name for name, step in root.steps.items() if step.started],
            "failure": root.error if reason == "failure" else None,
            "may_replan": run.revision < run.options.budget.revisions,
            "may_respond": not root.write_failed,
        }
    )
    run.planner_call = None
    run.send(command)


def on_result(run: RunState, asked: CallPlanner | None, result: PlannerResult) -> None:
    """`asked` is None for a plan that the run was given."""
    root = run.root
    if objection := _objection(run, asked, result):
        _give_up(run, objection)
    elif result.accepted:
        root.error, root.write_failed = None if run.on_failure == "replan" else root.error, False
        _install(run, result.accepted)
        if run.options.review:
            approvals.ask_about_plan(run)
    elif result.action == "respond":
        root.result = result.value
        error = root.error if run.on_failure != "replan" else None
        scope.stop(run, root, "failed" if error else "completed", error, compensate=False)
    elif asked and asked.reason == "end":
        scope.stop(run, root, "completed", compensate=False)


def _install(run: RunState, accepted: AcceptedPlan) -> None:
    """Take on a plan, or a revision of it. Steps that have started stay as they are."""
    root = run.root
    replaced = [name for name, step in root.steps.items() if step.failed]
    policies = accepted.policies | (run.accepted.policies if run.accepted else {})
    run.set_plan(accepted.model_copy(update={"policies": policies, "inheritance": None}))
    started = {name: step for name, step in root.steps.items() if step.started}
    root.steps = {name: started.get(name) or StepState(run.revision) for name in run.plan.steps}
    if accepted.inheritance:
        resume.restore(run, accepted.inheritance)
        replaced = accepted.inheritance.passed
    scope.schedule(run, root)
    reasoning = accepted.plan.reasoning
    run.emit(
        events.PlanAccepted(
            revision=run.revision,
            source=accepted.source,
            reasoning=reasoning and reasoning[:_REASONING_CHARACTERS],
            passed=replaced,
            plan=accepted.stored,
            inputs=accepted.inputs,
        )
    )


def _objection(run: RunState, asked: CallPlanner | None, result: PlannerResult) -> Failure | None:
    """Why the planner's answer leaves the run with no way forward, if it does."""
    if result.status != "done":
        return result.failure
    if asked is None:
        return None
    if result.accepted:
        spent = f"The plan has been revised {run.revision} times, which is the budget."
        return None if asked.may_replan else Failure.of("BUDGET", spent)
    if result.action == "respond" and asked.may_respond and asked.reason != "draft":
        return None
    if asked.reason in ("failure", "draft") or asked.feedback:
        return Failure.of("GAVE_UP", "The planner had no other plan.")
    return None


def _give_up(run: RunState, objection: Failure) -> None:
    error, cause = objection, run.root.error
    if cause and objection.code not in ("BUDGET", "REPEATED_ACTION", "UNSUPPORTED_ANSWER"):
        # The step's own failure is the run's error. Why the planner could not get round it is a detail.
        error = cause.model_copy(update={"details": cause.details | {"planner": objection.model_dump()}})
    elif cause:
        error = objection.model_copy(update={"details": objection.details | {"cause": cause.model_dump()}})
    scope.stop(run, run.root, "failed", error, compensate=run.on_failure != "continue")


def on_plan_rejected(run: RunState, decision: Decision) -> None:
    if run.by_model and decision.reason and run.revision < run.options.budget.revisions:
        started = any(step.started for step in run.root.steps.values())
        run.planner_call = CallPlanner(reason="reflect" if started else "draft", feedback=decision.reason)
    else:
        error = approvals.rejection(decision).model_copy(update={"step": ids.PLAN})
        scope.stop(run, run.root, "failed", error)
