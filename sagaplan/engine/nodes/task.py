"""A `task` step: a model turn, then the tool calls that it asked for, until there is a result."""

from sagaplan.engine import bindings, machine
from sagaplan.engine.commands import RunModelTurn, Turn
from sagaplan.engine.legacy import Rule
from sagaplan.engine.machine import NodeStatus, Trigger
from sagaplan.engine.nodes import outcomes
from sagaplan.engine.nodes.state import Node, TaskLoop, ToolCall
from sagaplan.engine.state import RunState
from sagaplan.engine.values import Failure
from sagaplan.plan.checked import TaskStep
from sagaplan.plan.durations import format_duration


def _step_of(run: RunState, node: Node) -> TaskStep:
    step = run.step_of(node)
    assert isinstance(step, TaskStep)
    return step


def take_turn(run: RunState, node: Node, loop: TaskLoop) -> None:
    outcomes.start(run, node)
    assert node.args and node.started is not None
    step, most = _step_of(run, node), run.options.budget.task_turns
    turn = loop.turns + 1
    taken = turn - loop.turns_before_retry
    if taken > most:
        outcomes.fail(run, node, Failure.of("STEP_BUDGET", f"The task had no result after {most} turns."))
    elif step.timeout and run.now - node.started - loop.waited > step.timeout:
        message = f"The task had no result in {format_duration(step.timeout)}."
        outcomes.fail(run, node, Failure.of("STEP_BUDGET", message))
    else:
        first = loop.turns_before_retry + 1
        run.send(
            RunModelTurn(
                call=node.id,
                brief=node.args,
                tools=step.tools,
                turn=turn,
                last=taken == most,
                first=first,
                bindings=bindings.for_node(run, node) if run.follows(Rule.TASKS_CARRY_BINDINGS) else None,
            )
        )


def on_turn(run: RunState, node: Node, turn: Turn) -> None:
    loop = node.detail
    assert isinstance(loop, TaskLoop)
    loop.turns += 1
    loop.waited += turn.waited
    node.attempts += 1
    if turn.status != "done":
        outcomes.fail(run, node, turn.failure, pause=turn.pause)
    elif turn.value is not None:
        outcomes.succeed(run, node, turn.value)
    elif forbidden := [one.tool for one in turn.calls if not _may_call(run, node, one.tool)]:
        outcomes.fail(run, node, Failure.of("FORBIDDEN", f"The task may not call {forbidden[0]!r}."))
    elif not turn.calls:
        run.queue(node)
    else:
        machine.move(node, Trigger.CALL_TOOLS)
        loop.awaited = len(turn.calls)
        for number, wanted in enumerate(turn.calls, 1):
            path = node.path.for_task_call(loop.turns, number)
            child = run.add(Node(path, ToolCall(wanted.tool), args=wanted.args))
            policy = run.policy_of(child)
            run.queue(child, Trigger.PREPARE if policy and policy.prepares else Trigger.RUN)


def _may_call(run: RunState, node: Node, tool: str) -> bool:
    policy = run.accepted.policies.get(tool) if run.accepted else None
    return tool in _step_of(run, node).tools and policy is not None and not policy.writes and not policy.gate


def on_tool_call_ended(run: RunState, child: Node) -> None:
    """A failed call is only reported to the model, unless it failed for the run's budget."""
    del run.nodes[child.id]
    node = run.nodes.get(str(child.path.task))
    if node is None or node.status is not NodeStatus.CALLING_TOOLS:
        return
    assert isinstance(node.detail, TaskLoop)
    node.detail.awaited -= 1
    if child.error and child.error.code == "BUDGET":
        outcomes.fail(run, node, child.error)
    elif not node.detail.awaited:
        run.queue(node, Trigger.RUN)
