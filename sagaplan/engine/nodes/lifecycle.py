"""The path that every kind of node takes: bind its references, prepare what a person must see, and run."""

from typing import assert_never

from sagaplan.engine import approvals, events, machine
from sagaplan.engine.commands import Evaluate, Evaluated, Outcome, Prepared, PrepareRequest, Turn
from sagaplan.engine.ids import CallPath
from sagaplan.engine.legacy import Rule
from sagaplan.engine.machine import NodeStatus, Trigger
from sagaplan.engine.nodes import for_each, outcomes, task, tool, tool_change, wait
from sagaplan.engine.nodes.state import (
    Constant,
    ForEach,
    Node,
    Question,
    TaskLoop,
    Timer,
    ToolCall,
    detail_for,
)
from sagaplan.engine.state import RunState
from sagaplan.plan.checked import CheckedStep, tool_of


def create(run: RunState, step: CheckedStep, resumed: ForEach | None) -> None:
    """Make the node of a step whose turn has come."""
    if step.for_each is None:
        run.queue(run.add(Node(CallPath(step.id), detail_for(step))), Trigger.BIND)
    else:
        loop = resumed or ForEach(tool_of(step))
        for_each.start(run, run.add(Node(CallPath(step.id), loop)), loop)


def dispatch(run: RunState, node: Node) -> None:
    """Do what the node was queued for."""
    if node.status is NodeStatus.RUNNING:
        _run(run, node)
    elif node.status is not NodeStatus.PREPARING:
        run.send(_evaluation(run, node))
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
        case Question() | Constant() | ForEach():
            raise machine.IllegalTransition(f"{node.id} has nothing to run.")
        case _:
            assert_never(node.detail)


def _evaluation(run: RunState, node: Node) -> Evaluate:
    step, steps = run.step_of(node), run.scope_of(node).steps
    have = [need for need in step.needs if steps[need].has_result]
    if isinstance(node.detail, ForEach):
        gathers = node.status is NodeStatus.GATHERING
        part = "gather" if gathers else "list"
        items = None if gathers else node.detail.unfinished
        return Evaluate(
            call=node.id, step=step.id, part=part, have=have, items=items, count=node.detail.count
        )
    loop = for_each.loop_of(run, step.id)
    items = loop.items if loop else None
    assert run.accepted
    command = Evaluate(
        call=node.id,
        step=step.id,
        part="call",
        have=have,
        items=items,
        index=node.path.index,
        comparisons=run.accepted.comparisons.get(step.id),
    )
    if node.status is NodeStatus.CHECKING:
        return command.model_copy(update={"part": "until", "own": node.result})
    if node.variant:
        fallback = outcomes.fallbacks(run, step)[node.variant - 1]
        same_args = bool(fallback.tool) and fallback.args is None
        return command.model_copy(update={"part": "fallback", "same_args": same_args})
    return command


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
    prepares = run.step_of(node).approval
    match node.detail:
        case Constant() | ForEach():
            outcomes.succeed(run, node, outcome.value)
            return
        case ToolCall():
            if refusal := tool.refusal(run, node):
                outcomes.fail(run, node, refusal, may_fall_back=False)
                return
            prepares = prepares or tool.needs_preparing(run, node)
        case Question():
            prepares = True
        case TaskLoop() | Timer():
            pass
        case _:
            assert_never(node.detail)
    node.args = outcome.value
    if isinstance(node.detail, ToolCall):
        node.detail.given = None
    run.queue(node, Trigger.PREPARE if prepares else Trigger.RUN)


def _on_prepared(run: RunState, node: Node, outcome: Prepared) -> None:
    if outcome.status != "done":
        node.attempts = outcome.attempts
        outcomes.fail(run, node, outcome.failure)
        return
    approvals.take_final_arguments(node, outcome)
    if outcome.gated or (run.step_of(node).approval and not outcome.settled):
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
            node.detail.turns_before_retry = node.detail.turns
        case Question() | Timer() | Constant() | ForEach():
            pass
        case _:
            assert_never(node.detail)
    if node.status is NodeStatus.PAUSED_UNKNOWN:
        tool.repeat_unknown(run, node)
    else:
        run.queue(node, machine.RETRY_FROM[node.failed_in])


def withdraw(run: RunState, node: Node, reason: str) -> None:
    """Stop a node that has not ended. A write that may have begun is left to end by itself."""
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
    elif node.status is not NodeStatus.ITERATING:
        if node.status is NodeStatus.SLEEPING:
            run.sleepers -= 1
        outcomes.skip(run, node, reason)
