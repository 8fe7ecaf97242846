"""Starting a scope's steps, what the end of a node means for the others, and stopping a scope."""

from sagaplan.engine import approvals, compensation, events, locks, machine
from sagaplan.engine.commands import CallPlanner
from sagaplan.engine.events import Ending
from sagaplan.engine.ids import RUN
from sagaplan.engine.legacy import Rule
from sagaplan.engine.machine import CompensationStatus, NodeStatus, StepPhase, Trigger
from sagaplan.engine.nodes import block, for_each, lifecycle, outcomes, task
from sagaplan.engine.nodes.state import Block, Node, ToolCall
from sagaplan.engine.ordering import is_kept, queue_if_due, why_blocked
from sagaplan.engine.state import RunState, Scope
from sagaplan.engine.values import Failure
from sagaplan.plan.checked import tool_of

ANSWERED = "The run had its answer."
"""Why a step was skipped that the model had no more use for."""

_SKIP_REASONS: dict[Ending, str] = {
    "completed": ANSWERED,
    "failed": "The run failed.",
    "cancelled": "Cancelled.",
}
_STEPS_NAMED = 20


def start_step(run: RunState, scope: Scope, name: str) -> None:
    state, step, path = scope.steps[name], run.body_of(scope).steps[name], scope.path_of(name)
    if is_kept(run, state):
        blocked = why_blocked(run, scope, step, lambda need: need.failed and not need.replaced)
        state.behind_failure = blocked is not None and blocked[1]
        _end_step(run, scope, name, Trigger.SUCCEED)
    elif state.phase is StepPhase.INHERITED:
        failed = any(scope.steps[need].failed for need in step.needs)
        _end_step(run, scope, name, Trigger.FAIL if failed else Trigger.SUCCEED)
    elif blocked := why_blocked(run, scope, step, lambda need: need.failed):
        reason, failed = blocked
        run.emit(events.StepSkipped(step=path.id, tool=tool_of(step), reason=reason))
        _end_step(run, scope, name, Trigger.FAIL if failed else Trigger.SKIP)
        if failed and not scope.error and run.follows(Rule.ONE_SAGA):
            # It counts on a step that a revision replaced. Passing over it would let the run complete.
            error = Failure(code="PRECONDITION", message=f"The step cannot run. {reason}", step=path.id)
            _handle_failure(
                run, scope, error, abandoned=scope.block is not None and not run.compensates_unasked
            )
    else:
        machine.move_step(state, Trigger.START)
        resumed, state.resumed = state.resumed, None
        lifecycle.create(run, path, resumed)


def _end_step(run: RunState, scope: Scope, name: str, trigger: Trigger) -> None:
    machine.move_step(scope.steps[name], trigger)
    scope.unended -= 1
    run.staged.get(scope.path_of(name).id, []).clear()
    for dependant in run.body_of(scope).graph.dependants[name]:
        scope.steps[dependant].waiting_for -= 1
        queue_if_due(run, scope, dependant)
    if scope.block:
        run.changed_scopes.append(scope.id)
    elif (
        run.follows(Rule.ONE_SAGA) and run.awaits_reflection(name) and not (run.planner_call or scope.ending)
    ):
        run.planner_call = CallPlanner(reason="reflect")


def on_node_ended(run: RunState, node: Node) -> None:
    scope, succeeded = run.scope_of(node), node.status is NodeStatus.DONE
    if scope.block:
        scope.open.pop(node.id, None)
        run.changed_scopes.append(scope.id)
    if scope.rolling_back:
        compensation.on_node_ended(run, node)
        return
    locks.release(run, node.id)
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
        _on_failure(run, scope, node)
    if node.path.is_step:
        trigger = Trigger.SUCCEED if succeeded else Trigger.FAIL if node.error else Trigger.SKIP
        _end_step(run, scope, node.path.step, trigger)
        unasked = not (run.follows(Rule.ONE_SAGA) or run.planner_call or scope.error or scope.block)
        if unasked and run.awaits_reflection(node.path.step):
            run.planner_call = CallPlanner(reason="reflect")
    elif loop := for_each.loop_of(run, node.path.step_id):
        loop.live -= 1
        loop.round_skipped = bool(run.step_of(node).repeat_while) and not succeeded
        for_each.close_if_idle(run, node.path.step_id)


