"""What a person says about a call that needs attention, and what follows from it."""

from sagaplan.engine import blocks, compensation, events, machine
from sagaplan.engine.commands import Outcome, RecordResolution, Resolved, ResolvedAs
from sagaplan.engine.decisions import Resolution, SignalResult, refusal, result_needed, stale_resolution
from sagaplan.engine.legacy import Rule
from sagaplan.engine.machine import CompensationStatus, NodeStatus, Trigger
from sagaplan.engine.nodes import block, lifecycle, outcomes, tool
from sagaplan.engine.nodes.state import Node, ToolCall
from sagaplan.engine.state import RunState
from sagaplan.engine.values import Value


def resolve(run: RunState, resolution: Resolution) -> None:
    if objection := _objection(run, resolution):
        _record(run, resolution, objection)
        return
    node = run.nodes[resolution.step]
    if (finding := _finding(run, node, resolution)) is None:
        _apply(run, node, resolution, None)
        return
    node.resolution = resolution
    call = node.detail if isinstance(node.detail, ToolCall) else None
    run.send(
        RecordResolution(
            call=node.id,
            finding=finding,
            tool=call.tool if call else None,
            key=run.key_of(node) if run.is_write(node) or _stands_for_a_write(run, node) else None,
            variant=node.variant,
            args=node.args,
            prepared=call.prepared if call else None,
            result=None if resolution.result is None else Value(data=resolution.result),
            revision=tool.generation_of(run, node),
        )
    )


def _objection(run: RunState, resolution: Resolution) -> SignalResult | None:
    node, name = run.nodes.get(resolution.step), repr(resolution.step)
    if node is None or node.id not in run.attention or node.resolution:
        others = ", ".join([other for other in run.attention if other != resolution.step][:5])
        return refusal(
            "NOT_RESOLVABLE", f"Step {name} needs no attention.{others and f' These do: {others}.'}"
        )
    if resolution.attention_id and node.attention_id and resolution.attention_id != node.attention_id:
        return stale_resolution(node.id)
    if resolution.action == "done" and _lacks_result(run, node, resolution):
        return result_needed(node.id)
    if resolution.action == "retry" and (reason := outcomes.why_no_retry(run, node)):
        return refusal("NOT_RESOLVABLE", f"{reason} Say done, fail or abandon.")
    return None


def _stands_for_a_write(run: RunState, node: Node) -> bool:
    """Whether a person who does this node's work makes the step's write, though the node is no write itself.

    That is so for a `for_each` that got no list, for a write's fallback that only reads, and for a block.
    """
    writes = run.may_write(run.step_of(node))
    return (
        writes and node.failed_in is not NodeStatus.GATHERING and run.follows(Rule.LEDGER_HEARS_RESOLUTIONS)
    )


def _lacks_result(run: RunState, node: Node, resolution: Resolution) -> bool:
    return not run.scope_of(node).ending and resolution.result is None and run.plan.is_read(node.path.names)


def _finding(run: RunState, node: Node, resolution: Resolution) -> ResolvedAs | None:
    """What the store must hear before the run goes on."""
    undoing = node.compensation is CompensationStatus.PAUSED
    if resolution.action == "retry":
        return None
    if resolution.action == "done":
        return "undone" if undoing else "done"
    if resolution.action == "fail" and node.status in machine.OUTCOME_UNKNOWN:
        return "no_effect"
    if run.has_effect(node) and run.follows(Rule.LEDGER_HEARS_RESOLUTIONS):
        return "undo_given_up" if undoing else "given_up"
    return None


def on_recorded(run: RunState, node: Node, outcome: Outcome) -> None:
    assert node.resolution
    resolution, node.resolution = node.resolution, None
    if outcome.status == "again":
        resolve(run, resolution)
    elif isinstance(outcome, Resolved) and outcome.overruled:
        _follow_ledger(run, node, resolution, outcome.value)
    elif outcome.status == "done":
        _apply(run, node, resolution, outcome.value)
    else:
        _record(run, resolution, refusal(outcome.failure.code, outcome.failure.message))


def _follow_ledger(run: RunState, node: Node, resolution: Resolution, result: Value | None) -> None:
    """An attempt that was taken for lost has succeeded after all, and the person did not know."""
    undone = _finding(run, node, resolution) == "undo_given_up"
    what = f"The compensation of {node.id!r}" if undone else f"The write {node.id!r}"
    message = f"{what} has since succeeded, and the ledger has recorded that. The run goes on from there."
    _record(run, resolution, refusal("CONFLICT", message))
    del run.attention[node.id]
    if undone:
        compensation.succeed(run, node)
    elif node.compensation is CompensationStatus.PAUSED:
        # The compensation failed without the result, which it can now be given.
        run.emit(events.StepDone(step=node.id, tool=node.tool, result=result or Value()))
        machine.move(node, Trigger.SUCCEED)
        _retry_compensation(run, node)
    else:
        outcomes.succeed(run, node, result)


def _apply(run: RunState, node: Node, resolution: Resolution, result: Value | None) -> None:
    message = f"Resolved {node.id!r}: {resolution.action}."
    _record(run, resolution, SignalResult(outcome="accepted", message=message))
    del run.attention[node.id]
    if resolution.action == "fail" and node.status in machine.OUTCOME_UNKNOWN:
        _had_no_effect(run, node)
    elif node.compensation is CompensationStatus.PAUSED:
        _apply_to_compensation(run, node, resolution)
    elif resolution.action == "retry":
        lifecycle.retry(run, node)
    elif resolution.action == "done":
        if _done_by_hand(run, node):
            machine.move_compensation(node, Trigger.ABANDON)
        outcomes.succeed(run, node, result)
    elif resolution.action == "abandon":
        machine.move_compensation(node, Trigger.ABANDON)
        if node.failed_in is NodeStatus.IN_BLOCK and (inner := block.scope_of(run, node)):
            inner.keep = True
        outcomes.finish(run, node, Trigger.GIVE_UP)
    elif not (node.failed_in is NodeStatus.IN_BLOCK and blocks.roll_back_on_order(run, node)):
        outcomes.finish(run, node, Trigger.GIVE_UP)


def _done_by_hand(run: RunState, node: Node) -> bool:
    """Whether no attempt of ours can have had the effect. Then it is not ours to compensate."""
    if run.follows(Rule.LEDGER_HEARS_RESOLUTIONS):
        return node.status is NodeStatus.PAUSED
    return node.failed_in is not NodeStatus.RUNNING or not node.attempts


def _had_no_effect(run: RunState, node: Node) -> None:
    if node.compensation is CompensationStatus.PAUSED:
        machine.move_compensation(node, Trigger.DISMISS)
    if not outcomes.fall_back(run, node):
        run.emit(events.StepFailed(step=node.id, tool=node.tool, error=node.error, attempts=node.attempts))
        outcomes.finish(run, node, Trigger.FAIL)


def _apply_to_compensation(run: RunState, node: Node, resolution: Resolution) -> None:
    if resolution.action == "retry":
        _retry_compensation(run, node)
    elif resolution.action == "done":
        compensation.succeed(run, node)
    else:
        machine.move_compensation(node, Trigger.ABANDON)
        outcomes.report_end(run, node)


def _retry_compensation(run: RunState, node: Node) -> None:
    node.call.compensation_retries_ordered += 1
    compensation.start(run, node)


def _record(run: RunState, resolution: Resolution, result: SignalResult) -> None:
    said = resolution.model_dump(include={"step", "id", "action", "by", "reason"})
    run.emit(events.ResolutionReceived(**said, **result.model_dump()))
