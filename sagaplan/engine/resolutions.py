"""What a person says about a call that needs attention, and what follows from it."""

from sagaplan.engine import compensation, events, machine
from sagaplan.engine.commands import Outcome, RecordResolution, ResolvedAs
from sagaplan.engine.decisions import Resolution, SignalResult, refusal, result_needed
from sagaplan.engine.machine import CompensationStatus, NodeStatus, Trigger
from sagaplan.engine.nodes import lifecycle, outcomes
from sagaplan.engine.nodes.state import Node, ToolCall
from sagaplan.engine.state import RunState
from sagaplan.engine.values import Value


def resolve(run: RunState, resolution: Resolution) -> None:
    node = run.nodes.get(resolution.step)
    if node is None or node.id not in run.attention or node.resolution:
        others = ", ".join([name for name in run.attention if name != resolution.step][:5])
        hint = f" These do: {others}." if others else ""
        _record(
            run, resolution, refusal("NOT_RESOLVABLE", f"Step {resolution.step!r} needs no attention.{hint}")
        )
    elif resolution.action == "done" and _lacks_result(run, node, resolution):
        _record(run, resolution, result_needed(node.id))
    elif finding := _finding(node, resolution):
        node.resolution = resolution
        call = node.detail if isinstance(node.detail, ToolCall) else None
        run.send(
            RecordResolution(
                call=node.id,
                finding=finding,
                tool=call.tool if call else None,
                key=run.key_of(node) if run.is_write(node) else None,
                variant=node.variant,
                args=node.args,
                prepared=call.prepared if call else None,
                result=None if resolution.result is None else Value(data=resolution.result),
            )
        )
    else:
        _apply(run, node, resolution, None)


def _lacks_result(run: RunState, node: Node, resolution: Resolution) -> bool:
    return not run.scope_of(node).ending and resolution.result is None and run.plan.is_read(node.path.step)


def _finding(node: Node, resolution: Resolution) -> ResolvedAs | None:
    """What the store must record before the run goes on."""
    if resolution.action == "done":
        return "undone" if node.compensation is CompensationStatus.PAUSED else "done"
    return "no_effect" if resolution.action == "fail" and node.status in machine.OUTCOME_UNKNOWN else None


def on_recorded(run: RunState, node: Node, outcome: Outcome) -> None:
    assert node.resolution
    resolution, node.resolution = node.resolution, None
    if outcome.status == "again":
        resolve(run, resolution)
    elif outcome.status == "done":
        _apply(run, node, resolution, outcome.value)
    else:
        _record(run, resolution, refusal(outcome.failure.code, outcome.failure.message))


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
        # What was done by hand, with no attempt of ours, is not ours to compensate.
        if node.failed_in is not NodeStatus.RUNNING or not node.attempts:
            machine.move_compensation(node, Trigger.ABANDON)
        outcomes.succeed(run, node, result)
    else:
        if resolution.action == "abandon":
            machine.move_compensation(node, Trigger.ABANDON)
        outcomes.finish(run, node, Trigger.GIVE_UP)


def _had_no_effect(run: RunState, node: Node) -> None:
    if node.compensation is CompensationStatus.PAUSED:
        machine.move_compensation(node, Trigger.DISMISS)
    if not outcomes.fall_back(run, node):
        run.emit(events.StepFailed(step=node.id, tool=node.tool, error=node.error, attempts=node.attempts))
        outcomes.finish(run, node, Trigger.FAIL)


def _apply_to_compensation(run: RunState, node: Node, resolution: Resolution) -> None:
    if resolution.action == "retry":
        node.call.compensation_retries_ordered += 1
        compensation.start(run, node)
    elif resolution.action == "done":
        compensation.succeed(run, node)
    else:
        machine.move_compensation(node, Trigger.ABANDON)
        outcomes.report_end(run, node)


def _record(run: RunState, resolution: Resolution, result: SignalResult) -> None:
    said = resolution.model_dump(include={"step", "id", "action", "by", "reason"})
    run.emit(events.ResolutionReceived(**said, **result.model_dump()))
