"""The ways in which a call ends. Its step hears of it through `run.finished`."""

from sagaplan.engine.state import Call, Effect, RunState, Stage
from sagaplan.engine.values import Failure, Value
from sagaplan.plan.model import Fallback

BY_A_PERSON = ("REJECTED", "APPROVAL_EXPIRED", "FORBIDDEN")
"""Neither a fallback nor the replanner may go round these."""


def succeed(run: RunState, call: Call, result: Value | None) -> None:
    call.error, call.result = None, result or Value()
    if run.writes(call) and not is_spread(run, call):
        call.effect = Effect.DONE
    run.tell("step_done", call, result=call.result, attempts=call.attempts, duration=_duration(run, call))
    finish(run, call)


def skip(run: RunState, call: Call, reason: str) -> None:
    call.error = call.result = None
    run.tell("step_skipped", call, reason=reason)
    finish(run, call)


def fail(run: RunState, call: Call, error: Failure, *, unknown: bool = False, spare: bool = True) -> None:
    """`spare` says whether a fallback may stand in."""
    call.failed_in, call.result = call.stage, None
    call.effect = Effect.UNKNOWN if unknown else Effect.NONE
    call.error = error.model_copy(
        update={"step": call.id, "attempts": call.attempts, "duration": _duration(run, call)}
    )
    if spare and not unknown and fall_back(run, call):
        return
    run.tell("step_unknown" if unknown else "step_failed", call, error=call.error, attempts=call.attempts)
    if _needs_a_person(run, call):
        call_for_attention(run, call)
    else:
        finish(run, call)


def _needs_a_person(run: RunState, call: Call) -> bool:
    if run.ending or call.task or run.on_failure == "continue":
        return False
    if run.on_failure == "pause":
        return True
    policy = run.policy_of(call)
    compensable = run.on_failure == "compensate" and policy is not None and policy.undo is not None
    return call.effect is Effect.UNKNOWN and not compensable


def call_for_attention(run: RunState, call: Call) -> None:
    call.stage, call.withdrawn = Stage.ATTENTION, None
    run.attention[call.id] = True
    run.tell("attention_needed", call, error=call.error)


def fallbacks(run: RunState, step_id: str) -> list[Fallback]:
    """The step's own fallback, then its tool's. Variant n of a call is the n-th of these."""
    assert run.accepted
    step, policies = run.graph.steps[step_id], run.accepted.policies
    found = [step.fallback] if step.fallback else []
    if step.tool and (spare := policies[step.tool].fallback) in policies:
        found.append(Fallback(tool=spare))
    return found


def fall_back(run: RunState, call: Call) -> bool:
    options = fallbacks(run, call.step)
    final = call.error is not None and call.error.code in (*BY_A_PERSON, "BUDGET", "ALREADY_COMPENSATED")
    if (
        run.ending
        or call.withdrawn
        or call.task
        or final
        or call.variant >= len(options)
        or is_spread(run, call)
    ):
        return False
    option = options[call.variant]
    call.variant += 1
    call.tool, call.started = option.tool, None
    call.args = call.prepared = call.digest = None
    call.attempts = call.order = call.spent = 0
    # What a person changed in the arguments holds for a fallback that takes the same ones.
    if option.tool is None or option.args is not None:
        call.edits = None
    run.tell("step_degraded", call, error=call.error, variant=call.variant)
    run.queue(call, Stage.BIND)
    return True


def is_spread(run: RunState, call: Call) -> bool:
    """Whether this stands for a whole `for_each`, and not for one of its items."""
    return call.index is None and call.task is None and run.step_of(call).for_each is not None


def finish(run: RunState, call: Call) -> None:
    call.stage = Stage.ENDED
    run.attention.pop(call.id, None)
    run.finished.append(call.id)


def _duration(run: RunState, call: Call) -> float:
    return 0.0 if call.started is None else round(run.now - call.started, 3)
