"""A scope's steps: when each starts or is skipped, and what the end of a node means for the others."""

from collections.abc import Callable

from sagaplan.engine import approvals, compensation, events, machine
from sagaplan.engine.commands import CallPlanner
from sagaplan.engine.events import Ending
from sagaplan.engine.ids import RUN
from sagaplan.engine.legacy import Rule
from sagaplan.engine.machine import CompensationStatus, NodeStatus, StepPhase, Trigger
from sagaplan.engine.nodes import for_each, lifecycle, outcomes, task
from sagaplan.engine.nodes.state import Node, ToolCall
from sagaplan.engine.state import RunState, Scope, StepState
from sagaplan.engine.values import Failure
from sagaplan.plan.checked import CheckedStep, tool_of

ANSWERED = "The run had its answer."
"""Why a step was skipped that the model had no more use for."""

_SKIP_REASONS: dict[Ending, str] = {
    "completed": ANSWERED,
    "failed": "The run failed.",
    "cancelled": "Cancelled.",
}
_STEPS_NAMED = 20


def schedule(run: RunState, scope: Scope) -> None:
    """Work out what each step waits for, once the scope has been given its steps or a revision of them."""
    for name, state in scope.steps.items():
        state.waiting_for = sum(not scope.steps[need].ended for need in run.plan.graph.needs[name])
        if scope.frontier is not None and not state.started and state.revision > scope.frontier:
            state.waiting_for += 1
    scope.startable.clear()
    for name in scope.steps:
        _queue_if_due(run, scope, name)
    scope.unended = sum(not state.ended for state in scope.steps.values())


def _queue_if_due(run: RunState, scope: Scope, name: str) -> None:
    state = scope.steps[name]
    if state.due and is_kept(run, state):
        scope.startable.appendleft(name)
    elif state.due:
        scope.startable.append(name)


def is_kept(run: RunState, state: StepState) -> bool:
    """Kept steps take their turn before others start, as one of them may be waiting for a reflection."""
    return state.phase is StepPhase.INHERITED and run.follows(Rule.ONE_SAGA)


def start_step(run: RunState, scope: Scope, name: str) -> None:
    state, step = scope.steps[name], run.plan.steps[name]
    if is_kept(run, state):
        blocked = _why_blocked(scope, step, lambda need: need.failed and not need.replaced)
        state.behind_failure = blocked is not None and blocked[1]
        _end_step(run, scope, name, Trigger.SUCCEED)
    elif state.phase is StepPhase.INHERITED:
        failed = any(scope.steps[need].failed for need in step.needs)
        _end_step(run, scope, name, Trigger.FAIL if failed else Trigger.SUCCEED)
    elif blocked := _why_blocked(scope, step, lambda need: need.failed):
        reason, failed = blocked
        run.emit(events.StepSkipped(step=name, tool=tool_of(step), reason=reason))
        _end_step(run, scope, name, Trigger.FAIL if failed else Trigger.SKIP)
        if failed and not scope.error and run.follows(Rule.ONE_SAGA):
            # It counts on a step that a revision replaced. Passing over it would let the run complete.
            error = Failure(code="PRECONDITION", message=f"The step cannot run. {reason}", step=name)
            _handle_failure(run, scope, error)
    else:
        machine.move_step(state, Trigger.START)
        resumed, state.resumed = state.resumed, None
        lifecycle.create(run, step, resumed)


def _why_blocked(
    scope: Scope, step: CheckedStep, has_failed: Callable[[StepState], bool]
) -> tuple[str, bool] | None:
    """Say why a step cannot run, and whether a failure is behind that."""
    steps = scope.steps
    failed = {need for need in step.needs if has_failed(steps[need]) or steps[need].behind_failure}
    for need in step.after:
        if need in failed:
            return f"It comes after {need!r}, which {_fault(steps[need], 'did not succeed')}.", True
    usable = {need for need in step.needs if steps[need].has_result} - failed
    if not (lacking := [roots for roots in step.alternatives() if usable.isdisjoint(roots)]):
        return None
    reason = f"It refers to {' and '.join(map(repr, lacking[0]))}, which "
    return f"{reason}{_fault(steps[lacking[0][0]], 'has no result')}.", not all(
        map(failed.isdisjoint, lacking)
    )


def _fault(need: StepState, otherwise: str) -> str:
    return "follows a step that failed" if need.behind_failure else otherwise


def _end_step(run: RunState, scope: Scope, name: str, trigger: Trigger) -> None:
    machine.move_step(scope.steps[name], trigger)
    scope.unended -= 1
    scope.staged.get(name, []).clear()
    for dependant in run.plan.graph.dependants[name]:
        scope.steps[dependant].waiting_for -= 1
        _queue_if_due(run, scope, dependant)
    if run.follows(Rule.ONE_SAGA) and run.awaits_reflection(name) and not (run.planner_call or scope.ending):
        run.planner_call = CallPlanner(reason="reflect")


