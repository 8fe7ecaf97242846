"""Compensation in reverse dependency order: a step's writes wait for those of every step that needed it."""

from heapq import heappop, heappush

from sagaplan.engine import events, machine
from sagaplan.engine.commands import Compensate, Outcome
from sagaplan.engine.machine import CompensationStatus, NodeStatus, RollbackPhase, Trigger
from sagaplan.engine.nodes import outcomes, tool
from sagaplan.engine.nodes.state import Node
from sagaplan.engine.state import RunState, Scope
from sagaplan.plan.checked import tool_of


def remember_write(run: RunState, node: Node) -> None:
    """Note an ended write that has had an effect, or may have, for a rollback to find."""
    if not node.call.write_number:
        run.writes_ended += 1
        node.call.write_number = run.writes_ended
        run.step_state_of(node).writes.append(node.id)


def begin(run: RunState, scope: Scope) -> None:
    machine.move_scope(scope, Trigger.ROLL_BACK)
    if any(step.writes for step in scope.steps.values()):
        run.emit(events.RollbackStarted(error=scope.error))
    for name, step in scope.steps.items():
        step.blockers = len(run.plan.graph.dependants[name])
    scope.rollback_revision = run.generation + 1


def advance(run: RunState, scope: Scope) -> bool:
    """Start the compensations whose turn has come. Returns whether the rollback is over."""
    while scope.rollback_revision >= 0 and not (scope.compensation_queue or run.busy or run.attention):
        scope.rollback_revision -= 1
        _release(run, scope, list(scope.steps))
    while scope.compensation_queue and len(run.busy) < run.max_parallel:
        start(run, run.nodes[heappop(scope.compensation_queue)[1]])
    return scope.rollback_revision < 0


def _release(run: RunState, scope: Scope, names: list[str]) -> None:
    """Open each of these steps that nothing blocks, and follow each one that is cleared to its needs."""
    while names:
        name = names.pop()
        step = scope.steps[name]
        in_turn = not step.blockers and step.revision >= scope.rollback_revision
        if step.rollback is RollbackPhase.BLOCKED and in_turn:
            machine.move_step_rollback(step, Trigger.ROLL_BACK)
            step.unsettled = sum(_take_up(run, run.nodes[call]) for call in step.writes)
        if step.rollback is RollbackPhase.OPEN and not step.unsettled:
            machine.move_step_rollback(step, Trigger.END)
            _report_for_each(run, scope, name)
            for need in run.plan.graph.needs[name]:
                scope.steps[need].blockers -= 1
                names.append(need)


def _report_for_each(run: RunState, scope: Scope, name: str) -> None:
    """A finished `for_each` is compensated once all of its writes are."""
    state, step = scope.steps[name], run.plan.steps[name]
    undone = all(run.nodes[call].compensation is CompensationStatus.COMPENSATED for call in state.writes)
    if step.for_each is not None and state.has_result and state.writes and undone:
        run.emit(events.StepCompensated(step=name, tool=tool_of(step)))


def _take_up(run: RunState, node: Node) -> bool:
    """Queue a write's compensation, or ask for a person. Returns whether the rollback must wait for it."""
    if not run.has_effect(node) or node.compensation is not CompensationStatus.IDLE:
        return False
    if tool.policy_of(run, node).undo:
        machine.move_compensation(node, Trigger.QUEUE)
        heappush(run.scope_of(node).compensation_queue, (-node.call.write_number, node.id))
        return True
    if node.status is NodeStatus.UNKNOWN:
        machine.move(node, Trigger.PAUSE_UNKNOWN)
        outcomes.ask_for_attention(run, node)
        return True
    return False


def on_node_ended(run: RunState, node: Node) -> None:
    """Go on from a write that has been compensated or resolved."""
    if not _take_up(run, node):
        run.step_state_of(node).unsettled -= 1
        _release(run, run.scope_of(node), [node.path.step])


def start(run: RunState, node: Node) -> None:
    machine.move_compensation(node, Trigger.RUN)
    command = _command(run, node)
    assert command.policy.undo
    run.emit(events.CompensationStarted(step=node.id, tool=node.tool, compensation=command.policy.undo.name))
    run.send(command)


def _command(run: RunState, node: Node) -> Compensate:
    policy = tool.policy_of(run, node)
    assert policy.undo
    return Compensate(
        call=node.id,
        tool=node.call.tool,
        policy=policy,
        key=run.key_of(node),
        attempt_policy=policy.undo.attempt_policy,
        order=node.call.compensation_retries_ordered,
    )


def on_outcome(run: RunState, node: Node, outcome: Outcome) -> None:
    if outcome.status == "again":
        run.send(_command(run, node))
    elif outcome.status == "done":
        succeed(run, node)
    else:
        node.error = outcome.failure.model_copy(update={"step": node.id, "attempts": outcome.attempts})
        run.emit(events.CompensationFailed(step=node.id, tool=node.tool, error=node.error))
        machine.move_compensation(node, Trigger.PAUSE)
        outcomes.ask_for_attention(run, node)


def succeed(run: RunState, node: Node) -> None:
    machine.move_compensation(node, Trigger.SUCCEED)
    run.emit(events.StepCompensated(step=node.id, tool=node.tool))
    outcomes.report_end(run, node)
