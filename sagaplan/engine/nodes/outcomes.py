"""The ways in which a node ends, pauses or falls back. Its scope hears of an end through `run.finished`."""

from sagaplan.engine import edits, events, ids, machine
from sagaplan.engine.legacy import Rule
from sagaplan.engine.machine import NodeStatus, Trigger
from sagaplan.engine.nodes.state import Block, ForEach, Node, TaskLoop, ToolCall, detail_for_fallback
from sagaplan.engine.state import RunState
from sagaplan.engine.values import Failure, Value
from sagaplan.plan.checked import CheckedStep, tool_of
from sagaplan.plan.model import Fallback

BY_A_PERSON = ("REJECTED", "APPROVAL_EXPIRED", "FORBIDDEN")
FINAL_CODES = (*BY_A_PERSON, "NO_APPROVER", "BUDGET")
"""These failures are someone's decision, so neither a fallback nor the replanner may go round them."""


def start(run: RunState, node: Node, seconds: float | None = None) -> None:
    """Report that the node's work has begun, unless that has been reported."""
    if node.started is None:
        node.started = run.now
        run.emit(events.StepStarted(step=node.id, tool=node.tool, args=node.args, seconds=seconds))


def succeed(run: RunState, node: Node, result: Value | None) -> None:
    node.error, node.result = None, result or Value()
    run.emit(
        events.StepDone(
            step=node.id,
            tool=node.tool,
            result=node.result,
            attempts=node.attempts,
            duration=_duration(run, node),
        )
    )
    finish(run, node, Trigger.SUCCEED)


def skip(run: RunState, node: Node, reason: str) -> None:
    node.error = node.result = None
    run.emit(events.StepSkipped(step=node.id, tool=node.tool, reason=reason))
    finish(run, node, Trigger.SKIP)


def fail(
    run: RunState,
    node: Node,
    error: Failure,
    *,
    unknown: bool = False,
    may_fall_back: bool = True,
    pause: bool = False,
    may_pause: bool = True,
) -> None:
    """`unknown` is for a write that may have had an effect, in whose place no fallback may run.

    `pause` asks for a person where the failure would otherwise lead to a rollback or a revision.
    """
    node.failed_in, node.result = node.status, None
    # A block's error names the step inside it that failed.
    own = {"step": node.id, "attempts": node.attempts, "duration": _duration(run, node)}
    node.error = error if node.status is NodeStatus.IN_BLOCK else error.model_copy(update=own)
    if may_fall_back and not unknown and fall_back(run, node):
        return
    event = events.StepUnknown if unknown else events.StepFailed
    run.emit(event(step=node.id, tool=node.tool, error=node.error, attempts=node.attempts))
    if may_pause and _needs_a_person(run, node, unknown, pause):
        machine.move(node, Trigger.PAUSE_UNKNOWN if unknown else Trigger.PAUSE)
        ask_for_attention(run, node)
    else:
        finish(run, node, Trigger.LOSE_OUTCOME if unknown else Trigger.FAIL)


def _needs_a_person(run: RunState, node: Node, unknown: bool, pause: bool) -> bool:
    if run.scope_of(node).ending or node.path.task:
        return False
    if unknown and run.may_be_left_out(node.path):
        # The run could otherwise complete without anyone knowing what became of the write.
        return True
    if run.on_failure == "continue":
        return False
    if pause or run.on_failure == "pause":
        return True
    policy = run.policy_of(node)
    rolls_back = run.on_failure == "compensate" or node.path.block is not None
    return unknown and not (rolls_back and policy is not None and policy.undo is not None)


def is_run_wide(run: RunState, error: Failure) -> bool:
    """Whether every other call would fail in the same way, so that going on without this one is no use."""
    spent = error.code == "LIMIT" and run.tool_calls >= run.options.budget.tool_calls
    return spent or error.code in ("BUDGET", "ALREADY_RETRIED")


