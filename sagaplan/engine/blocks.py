"""The life of a block's scope: its steps start, it works out its result or rolls back, and its node ends."""

from sagaplan.engine import bindings, compensation, events, locks, machine
from sagaplan.engine import scope as scopes
from sagaplan.engine.commands import Outcome
from sagaplan.engine.machine import NodeStatus, ScopeStatus, Trigger
from sagaplan.engine.nodes import block, outcomes
from sagaplan.engine.nodes.state import Block, Node
from sagaplan.engine.state import RunState, Scope
from sagaplan.engine.values import Failure
from sagaplan.plan.checked import BlockStep
from sagaplan.plan.durations import format_duration


def advance(run: RunState, scope: Scope) -> None:
    """Move a scope on, if nothing in it is left to wait for."""
    assert scope.block
    node = block.waiting_node(run, scope)
    if scope.open or (node and node.id in run.busy):
        return
    if scope.status is ScopeStatus.ACTIVE:
        _go_forward(run, scope, node)
        return
    if scope.status is ScopeStatus.ABORTING:
        if node and scope.has_writes:
            run.emit(events.BlockRollbackStarted(step=node.id, error=scope.error))
        compensation.begin(run, scope)
    if scope.status is ScopeStatus.STOPPING:
        machine.move_scope(scope, Trigger.REST)
    elif scope.rolling_back and compensation.advance(run, scope):
        machine.move_scope(scope, Trigger.END)
    else:
        return
    if node:
        _end_node(run, scope, node)
    else:
        locks.release(run, scope.id)
        compensation.on_scope_compensated(run, scope)


def _go_forward(run: RunState, scope: Scope, node: Node | None) -> None:
    assert node and isinstance(node.detail, Block)
    if scope.unended:
        return
    if scope.error:
        # Its steps went on past a failure, because nothing is to be compensated unasked.
        node.detail.abandoned = run.on_failure == "pause"
        scopes.stop(run, scope, "failed", scope.error, compensate=False)
    else:
        run.send(bindings.for_result(run, scope))


def on_result(run: RunState, node: Node, outcome: Outcome) -> None:
    """Go on from working out the block's `result`."""
    scope = block.scope_of(run, node)
    assert scope
    run.changed_scopes.append(scope.id)
    if scope.ending or outcome.status in ("again", "stopped"):
        return
    if outcome.status == "done":
        scope.result = outcome.value
        scopes.stop(run, scope, "completed", compensate=False)
    else:
        _fail(run, scope, node, outcome.failure)


def on_deadline(run: RunState, node: Node) -> None:
    if node.status is NodeStatus.IN_BLOCK and not node.variant and (scope := block.scope_of(run, node)):
        message = f"The block passed its deadline of {format_duration(run.step_of(node).timeout or 0)}."
        _fail(run, scope, node, Failure.of("DEADLINE", message))


def _fail(run: RunState, scope: Scope, node: Node, error: Failure) -> None:
    """End a block for a fault of its own, and not of one of its steps."""
    error = error.model_copy(update={"step": node.id})
    scopes.stop(run, scope, "failed", error, compensate=run.compensates_unasked)


def roll_back_on_order(run: RunState, node: Node) -> bool:
    """Compensate a paused block, because a person has said that it failed. Returns whether it has writes."""
    if (scope := block.scope_of(run, node)) is None:
        return False
    block.wait_for_scope(run, node)
    compensation.abort_dormant(run, scope)
    return True


def _end_node(run: RunState, scope: Scope, node: Node) -> None:
    assert isinstance(node.detail, Block)
    step, state = run.step_of(node), run.step_state_of(node)
    run.open_blocks -= 1
    if not scope.has_writes:
        del run.scopes[scope.id]
    elif scope.id not in state.writes:
        state.writes.append(scope.id)
    if scope.ending == "completed":
        scope.keep = isinstance(step, BlockStep) and step.keep
        state.note_tools(tool for inner in scope.steps.values() for tool in inner.tools_done)
        result, scope.result = scope.result, None
        outcomes.succeed(run, node, result)
    elif scope.ending == "failed" and scope.error:
        # After a rollback, or once a person has taken a call over, the failure has been dealt with.
        dealt_with = scope.status is ScopeStatus.ENDED or node.detail.abandoned
        outcomes.fail(run, node, scope.error, may_pause=not dealt_with)
    else:
        outcomes.skip(run, node, node.withdrawn or "Stopped.")
