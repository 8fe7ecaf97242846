"""A `wait` step, and the durable sleep that it shares with polling."""

from sagaplan.engine import machine
from sagaplan.engine.machine import Trigger
from sagaplan.engine.nodes import outcomes
from sagaplan.engine.nodes.state import Node, Timer
from sagaplan.engine.state import RunState


def start(run: RunState, node: Node, timer: Timer) -> None:
    outcomes.start(run, node, timer.seconds)
    sleep(run, node, timer.seconds)


def sleep(run: RunState, node: Node, seconds: float) -> None:
    machine.move(node, Trigger.SLEEP)
    run.sleepers += 1
    run.set_alarm(run.now + seconds, "wake", node.id)


def wake(run: RunState, node: Node) -> None:
    """End a `wait`, or send a poll to look again."""
    run.sleepers -= 1
    if isinstance(node.detail, Timer):
        outcomes.succeed(run, node, None)
    else:
        run.queue(node, Trigger.RUN)
