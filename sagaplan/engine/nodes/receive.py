"""A `receive` step. What is sent goes to the store, so the run only hears that it should look there."""

from sagaplan.engine import events, machine
from sagaplan.engine.commands import Collect, Outcome
from sagaplan.engine.machine import NodeStatus, Trigger
from sagaplan.engine.nodes import outcomes
from sagaplan.engine.nodes.state import Node, Receiver
from sagaplan.engine.state import RunState
from sagaplan.engine.values import Failure, Value
from sagaplan.plan.checked import ReceiveStep
from sagaplan.plan.durations import format_duration
from sagaplan.plan.jsondata import shorten


def look(run: RunState, node: Node, receiver: Receiver) -> None:
    timeout = run.step_of(node).timeout
    if node.started is None:
        receiver.deadline, receiver.listening = timeout and run.now + timeout, False
        if receiver.deadline:
            run.set_alarm(receiver.deadline, "deadline", node.id)
    outcomes.start(run, node)
    receiver.woken = False
    receiver.last_look = receiver.deadline is not None and run.now >= receiver.deadline
    run.send(Collect(call=node.id, args=node.args or Value(), last=receiver.last_look))


def on_outcome(run: RunState, node: Node, receiver: Receiver, outcome: Outcome) -> None:
    step = run.step_of(node)
    assert isinstance(step, ReceiveStep)
    if outcome.status == "done":
        outcomes.succeed(run, node, outcome.value)
    elif outcome.status != "skipped":
        outcomes.fail(run, node, outcome.failure)
    elif receiver.woken:
        run.queue(node)
    elif receiver.last_look:
        message = f"Nothing was received within {format_duration(step.timeout or 0)}."
        outcomes.fail(run, node, Failure.of("RECEIVE_TIMEOUT", message))
    else:
        machine.move(node, Trigger.LISTEN)
        if not receiver.listening:
            receiver.listening = True
            subject = shorten(step.subject, 500)
            run.emit(events.CallbackAwaited(step=node.id, subject=subject, expires_at=receiver.deadline))


def wake(run: RunState, call: str) -> None:
    """Look again, because a value may have come or the time is up."""
    node = run.nodes.get(call)
    if node and isinstance(node.detail, Receiver):
        node.detail.woken = True
        if node.status is NodeStatus.LISTENING:
            run.queue(node, Trigger.RUN)