def _on_success(run: RunState, node: Node) -> None:
    # A write's node is kept for the rest of the run. The store has these values, so the state need not.
    node.args = node.result = None
    node.approved_edits = {}
    if isinstance(call := node.detail, ToolCall):
        call.prepared = call.given = call.edits = None
        run.step_state_of(node).note_tools([call.tool])


def _handle_failure(run: RunState, scope: Scope, error: Failure, *, abandoned: bool = False) -> bool:
    """Do what `on_failure` says. Returns whether the planner will be asked for another way."""
    scope.error = scope.error or error
    if run.on_failure == "continue" or (run.on_failure == "pause" and abandoned):
        return False
    if scope.block or run.on_failure != "replan" or error.code in outcomes.FINAL_CODES:
        stop(run, scope, "failed", error)
        return False
    run.planner_call = CallPlanner(reason="failure")
    return True


def _on_failure(run: RunState, scope: Scope, node: Node) -> None:
    loop = for_each.loop_of(run, node.path.step_id)
    if loop and for_each.leaves_out(run, node, loop):
        return
    assert node.error
    is_first = loop is not None and loop.error is None
    if loop and is_first:
        loop.error = node.error
    abandoned = node.compensation is CompensationStatus.ABANDONED or (
        isinstance(node.detail, Block) and node.detail.abandoned
    )
    if scope.ending or not _handle_failure(run, scope, node.error, abandoned=abandoned):
        return
    policy, step = run.policy_of(node), run.step_of(node)
    scope.write_failed |= (policy is not None and policy.writes) or (
        bool(step.bodies) and run.may_write(step)
    )
    if loop and is_first:
        loop.halted = True
        _withdraw_items(run, node)


def _withdraw_items(run: RunState, failed: Node) -> None:
    """Stop the other items of a `for_each`, so that the planner finds it ended."""
    for item in list(run.nodes.values()):
        is_sibling = item.path.step_id == failed.path.step_id and not item.path.is_step
        if is_sibling and item.id not in run.attention:
            withdraw(run, item, f"{failed.id} failed.")


def withdraw(run: RunState, node: Node, reason: str) -> None:
    """Stop a node. An unfinished block is rolled back, unless nothing is to be compensated unasked."""
    lifecycle.withdraw(run, node, reason)
    if node.status is NodeStatus.IN_BLOCK and (inner := block.scope_of(run, node)):
        compensate = run.scope_of(node).aborted or run.compensates_unasked
        stop(run, inner, "cancelled", compensate=compensate, reason=reason)


def stop(
    run: RunState,
    scope: Scope,
    ending: Ending,
    error: Failure | None = None,
    *,
    compensate: bool = True,
    reason: str | None = None,
) -> None:
    """Start nothing new and withdraw what is open. The scope ends once its running writes have."""
    if scope.ending:
        return
    machine.move_scope(scope, Trigger.ABORT if compensate else Trigger.STOP)
    scope.ending = ending
    if scope.block:
        scope.error, reason = error, reason or f"{scope.block} failed."
        run.changed_scopes.append(scope.id)
        nodes = [run.nodes[call] for call in scope.open]
        if ending == "failed" and compensate:
            _open_no_more_items(run, run.nodes[scope.block.id])
    else:
        scope.error = error and _with_progress(run, scope, error)
        reason, run.planner_call = _SKIP_REASONS[ending], None
        if run.review:
            approvals.close(run, run.requests[run.review], "withdrawn")
        if RUN in run.busy:
            run.stops.append(RUN)
        nodes = [node for node in run.nodes.values() if node.path.block is None]
    for node in nodes:
        withdraw(run, node, reason)
    for name, step in run.body_of(scope).steps.items() if scope.steps else ():
        if scope.steps[name].started:
            for_each.close_if_idle(run, scope.path_of(name).id)
        else:
            run.emit(events.StepSkipped(step=scope.path_of(name).id, tool=tool_of(step), reason=reason))


def _open_no_more_items(run: RunState, item: Node) -> None:
    """An item that is rolling back will fail its `for_each`, unless it can fall back or be left out."""
    step, loop = run.step_of(item), for_each.loop_of(run, item.path.step_id)
    if loop and not (step.skips_failed_items or item.variant < len(outcomes.fallbacks(run, step))):
        loop.halted = True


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
