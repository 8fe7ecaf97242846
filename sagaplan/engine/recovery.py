"""What a call's end means for its step and for the run."""

from sagaplan.engine import calls, endings, requests, rollback, steps, tasks
from sagaplan.engine.commands import RUN, CallPlanner
from sagaplan.engine.state import Call, Effect, Ending, RunState, Stage
from sagaplan.engine.values import Failure

ANSWERED = "The run had its answer."
"""Why a step was skipped that the model had no more use for."""
_NAMED = 20


def call_ended(run: RunState, call: Call) -> None:
    if run.undoing is not None:
        rollback.reconsider(run, call)
        return
    if call.task:
        tasks.tool_call_ended(run, call)
        return
    step, succeeded = run.steps[call.step], call.result is not None
    if call.effect is Effect.NONE:
        del run.calls[call.id]
    else:
        steps.remember_write(run, call)
    if succeeded:
        call.args = call.prepared = call.result = call.edits = None
        if call.tool and call.tool not in step.tools_done and not endings.is_spread(run, call):
            step.tools_done.append(call.tool)
    elif call.error and call.failed_in:
        _failed(run, call, call.error)
    if call.index is not None:
        step.live -= 1
        steps.close_spread(run, call.step)
        return
    steps.end(run, call.step, has_result=succeeded, failed=call.error is not None)
    if succeeded and (run.step_of(call).reflect or run.options.reflect) and not (run.consult or run.error):
        run.consult = CallPlanner(reason="reflect")


def _failed(run: RunState, call: Call, error: Failure) -> None:
    step = run.steps[call.step]
    step.error = step.error or error
    if run.ending:
        return
    run.error = run.error or error
    if run.on_failure == "continue" or (run.on_failure == "pause" and call.abandoned):
        return
    if run.on_failure != "replan" or error.code in (*endings.BY_A_PERSON, "BUDGET"):
        halt(run, "failed", error)
        return
    run.write_failed |= run.writes(call)
    run.consult = CallPlanner(reason="failure")
    if call.index is not None and not step.halted:
        step.halted = True
        for sibling in list(run.calls.values()):
            if sibling.step == call.step and sibling.stage not in (Stage.ITEMS, Stage.ATTENTION):
                calls.withdraw(run, sibling, f"{call.id} failed.")


def halt(run: RunState, ending: Ending, error: Failure | None = None, *, undo: bool = True) -> None:
    """Start nothing new and withdraw what is open. The run ends once its writes have."""
    if run.ending:
        return
    run.ending, run.must_undo, run.consult = ending, undo, None
    run.error = error and _with_account(run, error)
    reason = {"completed": ANSWERED, "failed": "The run failed."}.get(ending, "Cancelled.")
    if run.review:
        requests.close(run, run.requests[run.review], "withdrawn")
    if RUN in run.busy:
        run.stops.append(RUN)
    for call in list(run.calls.values()):
        calls.withdraw(run, call, reason)
    for name, step in run.steps.items():
        if step.started:
            steps.close_spread(run, name)
        else:
            run.tell("step_skipped", name, tool=run.graph.steps[name].tool, reason=reason)


def _with_account(run: RunState, error: Failure) -> Failure:
    """To a spent budget, add what the run has and what it lacks."""
    if error.code != "BUDGET":
        return error
    has = [name for name, step in run.steps.items() if step.has_result][:_NAMED]
    lacks = [name for name, step in run.steps.items() if step.failed or not step.ended][:_NAMED]
    missing = ", ".join(lacks) or ("an answer" if run.accepted else "a plan")
    message = f"{error.message} The run has {', '.join(has) or 'no results'}, and lacks {missing}."
    return error.model_copy(
        update={"message": message, "details": error.details | {"has": has, "lacks": lacks}}
    )
