"""Calling the planner, and what follows from its answer or from a person's review of a plan."""

from sagaplan.engine import approvals, events, ids, machine, ordering, resume, scope
from sagaplan.engine.accepted import AcceptedPlan
from sagaplan.engine.commands import CallPlanner, PlannerResult
from sagaplan.engine.decisions import Decision
from sagaplan.engine.legacy import Rule
from sagaplan.engine.machine import Trigger
from sagaplan.engine.nodes import for_each
from sagaplan.engine.state import RunState, StepState
from sagaplan.engine.values import Failure
from sagaplan.plan.checked import tool_of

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
            "reflects": list(filter(run.awaits_reflection, root.steps)) if run.follows(Rule.ONE_SAGA) else [],
        }
    )
    run.planner_call = None
    run.send(command)


def on_result(run: RunState, asked: CallPlanner | None, result: PlannerResult) -> None:
    """`asked` is None for a plan that the run was given."""
    root = run.root
    if objection := _objection(run, asked, result):
        _give_up(run, objection)
        return
    for name in asked.reflects if asked else ():
        root.steps[name].reflected = True
    if result.accepted:
        root.error, root.write_failed = None if run.on_failure == "replan" else root.error, False
        _install(run, result.accepted, outdated=asked is not None and asked.reason == "outdated")
        if run.options.review:
            approvals.ask_about_plan(run)
    elif result.action == "respond":
        root.result = result.value
        error = root.error if run.on_failure != "replan" else None
        scope.stop(run, root, "failed" if error else "completed", error, compensate=False)
    elif asked and asked.reason == "end":
        scope.stop(run, root, "completed", compensate=False)
    elif asked and asked.reflects:
        run.emit(events.PlanConfirmed(steps=asked.reflects))


def _install(run: RunState, accepted: AcceptedPlan, *, outdated: bool) -> None:
    """Take on a plan, or a revision of it. Steps that have started stay as they are."""
    root = run.root
    replaced = [name for name, step in root.steps.items() if step.failed]
    policies = accepted.policies | (run.accepted.policies if run.accepted else {})
    run.set_plan(accepted.model_copy(update={"policies": policies, "inheritance": None}))
    staying = {name: step for name, step in root.steps.items() if step.started or _half_done(run, step)}
    root.steps = {name: staying.get(name) or StepState(run.generation) for name in run.plan.steps}
    root.frontier = None
    run.scopes = {key: one for key, one in run.scopes.items() if one.block and one.block.names[0] in staying}
    for name, step in root.steps.items():
        _revise(run, name, step, dropped=name in accepted.dropped)
    if accepted.inheritance:
        resume.restore(run, accepted.inheritance)
        replaced = accepted.inheritance.passed
    if run.follows(Rule.ONE_SAGA):
        replaced = [name for name, step in root.steps.items() if step.replaced]
    ordering.schedule(run, root)
    reasoning = accepted.plan.reasoning
    run.emit(
        events.PlanAccepted(
            revision=run.revision,
            source=accepted.source,
            reasoning=reasoning and reasoning[:_REASONING_CHARACTERS],
            passed=replaced,
            plan=accepted.stored,
            inputs=accepted.inputs,
            saga=resume.saga_of(run),
            reason="outdated" if outdated else None,
        )
    )


def _half_done(run: RunState, step: StepState) -> bool:
    """Whether the step has writes from an earlier run, whether or not it has started in this one."""
    return bool(step.writes) and run.follows(Rule.ONE_SAGA)


def _revise(run: RunState, name: str, step: StepState, *, dropped: bool) -> None:
    """Note what a revision means for one step of the revised plan."""
    if dropped:
        reason = "A revision left it out."
        run.emit(events.StepSkipped(step=name, tool=tool_of(run.plan.steps[name]), reason=reason))
        machine.move_step(step, Trigger.FAIL)
        step.replaced = True
    elif not step.started:
        step.revision = run.generation
    elif run.on_failure == "replan":
        # Only then is the planner asked for a way round each failure.
        loop = for_each.loop_of(run, name)
        step.replaced, step.behind_failure = step.failed or bool(loop and loop.error), False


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
    if asked.reason in ("failure", "draft", "outdated") or asked.feedback:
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
        started = any(step.started or _half_done(run, step) for step in run.root.steps.values())
        run.planner_call = CallPlanner(reason="reflect" if started else "draft", feedback=decision.reason)
    else:
        error = approvals.rejection(decision).model_copy(update={"step": ids.PLAN})
        scope.stop(run, run.root, "failed", error)
