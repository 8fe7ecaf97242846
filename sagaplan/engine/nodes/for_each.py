"""A `for_each` or a loop: it opens a node for each item as there is room, and gathers their results.

A loop is a `for_each` whose list grows. After each round it tests `repeat_while`, and may add another.
"""

from collections.abc import Collection

from sagaplan.engine import events, machine
from sagaplan.engine.commands import Evaluated
from sagaplan.engine.ids import CallPath
from sagaplan.engine.machine import NodeStatus, Trigger
from sagaplan.engine.nodes import outcomes
from sagaplan.engine.nodes.state import ForEach, Node, detail_for, detail_for_fallback
from sagaplan.engine.state import RunState
from sagaplan.engine.values import Failure
from sagaplan.plan.checked import CheckedStep, TaskStep, ToolStep


def start(run: RunState, node: Node, loop: ForEach) -> None:
    if run.step_of(node).repeat_while:
        loop.count = 1
        _iterate(run, node, loop)
    elif loop.items is None or loop.unfinished:
        run.queue(node, Trigger.LIST)
    else:
        _iterate(run, node, loop)


def on_evaluated(run: RunState, node: Node, loop: ForEach, outcome: Evaluated) -> None:
    """Go on from working out the list, from the test of `repeat_while`, or from gathering the results."""
    step = run.step_of(node)
    if outcome.status == "skipped":
        run.queue(node, Trigger.GATHER)
    elif outcome.status != "done":
        outcomes.fail(run, node, outcome.failure)
    elif node.status is NodeStatus.GATHERING:
        outcomes.succeed(run, node, outcome.value)
    elif not step.repeat_while:
        if loop.items is None:
            loop.items, loop.count = outcome.value, outcome.count
        _iterate(run, node, loop)
    elif loop.count >= step.max_rounds:
        message = f"repeat_while still holds after {loop.count:,} rounds. If that is right, raise max_rounds."
        outcomes.fail(run, node, Failure.of("LIMIT", message))
    else:
        loop.count += 1
        machine.move(node, Trigger.ITERATE)
        run.iterating.append(node.id)


def _iterate(run: RunState, node: Node, loop: ForEach) -> None:
    machine.move(node, Trigger.ITERATE)
    node.started = run.now
    count = None if loop.items is None else loop.count
    run.emit(events.StepStarted(step=node.id, tool=node.tool, items=loop.items, count=count))
    run.iterating.append(node.id)


def loop_of(run: RunState, step_id: str) -> ForEach | None:
    """The state of a step's `for_each`, while that has not ended."""
    node = run.nodes.get(step_id)
    return node.detail if node and isinstance(node.detail, ForEach) else None


def open_next_item(run: RunState, awaiting_rate: Collection[str]) -> bool:
    """Open the next item of the `for_each` whose turn it is. Returns whether anything changed."""
    for _ in range(len(run.iterating)):
        name = run.iterating.popleft()
        loop = loop_of(run, name)
        while loop and loop.next in loop.kept and loop.next < loop.count:
            loop.next += 1
        if loop is None or not _has_more(run.nodes[name], loop):
            close_if_idle(run, name)
            return True
        run.iterating.append(name)
        if is_full(run, name) or _has_enough_idle_items(run, run.nodes[name], loop, awaiting_rate):
            continue
        begin_call(run, run.nodes[name].path.for_item(loop.next))
        loop.next += 1
        loop.live += 1
        return True
    return False


def begin_call(run: RunState, path: CallPath) -> None:
    """Make the node of an item, a round, or a step that has neither."""
    step = run.plan.step_at(path.names)
    node = Node(path, detail_for(step))
    if step.fallback and (earlier := run.scopes.get(path.scope_id(fallback=True))) and earlier.has_writes:
        # Writes of its fallback stand from an earlier run. Its own way would do the same job again.
        node.detail, node.variant = detail_for_fallback(step.fallback), 1
        error = Failure(code="TOOL_FAILED", message="It failed in an earlier run, whose fallback goes on.")
        run.emit(events.StepDegraded(step=node.id, error=error, variant=1))
    run.queue(run.add(node), Trigger.BIND)


def _has_more(node: Node, loop: ForEach) -> bool:
    return loop.next < loop.count and not (loop.halted or node.withdrawn)


def is_full(run: RunState, step_id: str) -> bool:
    """Whether a `for_each` has as many items open as its own `max_parallel` allows."""
    loop = loop_of(run, step_id)
    most = loop and run.step_of(run.nodes[step_id]).max_parallel
    if not loop or not most or loop.live < most:
        return False
    # The other items go on while one that may be left out waits for a person.
    paths = (
        one for call, holds in run.attention.items() if not holds for one in run.nodes[call].path.ancestry
    )
    paused = {path.index for path in paths if path.step_id == step_id}
    return not run.step_of(run.nodes[step_id]).skips_failed_items or loop.live - len(paused) >= most


def _has_enough_idle_items(run: RunState, node: Node, loop: ForEach, awaiting_rate: Collection[str]) -> bool:
    busy = loop.live - len(run.staged.get(node.id, ()))
    step = run.step_of(node)
    if busy < run.max_parallel or step.max_parallel:
        return False
    around = (one.step_id for call in awaiting_rate for one in run.nodes[call].path.ancestry)
    return _is_mostly_idle(step) or node.id in around


def _is_mostly_idle(step: CheckedStep) -> bool:
    """Such items seldom have a command in flight, so the limit on commands would not hold them back."""
    return (
        isinstance(step, TaskStep)
        or (isinstance(step, ToolStep) and step.polling is not None)
        or step.lock is not None
        or any(_is_mostly_idle(inner) for body in step.bodies for inner in body.steps.values())
    )


def leaves_out(run: RunState, item: Node, loop: ForEach) -> bool:
    """Go on without a failed item if the step allows that. If not, `item.error` says why the step fails."""
    step, error = run.step_of(item), item.error
    assert error
    if not step.skips_failed_items or loop.error or item.withdrawn or outcomes.is_run_wide(run, error):
        return False
    loop.left_out += 1
    if step.max_failures is None or loop.left_out <= step.max_failures:
        run.emit(events.ItemLeftOut(step=item.id, tool=item.tool, error=error))
        return True
    loop.halted = True
    message = (
        f"{loop.left_out:,} of its items failed, and max_failures is {step.max_failures:,}. "
        f"The last was {error.step}: {error.message}"
    )
    details = {"cause": {"step": error.step, "code": error.code}}
    item.error = Failure.of("TOO_MANY_FAILURES", message, details).model_copy(
        update={"step": item.path.step_id}
    )
    return False


def close_if_idle(run: RunState, step_id: str) -> None:
    """End a step's `for_each`, or gather its results, if it has no item left."""
    if (loop := loop_of(run, step_id)) is None:
        return
    node = run.nodes[step_id]
    if node.status is not NodeStatus.ITERATING or loop.live or _has_more(node, loop):
        return
    if loop.error:
        node.error = loop.error
        run.emit(events.StepFailed(step=node.id, tool=node.tool, error=loop.error))
        outcomes.finish(run, node, Trigger.FAIL)
    elif node.withdrawn:
        outcomes.skip(run, node, node.withdrawn)
    elif loop.round_skipped and loop.count == 1:
        outcomes.skip(run, node, "Its first round was skipped.")
    elif run.step_of(node).repeat_while and not loop.round_skipped:
        run.queue(node, Trigger.LIST)
    else:
        run.queue(node, Trigger.GATHER)