def ask_for_attention(run: RunState, node: Node) -> None:
    """Call this once the node, or its compensation, has been paused."""
    node.withdrawn, node.attention_id = None, ids.attention_id(node.id, run.now)
    run.attention[node.id] = not run.may_be_left_out(node.path)
    retry = False if why_no_retry(run, node) else None
    run.emit(events.AttentionNeeded(step=node.id, tool=node.tool, error=node.error, retry=retry))


def why_no_retry(run: RunState, node: Node) -> str | None:
    """Why a person may not resolve this call with `retry`, if that is so."""
    if node.status is NodeStatus.PAUSED and node.failed_in is NodeStatus.IN_BLOCK:
        return f"The block {node.id!r} has stopped, and cannot go on in this run."
    cancelled = run.root.ending == "cancelled" and run.follows(Rule.WITHDRAWAL_IS_COMPLETE)
    if cancelled and node.status is NodeStatus.PAUSED_UNKNOWN:
        return f"The run was cancelled, so {node.id!r} is not called again."
    return None


def fallbacks(run: RunState, step: CheckedStep) -> list[Fallback]:
    """The step's own fallback, then its tool's. Variant n of a call is the n-th of these."""
    assert run.accepted
    policies = run.accepted.policies
    found = [step.fallback] if step.fallback else []
    if (tool := tool_of(step)) and policies[tool].fallback in policies:
        found.append(Fallback(tool=policies[tool].fallback))
    return found


def fall_back(run: RunState, node: Node) -> bool:
    """Let the next fallback take over a node that has failed with no effect. Returns whether one did."""
    assert node.error
    options, failed = fallbacks(run, run.step_of(node)), node.detail
    if (
        run.scope_of(node).ending
        or node.withdrawn
        or node.path.task
        or node.error.code in FINAL_CODES
        # After a reset, a block that was rolled back goes the same way again, and so on to its fallback.
        or (node.error.code == "ALREADY_COMPENSATED" and not isinstance(failed, Block))
        or (node.error.code == "REPEATED_ACTION" and run.follows(Rule.REPEAT_IS_FINAL))
        or node.variant >= len(options)
        or isinstance(failed, ForEach)
        or (_step_has_failed(run, node) and run.follows(Rule.WITHDRAWAL_IS_COMPLETE))
    ):
        return False
    scope = run.scopes.get(node.path.scope_id(fallback=node.variant > 0))
    if stands := scope and run.standing_in(scope):
        # The fallback would do a job of which a part has been done.
        message = f"{node.error.message} The fallback did not run, because the write {stands!r} still stands."
        node.error = node.error.model_copy(update={"message": message})
        return False
    option = options[node.variant]
    node.detail = detail_for_fallback(option)
    if option.tool:
        kept = failed.edits if isinstance(failed, ToolCall) and option.args is None else None
        if run.follows(Rule.EDITS_FOLLOW_ARGUMENTS):
            kept = edits.in_force(run.step_of(node), node, node.variant + 1)
        turns = failed.turns if isinstance(failed, TaskLoop) else 0
        node.detail = ToolCall(option.tool, edits=kept, task_turns=turns)
    node.variant += 1
    node.args = node.args_digest = node.started = None
    node.attempts = 0
    run.emit(events.StepDegraded(step=node.id, tool=node.tool, error=node.error, variant=node.variant))
    run.queue(node, Trigger.FALL_BACK)
    return True


def _step_has_failed(run: RunState, item: Node) -> bool:
    """Whether the other items were withdrawn while this one waited for a person."""
    whole = run.nodes.get(item.path.step_id)
    return (
        whole is not None and isinstance(loop := whole.detail, ForEach) and loop.halted and bool(loop.error)
    )


def finish(run: RunState, node: Node, trigger: Trigger) -> None:
    machine.move(node, trigger)
    report_end(run, node)


def report_end(run: RunState, node: Node) -> None:
    """Tell the scope that the node, or its compensation, has ended."""
    run.attention.pop(node.id, None)
    run.finished.append(node.id)


def _duration(run: RunState, node: Node) -> float:
    return 0.0 if node.started is None else round(run.now - node.started, 3)
