"""Compensation in reverse dependency order: a step's writes wait for those of every step that needed it."""

from heapq import heappop, heappush

from sagaplan.engine import endings, steps
from sagaplan.engine.commands import Compensate, Outcome
from sagaplan.engine.state import Call, Effect, RunState, Stage


def begin(run: RunState) -> None:
    if any(step.writes for step in run.steps.values()):
        run.tell("rollback_started", error=run.error)
    for name, step in run.steps.items():
        step.blockers = len(run.graph.dependants[name])
    run.undoing = run.revision + 1


def advance(run: RunState) -> bool:
    """Start the compensations whose turn has come. Returns whether the rollback is over."""
    assert run.undoing is not None
    while run.undoing >= 0 and not (run.undo_queue or run.busy or run.attention):
        run.undoing -= 1
        _release(run, list(run.steps))
    while run.undo_queue and len(run.busy) < steps.parallel(run):
        call = run.calls[heappop(run.undo_queue)[1]]
        compensate(run, call)
    return run.undoing < 0


def _release(run: RunState, names: list[str]) -> None:
    assert run.undoing is not None
    while names:
        name = names.pop()
        step = run.steps[name]
        if step.undo == "held" and not step.blockers and step.revision >= run.undoing:
            step.undo = "open"
            step.unsettled = sum(_take_up(run, run.calls[call]) for call in step.writes)
        if step.undo == "open" and not step.unsettled:
            step.undo = "cleared"
            _tell_of_spread(run, name)
            for need in run.graph.needs[name]:
                run.steps[need].blockers -= 1
                names.append(need)


def _tell_of_spread(run: RunState, name: str) -> None:
    step = run.steps[name]
    spread = step.has_result and step.writes and run.graph.steps[name].for_each is not None
    if spread and all(run.calls[call].effect is Effect.UNDONE for call in step.writes):
        run.tell("step_compensated", name, tool=run.graph.steps[name].tool)


def _take_up(run: RunState, call: Call) -> bool:
    """Queue a write's compensation, or call for a person. Returns whether it holds anything back."""
    policy = run.policy_of(call)
    if call.effect in (Effect.NONE, Effect.UNDONE) or call.abandoned or policy is None:
        return False
    if policy.undo:
        call.stage = Stage.UNDO
        heappush(run.undo_queue, (-call.ended, call.id))
    elif call.effect is Effect.UNKNOWN:
        endings.call_for_attention(run, call)
    return policy.undo is not None or call.effect is Effect.UNKNOWN


def reconsider(run: RunState, call: Call) -> None:
    """Go on from a write that has been compensated or resolved."""
    if not _take_up(run, call):
        run.steps[call.step].unsettled -= 1
        _release(run, [call.step])


def compensate(run: RunState, call: Call, *, anew: bool = True) -> None:
    policy = run.policy_of(call)
    assert call.tool and policy and policy.undo
    call.stage = Stage.UNDO
    if anew:
        run.tell("compensation_started", call, compensation=policy.undo.name)
    run.send(
        Compensate(
            call=call.id,
            tool=call.tool,
            policy=policy,
            key=run.key_of(call),
            attempt_policy=policy.undo.attempt_policy,
            order=call.undo_order,
        )
    )


def answered(run: RunState, call: Call, outcome: Outcome) -> None:
    if outcome.status == "again":
        compensate(run, call, anew=False)
    elif outcome.status == "done":
        undone(run, call)
    else:
        call.failed_in = Stage.UNDO
        call.error = outcome.failure.model_copy(update={"step": call.id, "attempts": outcome.attempts})
        run.tell("compensation_failed", call, error=call.error)
        endings.call_for_attention(run, call)


def undone(run: RunState, call: Call) -> None:
    call.effect = Effect.UNDONE
    run.tell("step_compensated", call)
    endings.finish(run, call)
