"""A `for_each`: it gets its list, opens a node for each item as there is room, and gathers their results."""

from sagaplan.engine import events, machine
from sagaplan.engine.commands import Evaluated
from sagaplan.engine.machine import NodeStatus, Trigger
from sagaplan.engine.nodes import outcomes
from sagaplan.engine.nodes.state import ForEach, Node, detail_for
from sagaplan.engine.state import RunState, Scope
from sagaplan.plan.checked import CheckedStep, TaskStep, ToolStep


def start(run: RunState, node: Node, loop: ForEach) -> None:
    if loop.items is None or loop.unfinished:
        run.queue(node, Trigger.LIST)
    else:
        _iterate(run, node, loop)


def on_evaluated(run: RunState, node: Node, loop: ForEach, outcome: Evaluated) -> None:
    """Go on from working out the list, or from gathering the results."""
    if outcome.status != "done":
        outcomes.fail(run, node, outcome.failure)
    elif node.status is NodeStatus.GATHERING:
        outcomes.succeed(run, node, outcome.value)
    else:
        if loop.items is None:
            loop.items, loop.count = outcome.value, outcome.count
        _iterate(run, node, loop)


def _iterate(run: RunState, node: Node, loop: ForEach) -> None:
    machine.move(node, Trigger.ITERATE)
    node.started = run.now
    run.emit(events.StepStarted(step=node.id, tool=node.tool, items=loop.items, count=loop.count))
    run.scope_of(node).iterating.append(node.path.step)


def loop_of(run: RunState, step: str) -> ForEach | None:
    """The state of a step's `for_each`, while that has not ended."""
    node = run.nodes.get(step)
    return node.detail if node and isinstance(node.detail, ForEach) else None


def open_next_item(run: RunState, scope: Scope) -> bool:
    """Open the next item of the `for_each` whose turn it is. Returns whether anything changed."""
    for _ in range(len(scope.iterating)):
        name = scope.iterating.popleft()
        loop, step = loop_of(run, name), run.plan.steps[name]
        while loop and loop.next in loop.kept:
            loop.next += 1
        if loop is None or loop.halted or loop.next >= loop.count:
            close_if_idle(run, name)
            return True
        scope.iterating.append(name)
        if _is_mostly_idle(step) and loop.live - len(scope.staged.get(name, ())) >= run.max_parallel:
            continue
        item = run.add(Node(run.nodes[name].path.for_item(loop.next), detail_for(step)))
        loop.next += 1
        loop.live += 1
        run.queue(item, Trigger.BIND)
        return True
    return False


def _is_mostly_idle(step: CheckedStep) -> bool:
    """Such items seldom have a command in flight, so the limit on commands would not hold them back."""
    return isinstance(step, TaskStep) or (isinstance(step, ToolStep) and step.polling is not None)


def close_if_idle(run: RunState, step: str) -> None:
    """End a step's `for_each`, or gather its results, if it has no item left."""
    if (loop := loop_of(run, step)) is None:
        return
    node = run.nodes[step]
    has_more = loop.next < loop.count and not (loop.halted or node.withdrawn)
    if node.status is not NodeStatus.ITERATING or loop.live or has_more:
        return
    if loop.error:
        node.error = loop.error
        run.emit(events.StepFailed(step=node.id, tool=node.tool, error=loop.error))
        outcomes.finish(run, node, Trigger.FAIL)
    elif node.withdrawn:
        outcomes.skip(run, node, node.withdrawn)
    else:
        run.queue(node, Trigger.GATHER)
