"""A person's word on a call that needs attention."""

from typing import Literal

from sagaplan.engine import calls, endings, rollback
from sagaplan.engine.commands import Outcome, RecordResolution
from sagaplan.engine.decisions import Resolution, SignalResult, refusal, result_needed
from sagaplan.engine.state import Call, Effect, RunState, Stage
from sagaplan.engine.values import Value


def resolve(run: RunState, resolution: Resolution) -> None:
    call = run.calls.get(resolution.step)
    if call is None or call.id not in run.attention or call.resolution:
        others = ", ".join([name for name in run.attention if name != resolution.step][:5])
        hint = f" These do: {others}." if others else ""
        _record(
            run, resolution, refusal("NOT_RESOLVABLE", f"Step {resolution.step!r} needs no attention.{hint}")
        )
    elif resolution.action == "done" and _lacks_result(run, call, resolution):
        _record(run, resolution, result_needed(call.id))
    elif finding := _finding(call, resolution):
        call.resolution = resolution
        writes = run.writes(call) and not endings.is_spread(run, call)
        run.send(
            RecordResolution(
                call=call.id,
                finding=finding,
                tool=None if endings.is_spread(run, call) else call.tool,
                key=run.key_of(call) if writes else None,
                variant=call.variant,
                args=call.args,
                prepared=call.prepared,
                result=None if resolution.result is None else Value(data=resolution.result),
            )
        )
    else:
        _apply(run, call, resolution, None)


def _lacks_result(run: RunState, call: Call, resolution: Resolution) -> bool:
    return not run.ending and resolution.result is None and run.graph.is_read(call.step)


def _finding(call: Call, resolution: Resolution) -> Literal["done", "no_effect", "undone"] | None:
    """What the store must hear before the run goes on."""
    if resolution.action == "done":
        return "undone" if call.failed_in is Stage.UNDO else "done"
    return "no_effect" if resolution.action == "fail" and call.effect is Effect.UNKNOWN else None


def settled(run: RunState, call: Call, outcome: Outcome) -> None:
    assert call.resolution
    resolution, call.resolution = call.resolution, None
    if outcome.status == "again":
        resolve(run, resolution)
    elif outcome.status == "done":
        _apply(run, call, resolution, outcome.value)
    else:
        _record(run, resolution, refusal(outcome.failure.code, outcome.failure.message))


def _apply(run: RunState, call: Call, resolution: Resolution, result: Value | None) -> None:
    _record(
        run,
        resolution,
        SignalResult(outcome="accepted", message=f"Resolved {call.id!r}: {resolution.action}."),
    )
    del run.attention[call.id]
    undoing = call.failed_in is Stage.UNDO
    if resolution.action == "retry":
        _retry(run, call)
    elif resolution.action == "done" and undoing:
        rollback.undone(run, call)
    elif resolution.action == "done":
        # What was done by hand, with no attempt of ours, is not ours to undo.
        call.abandoned = call.failed_in is not Stage.RUN or not call.attempts
        endings.succeed(run, call, result)
    elif resolution.action == "fail" and call.effect is Effect.UNKNOWN:
        call.effect = Effect.NONE
        if not endings.fall_back(run, call):
            run.tell("step_failed", call, error=call.error, attempts=call.attempts)
            endings.finish(run, call)
    else:
        call.abandoned = undoing or resolution.action == "abandon"
        endings.finish(run, call)


def _retry(run: RunState, call: Call) -> None:
    if call.failed_in is Stage.UNDO:
        call.undo_order += 1
        rollback.compensate(run, call)
        return
    call.order += 1
    call.started, call.spent = None, call.turn
    if call.effect is Effect.UNKNOWN:
        call.stage = Stage.RUN
        calls.invoke(run, call)
    elif call.failed_in in (Stage.LIST, Stage.GATHER, Stage.RUN):
        run.queue(call, call.failed_in)
    else:
        run.queue(call, Stage.RUN if call.failed_in in (Stage.UNTIL, Stage.TOOLS) else Stage.BIND)


def _record(run: RunState, resolution: Resolution, finding: SignalResult) -> None:
    said = resolution.model_dump(include={"id", "action", "by", "reason"})
    run.tell("resolution", resolution.step, **said, **finding.model_dump())
