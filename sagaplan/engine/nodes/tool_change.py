"""A call whose tool has changed since the plan was accepted. That alone never rolls a run back."""

from sagaplan.engine.commands import Outcome, ToolChange
from sagaplan.engine.machine import NodeStatus, Trigger
from sagaplan.engine.nodes import outcomes, tool
from sagaplan.engine.nodes.state import Node, ToolCall
from sagaplan.engine.state import RunState

_MOST_POLICIES = 3
"""During a deploy, old and new workers could hand a call back and forth for ever."""


def on_outcome(run: RunState, node: Node, outcome: Outcome, change: ToolChange) -> None:
    """Start the call over under its tool's present policy, or else wait for a person."""
    unknown, call = outcome.status == "unknown", node.detail
    node.attempts = max(node.attempts, outcome.attempts)
    starts_over = isinstance(call, ToolCall) and not unknown
    if isinstance(call, ToolCall) and starts_over:
        node.args_digest = call.prepared = None
        if change.policy and call.policies_adopted < _MOST_POLICIES and not node.withdrawn:
            call.policy, call.policies_adopted = change.policy, call.policies_adopted + 1
            if node.status is NodeStatus.RUNNING:
                tool.order_retry(run, node)
            run.queue(node, Trigger.BIND)
            return
        call.policies_adopted = 0
    outcomes.fail(run, node, outcome.failure, unknown=unknown, may_fall_back=False, pause=True)
    if starts_over:
        # A person's `retry` works the arguments out again, since they may now mean something else.
        node.failed_in = NodeStatus.BINDING
