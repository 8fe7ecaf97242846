"""Compensation in reverse dependency order: a step's writes wait for those of every step that needed it.

To its parent, the scope of a block is one write. Compensating that is a rollback of its own.
"""

from heapq import heappop, heappush

from sagaplan.engine import events, locks, machine
from sagaplan.engine.commands import Compensate, Outcome
from sagaplan.engine.ids import CallPath
from sagaplan.engine.machine import CompensationStatus, NodeStatus, RollbackPhase, ScopeStatus, Trigger
from sagaplan.engine.nodes import outcomes, tool
from sagaplan.engine.nodes.state import Node
from sagaplan.engine.state import RunState, Scope, StepState
from sagaplan.plan.checked import BlockStep, CheckedStep, tool_of


def remember_write(run: RunState, node: Node) -> None:
    """Note an ended write that has had an effect, or may have, for a rollback to find."""
    if not node.call.write_number:
        run.writes_ended += 1
        node.call.write_number = run.writes_ended
        run.step_state_of(node).writes.append(node.id)


def begin(run: RunState, scope: Scope) -> None:
    machine.move_scope(scope, Trigger.ROLL_BACK)
    if scope is run.root and scope.has_writes:
        run.emit(events.RollbackStarted(error=scope.error))
    for name, step in scope.steps.items():
        step.blockers = len(run.body_of(scope).graph.dependants[name])
    scope.rollback_revision = run.generation + 1


def advance(run: RunState, scope: Scope) -> bool:
    """Queue the compensations whose turn has come. Returns whether the rollback is over."""
    while scope.rollback_revision >= 0 and not _is_waiting(run, scope):
        scope.rollback_revision -= 1
        _release(run, scope, list(scope.steps))
    return scope.rollback_revision < 0


def _is_waiting(run: RunState, scope: Scope) -> bool:
    if scope is run.root and (run.compensation_queue or run.busy or run.attention):
        return True
    return any(step.unsettled for step in scope.steps.values())


def start_queued(run: RunState) -> None:
    while run.compensation_queue and len(run.busy) < run.max_parallel:
        start(run, run.nodes[heappop(run.compensation_queue)[1]])


def _release(run: RunState, scope: Scope, names: list[str]) -> None:
    """Open each of these steps that nothing blocks, and follow each one that is cleared to its needs."""
    while names:
        name = names.pop()
        state, step = scope.steps[name], run.body_of(scope).steps[name]
        in_turn = not state.blockers and state.revision >= scope.rollback_revision
        if state.rollback is RollbackPhase.BLOCKED and in_turn:
            machine.move_step_rollback(state, Trigger.ROLL_BACK)
            state.untouched = _in_order(run, step, state)
        while state.untouched and state.unsettled < (_at_once(run, step) or len(state.writes)):
            write = state.untouched.pop()
            inner = run.scopes.get(write)
            state.unsettled += _take_up_scope(run, inner) if inner else take_up(run, run.nodes[write])
        if state.rollback is RollbackPhase.OPEN and not state.unsettled:
            machine.move_step_rollback(state, Trigger.END)
            _report_for_each(run, scope, step)
            for need in step.needs:
                scope.steps[need].blockers -= 1
                names.append(need)


def _at_once(run: RunState, step: CheckedStep) -> int | None:
    """How many of a step's items may be compensated at once. None leaves that to the run's own limit."""
    if step.repeat_while or step.for_each is None:
        return 1
    return step.max_parallel or (run.max_parallel if step.bodies or step.lock else None)


def _in_order(run: RunState, step: CheckedStep, state: StepState) -> list[str]:
    """A step's writes, with the first to be compensated at the end."""
    if _at_once(run, step) is None:
        return state.writes[::-1]
    return sorted(state.writes, key=lambda write: _path_of(run, write).sort_key)


def _path_of(run: RunState, write: str) -> CallPath:
    scope = run.scopes.get(write)
    return scope.block if scope and scope.block else run.nodes[write].path


def _report_for_each(run: RunState, scope: Scope, step: CheckedStep) -> None:
    """A finished `for_each` is compensated once all of its writes are."""
    state = scope.steps[step.id]
    undone = (
        not run.standing_in(run.scopes[write])
        if write in run.scopes
        else run.nodes[write].compensation is CompensationStatus.COMPENSATED
        for write in state.writes
    )
    if step.variables and state.has_result and state.writes and all(undone):
        run.emit(events.StepCompensated(step=scope.path_of(step.id).id, tool=tool_of(step)))


def take_up(run: RunState, node: Node) -> bool:
    """Queue a write's compensation, or ask for a person. Returns whether the rollback must wait for it."""
    step, undo = run.step_of(node), run.has_effect(node) and tool.policy_of(run, node).undo
    stays = isinstance(step, BlockStep) and step.keep and node.status is NodeStatus.DONE
    if stays or node.compensation is not CompensationStatus.IDLE:
        return False
    if not undo and node.status is not NodeStatus.UNKNOWN:
        return False
    if node.locks and node.id not in run.locks.held:
        locks.claim(run, node.id, node.id, node.locks)
    elif undo:
        machine.move_compensation(node, Trigger.QUEUE)
        heappush(run.compensation_queue, (-node.call.write_number, node.id))
    else:
        machine.move(node, Trigger.PAUSE_UNKNOWN)
        outcomes.ask_for_attention(run, node)
    return True


def _take_up_scope(run: RunState, scope: Scope) -> bool:
    if scope.keep or scope.status is not ScopeStatus.DORMANT:
        return False
    if scope.locks and run.standing_in(scope, kept=False):
        locks.claim(run, scope.id, str(scope.block), scope.locks)
    else:
        abort_dormant(run, scope)
    return True


def abort_dormant(run: RunState, scope: Scope) -> None:
    machine.move_scope(scope, Trigger.ABORT)
    run.changed_scopes.append(scope.id)


def on_node_ended(run: RunState, node: Node) -> None:
    """Go on from a write that has been compensated or resolved."""
    if not take_up(run, node):
        locks.release(run, node.id)
        _settle(run, node.path)


def on_scope_compensated(run: RunState, scope: Scope) -> None:
    """Go on from the rollback of a block that had already ended."""
    assert scope.block
    if scope.ending == "completed" and not run.standing_in(scope):
        run.emit(events.StepCompensated(step=scope.block.id))
    _settle(run, scope.block)


def _settle(run: RunState, path: CallPath) -> None:
    scope = run.scope_at(path)
    assert scope
    scope.steps[path.step].unsettled -= 1
    _release(run, scope, [path.step])
    if scope.block:
        run.changed_scopes.append(scope.id)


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
        scope=[scope.id for scope in run.scopes_around(node.path) if scope.aborted][-1] or None,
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
