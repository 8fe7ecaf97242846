"""A tool call: whether it is allowed, calling it, and polling it under `until`."""

from collections.abc import Iterator
from typing import Any

from sagaplan.engine import events, machine
from sagaplan.engine.commands import Evaluated, Invoke, Outcome, Prepare
from sagaplan.engine.legacy import Rule
from sagaplan.engine.machine import Trigger
from sagaplan.engine.nodes import outcomes, wait
from sagaplan.engine.nodes.state import Node
from sagaplan.engine.state import RunState
from sagaplan.engine.values import Failure
from sagaplan.plan import limits
from sagaplan.plan.checked import Polling, ToolStep
from sagaplan.plan.durations import format_duration
from sagaplan.plan.policy import Policy


def policy_of(run: RunState, node: Node) -> Policy:
    policy = run.policy_of(node)
    assert policy
    return policy


def refusal(run: RunState, node: Node) -> Failure | None:
    """Why the tool's `roles` or `requires` forbid this call, if they do."""
    policy = policy_of(run, node)
    if not run.options.actor.may_use(policy):
        return Failure.of("FORBIDDEN", f"{node.tool!r} needs the role {' or '.join(policy.roles)}.")
    for group in policy.requires:
        if not any(tool in group for tool in _tools_upstream(run, node)):
            needed = " or ".join(map(repr, group))
            return Failure.of("PRECONDITION", f"{node.tool!r} requires {needed}, which has not succeeded.")
    return None


def _tools_upstream(run: RunState, node: Node) -> Iterator[str]:
    """The tools that have succeeded before this call, or before a block around it."""
    for path, scope in zip(node.path.ancestry, run.scopes_around(node.path), strict=True):
        graph = run.body_of(scope).graph
        for name in graph.members(graph.upstream[path.step]):
            yield from scope.steps[name].tools_done


def needs_preparing(run: RunState, node: Node) -> bool:
    policy = policy_of(run, node)
    return bool(node.call.edits or policy.gate or policy.prepares)


def generation_of(run: RunState, node: Node) -> int:
    """For the commands that release 0.1.0 sent without it."""
    return run.step_state_of(node).revision if run.follows(Rule.ONE_SAGA) else 0


def preparation(run: RunState, node: Node, edits: dict[str, Any] | None) -> Prepare:
    assert node.args
    policy = policy_of(run, node)
    return Prepare(
        call=node.id,
        tool=node.call.tool,
        policy=policy,
        key=run.key_of(node),
        attempt_policy=policy.attempt_policy,
        args=node.call.given or node.args,
        edits=edits,
        revision=generation_of(run, node),
    )


def invoke(run: RunState, node: Node) -> None:
    assert node.args
    call, step, policy = node.call, run.step_of(node), policy_of(run, node)
    # A node that still has a result is polling, and each look counts against the budget.
    is_new = not call.retries_ordered and (node.started is None or node.result is not None)
    if is_new and (error := _spend_budget(run)):
        outcomes.fail(run, node, error, may_fall_back=False)
        return
    node.result = None
    outcomes.start(run, node)
    # A task's `timeout` is for the task as a whole, and not for the calls that it makes.
    tighter = (None, None) if node.path.task else (step.timeout, step.attempts)
    run.send(
        Invoke(
            call=node.id,
            tool=call.tool,
            policy=policy,
            key=run.key_of(node),
            attempt_policy=policy.attempt_policy.tightened(*tighter),
            args=node.args,
            prepared=call.prepared,
            final=node.args_digest is not None,
            spent=call.spent,
            waited=call.waited,
            order=call.retries_ordered,
            revision=run.step_state_of(node).revision,
            variant=node.variant,
            given=call.given,
            scopes=run.scope_ids_around(node.path) if policy.writes else [],
        )
    )


def _spend_budget(run: RunState) -> Failure | None:
    most = run.options.budget.tool_calls
    if run.tool_calls >= most:
        code = "LIMIT" if most == limits.CALLS else "BUDGET"
        return Failure.of(code, f"The run has made the {most:,} tool calls that it may. Split the work.")
    run.tool_calls += 1
    return None


def on_outcome(run: RunState, node: Node, outcome: Outcome) -> None:
    """Go on from the outcome of an `Invoke`."""
    if outcome.status == "stopped":
        outcomes.skip(run, node, node.withdrawn or "Stopped.")
    elif run.is_write(node):
        _on_write(run, node, outcome)
    else:
        _on_read(run, node, outcome)


def _on_read(run: RunState, node: Node, outcome: Outcome) -> None:
    if outcome.status == "again":
        node.call.spent, node.call.waited = outcome.attempts, outcome.waited or node.call.waited
        run.queue(node)
        return
    node.attempts, node.call.spent, node.call.waited = node.attempts + outcome.attempts, 0, 0.0
    if outcome.status != "done":
        outcomes.fail(run, node, outcome.failure, pause=outcome.pause)
    elif polling_of(run, node):
        node.result = outcome.value
        run.queue(node, Trigger.CHECK)
    else:
        outcomes.succeed(run, node, outcome.value)


def _on_write(run: RunState, node: Node, outcome: Outcome) -> None:
    node.attempts = max(node.attempts, outcome.attempts)
    if outcome.status == "again":
        # Only the ledger knows whether it began, so it is asked even while the run is paused or ending.
        node.call.spent = 1
        invoke(run, node)
    elif outcome.status == "done":
        outcomes.succeed(run, node, outcome.value)
    else:
        outcomes.fail(run, node, outcome.failure, unknown=outcome.status == "unknown")


def polling_of(run: RunState, node: Node) -> Polling | None:
    step = run.step_of(node)
    return step.polling if isinstance(step, ToolStep) else None


def on_checked(run: RunState, node: Node, outcome: Evaluated) -> None:
    """Go on from the test of `until`, which is `skipped` while a condition is false."""
    polling = polling_of(run, node)
    assert polling and node.started is not None
    left = node.started + polling.within - run.now
    if outcome.status == "done":
        outcomes.succeed(run, node, node.result)
    elif outcome.status != "skipped":
        outcomes.fail(run, node, outcome.failure)
    elif left <= 0:
        message = f"After {format_duration(polling.within)}, {outcome.reason}."
        outcomes.fail(run, node, Failure.of("UNTIL_TIMEOUT", message))
    else:
        run.emit(
            events.StepPolled(step=node.id, tool=node.tool, reason=outcome.reason, attempts=node.attempts)
        )
        wait.sleep(run, node, min(polling.every, left))


def order_retry(run: RunState, node: Node) -> None:
    """Note a person's order. The ledger allows a new round of attempts for each one."""
    node.call.retries_ordered += 1
    node.call.spent = node.call.task_turns


def repeat_unknown(run: RunState, node: Node) -> None:
    """Call a write again at once, as it may be the rollback that waits for its outcome."""
    machine.move(node, Trigger.RUN)
    invoke(run, node)
