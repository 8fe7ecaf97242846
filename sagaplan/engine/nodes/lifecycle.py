"""The path that every kind of node takes: bind its references, prepare what a person must see, and run."""

from typing import assert_never

from sagaplan.engine import approvals, bindings, edits, events, locks, machine
from sagaplan.engine.commands import Evaluated, Outcome, Prepared, PrepareRequest, Turn
from sagaplan.engine.ids import CallPath
from sagaplan.engine.legacy import Rule
from sagaplan.engine.machine import NodeStatus, Trigger
from sagaplan.engine.nodes import block, for_each, outcomes, receive, task, tool, tool_change, wait
from sagaplan.engine.nodes.state import (
    Block,
    Constant,
    ForEach,
    Node,
    Question,
    Receiver,
    TaskLoop,
    Timer,
    ToolCall,
)
from sagaplan.engine.state import RunState
from sagaplan.engine.values import Failure
from sagaplan.plan.checked import tool_of


def create(run: RunState, path: CallPath, resumed: ForEach | None) -> None:
    """Make the node of a step whose turn has come."""
    step = run.plan.step_at(path.names)
    if step.variables:
        loop = resumed or ForEach(tool_of(step))
        for_each.start(run, run.add(Node(path, loop)), loop)
    else:
        for_each.begin_call(run, path)


def dispatch(run: RunState, node: Node) -> None:
    """Do what the node was queued for."""
    if node.status is NodeStatus.RUNNING:
        _run(run, node)
    elif node.status is not NodeStatus.PREPARING:
        run.send(bindings.for_node(run, node))
    elif isinstance(node.detail, ToolCall):
        run.send(tool.preparation(run, node, node.detail.edits))
    else:
        assert node.args
        run.send(PrepareRequest(call=node.id, args=node.args))


def _run(run: RunState, node: Node) -> None:
    match node.detail:
        case ToolCall():
            tool.invoke(run, node)
        case TaskLoop():
            task.take_turn(run, node, node.detail)
        case Timer():
            wait.start(run, node, node.detail)
        case Receiver():
            receive.look(run, node, node.detail)
        case Block():
            block.enter(run, node)
        case Question() | Constant() | ForEach():
            raise machine.IllegalTransition(f"{node.id} has nothing to run.")
        case _:
            assert_never(node.detail)


def on_outcome(run: RunState, node: Node, outcome: Outcome) -> None:
    """Go on from the outcome of the command that `dispatch` sent."""
    if outcome.change and not node.path.task:
        tool_change.on_outcome(run, node, outcome, outcome.change)
    elif node.status is NodeStatus.RUNNING and isinstance(node.detail, ToolCall):
        tool.on_outcome(run, node, outcome)
    elif outcome.status == "stopped":
        outcomes.skip(run, node, node.withdrawn or "Stopped.")
    elif outcome.status == "again":
        run.queue(node)
    elif node.status is NodeStatus.RUNNING and isinstance(node.detail, Receiver):
        receive.on_outcome(run, node, node.detail, outcome)
    elif isinstance(outcome, Turn):
        task.on_turn(run, node, outcome)
    elif isinstance(outcome, Prepared):
        _on_prepared(run, node, outcome)
    else:
        assert isinstance(outcome, Evaluated)
        _on_evaluated(run, node, outcome)


def _on_evaluated(run: RunState, node: Node, outcome: Evaluated) -> None:
    if isinstance(node.detail, ForEach):
        for_each.on_evaluated(run, node, node.detail, outcome)
    elif node.status is NodeStatus.CHECKING:
        tool.on_checked(run, node, outcome)
    elif outcome.status == "skipped":
        outcomes.skip(run, node, outcome.reason)
    elif outcome.status != "done":
        outcomes.fail(run, node, outcome.failure, may_fall_back=outcome.cleared)
    else:
        _on_bound(run, node, outcome)


def _on_bound(run: RunState, node: Node, outcome: Evaluated) -> None:
    if isinstance(node.detail, Constant):
        outcomes.succeed(run, node, outcome.value)
        return
    if (other := run.other_branches.get(node.id)) and run.may_write(run.step_of(node)):
        message = (
            f"An earlier run skipped this step, and made {other!r} under a condition on the same result. "
            "That write stands, so this one could do its job a second time. Do the rest in a new run."
        )
        outcomes.fail(run, node, Failure.of("PRECONDITION", message), may_fall_back=False)
        return
    if isinstance(node.detail, ToolCall):
        if refusal := tool.refusal(run, node):
            outcomes.fail(run, node, refusal, may_fall_back=False)
            return
        node.detail.given = None
    node.args = outcome.value
    if outcome.locks and node.id not in run.locks.held:
        # The locks come before `prepare`, so that what it finds is still so when the write is made.
        node.locks = outcome.locks
        machine.move(node, Trigger.LOCK)
        locks.claim(run, node.id, node.id, node.locks)
    else:
        proceed(run, node)


def proceed(run: RunState, node: Node) -> None:
    """Go on with a node that has its arguments and its locks."""
    prepares = _must_ask(run, node) or isinstance(node.detail, Question)
    prepares = prepares or (isinstance(node.detail, ToolCall) and tool.needs_preparing(run, node))
    run.queue(node, Trigger.PREPARE if prepares else Trigger.RUN)


def _must_ask(run: RunState, node: Node) -> bool:
    """Whether the node needs approval, whatever its tool's gate says."""
    step = run.step_of(node)
    return step.approval or (bool(node.approved_edits) and edits.goes_round_an_edit(step, node))


def _on_prepared(run: RunState, node: Node, outcome: Prepared) -> None:
    if outcome.status != "done":
        node.attempts = outcome.attempts
        outcomes.fail(run, node, outcome.failure)
        return
    approvals.take_final_arguments(node, outcome)
    if outcome.gated or (_must_ask(run, node) and not outcome.settled):
        approvals.stage(run, node)
    else:
        run.queue(node, Trigger.RUN)


def retry(run: RunState, node: Node) -> None:
    """Take a paused node up again, on a person's order."""
    assert node.failed_in
    node.started = None
    match node.detail:
        case ToolCall():
            tool.order_retry(run, node)
        case TaskLoop():
            node.detail.turns_before_retry, node.detail.waited = node.detail.turns, 0.0
        case Question() | Timer() | Constant() | Receiver() | Block() | ForEach():
            pass
        case _:
            assert_never(node.detail)
    if node.status is NodeStatus.PAUSED_UNKNOWN:
        tool.repeat_unknown(run, node)
    else:
        run.queue(node, machine.RETRY_FROM[node.failed_in])


def withdraw(run: RunState, node: Node, reason: str) -> None:
    """Stop a node that has not ended. A write that may have begun is left to end by itself.

    A block goes on until its scope has ended, which `scope.withdraw` sees to.
    """
    if node.status in machine.ENDED:
        return
    node.withdrawn = reason
    if node.request:
        approvals.close(run, run.requests[node.request], "withdrawn")
    if node.id in run.busy:
        if node.resolution is None:
            run.stops.append(node.id)
    elif node.id in run.attention:
        if run.follows(Rule.WITHDRAWAL_IS_COMPLETE):
            run.emit(events.AttentionWithdrawn(step=node.id, tool=node.tool))
        outcomes.finish(run, node, Trigger.GIVE_UP)
    elif node.status not in (NodeStatus.ITERATING, NodeStatus.IN_BLOCK):
        if node.status is NodeStatus.SLEEPING:
            run.sleepers -= 1
        outcomes.skip(run, node, reason)