def on_node_ended(run: RunState, node: Node) -> None:
    scope, succeeded = run.scope_of(node), node.status is NodeStatus.DONE
    if scope.rolling_back:
        compensation.on_node_ended(run, node)
        return
    if node.path.task:
        task.on_tool_call_ended(run, node)
        return
    if run.has_effect(node):
        compensation.remember_write(run, node)
    else:
        del run.nodes[node.id]
    if succeeded:
        _on_success(run, node)
    elif node.error and node.failed_in:
        _on_failure(run, scope, node, node.error)
    if node.path.is_step:
        trigger = Trigger.SUCCEED if succeeded else Trigger.FAIL if node.error else Trigger.SKIP
        _end_step(run, scope, node.path.step, trigger)
        unasked = not (run.follows(Rule.ONE_SAGA) or run.planner_call or scope.error)
        if unasked and run.awaits_reflection(node.path.step):
            run.planner_call = CallPlanner(reason="reflect")
    elif loop := for_each.loop_of(run, node.path.step):
        loop.live -= 1
        for_each.close_if_idle(run, node.path.step)


def _on_success(run: RunState, node: Node) -> None:
    # A write's node is kept for the rest of the run. The store has these values, so the state need not.
    node.args = node.result = None
    node.approved_edits = {}
    if isinstance(call := node.detail, ToolCall):
        call.prepared = call.given = call.edits = None
        if call.tool not in (tools_done := run.step_state_of(node).tools_done):
            tools_done.append(call.tool)


def _handle_failure(run: RunState, scope: Scope, error: Failure, *, abandoned: bool = False) -> bool:
    """Do what `on_failure` says. Returns whether the planner will be asked for another way."""
    scope.error = scope.error or error
    if run.on_failure == "continue" or (run.on_failure == "pause" and abandoned):
        return False
    if run.on_failure != "replan" or error.code in outcomes.FINAL_CODES:
        stop(run, scope, "failed", error)
        return False
    run.planner_call = CallPlanner(reason="failure")
    return True


def _on_failure(run: RunState, scope: Scope, node: Node, error: Failure) -> None:
    loop = for_each.loop_of(run, node.path.step)
    if loop:
        loop.error = loop.error or error
    abandoned = node.compensation is CompensationStatus.ABANDONED
    if scope.ending or not _handle_failure(run, scope, error, abandoned=abandoned):
        return
    policy = run.policy_of(node)
    scope.write_failed |= policy is not None and policy.writes
    if loop and not loop.halted:
        loop.halted = True
        for sibling in list(run.nodes.values()):
            if (
                sibling.path.step == node.path.step
                and not sibling.path.is_step
                and sibling.id not in run.attention
            ):
                lifecycle.withdraw(run, sibling, f"{node.id} failed.")


def stop(
    run: RunState, scope: Scope, ending: Ending, error: Failure | None = None, *, compensate: bool = True
) -> None:
    """Start nothing new and withdraw what is open. The scope ends once its running writes have."""
    if scope.ending:
        return
    machine.move_scope(scope, Trigger.ABORT if compensate else Trigger.STOP)
    scope.ending, scope.error = ending, error and _with_progress(run, scope, error)
    reason, run.planner_call = _SKIP_REASONS[ending], None
    if run.review:
        approvals.close(run, run.requests[run.review], "withdrawn")
    if RUN in run.busy:
        run.stops.append(RUN)
    for node in list(run.nodes.values()):
        lifecycle.withdraw(run, node, reason)
    for name, state in scope.steps.items():
        if state.started:
            for_each.close_if_idle(run, name)
        else:
            run.emit(events.StepSkipped(step=name, tool=tool_of(run.plan.steps[name]), reason=reason))


def _with_progress(run: RunState, scope: Scope, error: Failure) -> Failure:
    """To the error of a spent budget, add what the run has and what it lacks."""
    if error.code != "BUDGET":
        return error
    has = [name for name, step in scope.steps.items() if step.has_result][:_STEPS_NAMED]
    lacks = [name for name, step in scope.steps.items() if step.failed or not step.ended][:_STEPS_NAMED]
    missing = ", ".join(lacks) or ("an answer" if run.accepted else "a plan")
    message = f"{error.message} The run has {', '.join(has) or 'no results'}, and lacks {missing}."
    return error.model_copy(
        update={"message": message, "details": error.details | {"has": has, "lacks": lacks}}
    )
