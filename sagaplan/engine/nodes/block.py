"""A block: its node opens a scope, and ends as that scope does. `engine/blocks.py` moves the scope on."""

from sagaplan.engine import machine
from sagaplan.engine.ids import CallPath
from sagaplan.engine.machine import NodeStatus, Trigger
from sagaplan.engine.nodes import outcomes
from sagaplan.engine.nodes.state import Node
from sagaplan.engine.ordering import schedule
from sagaplan.engine.state import RunState, Scope, StepState


def add_scope(run: RunState, block: CallPath, *, fallback: bool) -> Scope:
    scope = Scope(block, is_fallback=fallback)
    revision = run.step_state_at(block).revision
    scope.steps = {name: StepState(revision) for name in run.body_of(scope).steps}
    run.scopes[scope.id] = scope
    return scope


def scope_of(run: RunState, node: Node) -> Scope | None:
    """The scope in which a block's node runs its steps."""
    return run.scopes.get(node.path.scope_id(fallback=node.variant > 0))


def enter(run: RunState, node: Node) -> None:
    """Open the block's scope, or take up the one in which an earlier run left writes."""
    outcomes.start(run, node)
    if scope := scope_of(run, node):
        machine.move_scope(scope, Trigger.START)
        scope.ending, scope.keep = None, False
        for state in scope.steps.values():
            state.revision = run.step_state_of(node).revision
    else:
        scope = add_scope(run, node.path, fallback=node.variant > 0)
    scope.locks = node.locks
    wait_for_scope(run, node)
    if not node.variant and (timeout := run.step_of(node).timeout):
        run.set_alarm(run.now + timeout, "deadline", node.id)
    schedule(run, scope)
    run.changed_scopes.append(scope.id)


def wait_for_scope(run: RunState, node: Node) -> None:
    machine.move(node, Trigger.ENTER)
    run.open_blocks += 1


def waiting_node(run: RunState, scope: Scope) -> Node | None:
    """The node that ends with this scope. A scope that its parent compensates later has none."""
    node = run.nodes.get(str(scope.block))
    return node if node and node.status is NodeStatus.IN_BLOCK and scope_of(run, node) is scope else None
