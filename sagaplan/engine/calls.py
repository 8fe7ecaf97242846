"""One call's way forward: bind its arguments, prepare, wait for a person, run, poll."""

from sagaplan.engine import endings, requests, tasks
from sagaplan.engine.commands import Evaluate, Evaluated, Invoke, Outcome, Prepared, PrepareRequest, Turn
from sagaplan.engine.state import Call, Effect, RunState, Stage
from sagaplan.engine.values import Failure
from sagaplan.plan import limits
from sagaplan.plan.durations import format_duration


def dispatch(run: RunState, call: Call) -> None:
    """Do what the call was queued for."""
    step = run.step_of(call)
    if call.stage is Stage.PREPARE:
        assert call.args
        posed = call.tool is None
        run.send(
            PrepareRequest(call=call.id, args=call.args)
            if posed
            else requests.prepare_command(run, call, call.edits)
        )
    elif call.stage is not Stage.RUN:
        run.send(_evaluation(run, call))
    elif call.tool:
        invoke(run, call)
    elif step.kind == "task":
        _start(run, call)
        tasks.think(run, call)
    else:
        _start(run, call, seconds=step.wait)
        _sleep(run, call, step.wait or 0)


def _evaluation(run: RunState, call: Call) -> Evaluate:
    progress = run.steps[call.step]
    have = [need for need in run.graph.needs[call.step] if run.steps[need].has_result]
    base = Evaluate(
        call=call.id, step=call.step, part="call", have=have, items=progress.items, index=call.index
    )
    if call.stage in (Stage.LIST, Stage.GATHER):
        return base.model_copy(update={"part": call.stage.value, "items": None, "count": progress.count})
    if call.stage is Stage.UNTIL:
        return base.model_copy(update={"part": "until", "own": call.result})
    if not call.variant:
        return base
    option = endings.fallbacks(run, call.step)[call.variant - 1]
    return base.model_copy(
        update={"part": "fallback", "same_args": bool(option.tool) and option.args is None}
    )


def invoke(run: RunState, call: Call) -> None:
    step, policy = run.step_of(call), run.policy_of(call)
    assert call.tool and call.args and policy
    most = run.options.budget.tool_calls
    if not call.order and (call.started is None or call.result is not None):
        if run.tool_calls >= most:
            code = "LIMIT" if most == limits.CALLS else "BUDGET"
            error = Failure.of(code, f"The run has made the {most:,} tool calls that it may. Split the work.")
            endings.fail(run, call, error, spare=False)
            return
        run.tool_calls += 1
    call.result = None
    _start(run, call)
    tighter = (None, None) if call.task else (step.timeout, step.retry.attempts if step.retry else None)
    run.send(
        Invoke(
            call=call.id,
            tool=call.tool,
            policy=policy,
            key=run.key_of(call),
            attempt_policy=policy.attempt_policy.tightened(*tighter),
            args=call.args,
            prepared=call.prepared,
            final=call.digest is not None,
            spent=call.spent,
            order=call.order,
            revision=run.steps[call.step].revision,
            variant=call.variant,
        )
    )


def _start(run: RunState, call: Call, **more: object) -> None:
    if call.started is None:
        call.started = run.now
        run.tell("step_started", call, args=call.args, **more)


def _sleep(run: RunState, call: Call, seconds: float) -> None:
    call.stage = Stage.SLEEP
    run.sleepers += 1
    run.alarm(run.now + seconds, "wake", call.id)


def wake(run: RunState, call: Call) -> None:
    run.sleepers -= 1
    if call.tool:
        run.queue(call, Stage.RUN)
    else:
        endings.succeed(run, call, None)


def answered(run: RunState, call: Call, outcome: Outcome) -> None:
    if call.stage is Stage.RUN and run.writes(call):
        _wrote(run, call, outcome)
    elif outcome.status == "stopped":
        endings.skip(run, call, call.withdrawn or "Stopped.")
    elif outcome.status == "again":
        if call.stage is Stage.RUN and call.tool:
            call.spent = outcome.attempts
        run.queue(call, call.stage)
    elif isinstance(outcome, Turn):
        tasks.thought(run, call, outcome)
    elif isinstance(outcome, Prepared):
        _prepared(run, call, outcome)
    elif not isinstance(outcome, Evaluated):
        _read(run, call, outcome)
    elif call.stage is Stage.UNTIL:
        _polled(run, call, outcome)
    else:
        _bound(run, call, outcome)


def _bound(run: RunState, call: Call, outcome: Evaluated) -> None:
    step, policy = run.step_of(call), run.policy_of(call)
    if outcome.status == "skipped":
        endings.skip(run, call, outcome.reason)
    elif outcome.status != "done":
        endings.fail(run, call, outcome.failure, spare=outcome.cleared)
    elif call.variant and not call.tool:
        endings.succeed(run, call, outcome.value)
    elif barred := _barred(run, call):
        endings.fail(run, call, barred, spare=False)
    else:
        call.args = outcome.value
        shown = (
            step.approval or call.edits or (policy.gate or policy.prepares if policy else step.kind == "ask")
        )
        run.queue(call, Stage.PREPARE if shown else Stage.RUN)


def _barred(run: RunState, call: Call) -> Failure | None:
    if (policy := run.policy_of(call)) is None:
        return None
    if not run.options.actor.may_use(policy):
        return Failure.of("FORBIDDEN", f"{call.tool!r} needs the role {' or '.join(policy.roles)}.")
    for group in policy.requires:
        upstream = (run.steps[step].tools_done for step in run.graph.upstream(call.step))
        if not any(tool in group for tools in upstream for tool in tools):
            needed = " or ".join(map(repr, group))
            return Failure.of("PRECONDITION", f"{call.tool!r} requires {needed}, which has not succeeded.")
    return None


def _prepared(run: RunState, call: Call, outcome: Prepared) -> None:
    if outcome.status != "done":
        call.attempts = outcome.attempts
        endings.fail(run, call, outcome.failure)
        return
    call.args, call.prepared, call.digest = outcome.value, outcome.prepared, outcome.digest
    if not outcome.gated and (outcome.settled or not run.step_of(call).approval):
        run.queue(call, Stage.RUN)
    else:
        call.stage = Stage.STAGED
        run.steps[call.step].staged.append(call.id)
        run.staging[call.step] = True


def _read(run: RunState, call: Call, outcome: Outcome) -> None:
    call.attempts, call.spent = call.attempts + outcome.attempts, 0
    if outcome.status != "done":
        endings.fail(run, call, outcome.failure)
    elif run.step_of(call).until and not call.task:
        call.result = outcome.value
        run.queue(call, Stage.UNTIL)
    else:
        endings.succeed(run, call, outcome.value)


def _wrote(run: RunState, call: Call, outcome: Outcome) -> None:
    call.attempts = max(call.attempts, outcome.attempts)
    if outcome.status == "again":
        # Only the ledger knows whether it began, so it is asked even while the run is held or ending.
        call.spent = 1
        invoke(run, call)
    elif outcome.status == "done":
        endings.succeed(run, call, outcome.value)
    elif outcome.status == "stopped":
        call.effect = Effect.NONE
        endings.skip(run, call, call.withdrawn or "Stopped.")
    else:
        endings.fail(run, call, outcome.failure, unknown=outcome.status == "unknown")


def _polled(run: RunState, call: Call, outcome: Evaluated) -> None:
    assert call.started is not None
    step = run.step_of(call)
    left = call.started + step.within - run.now
    if outcome.status == "done":
        endings.succeed(run, call, call.result)
    elif outcome.status != "skipped":
        endings.fail(run, call, outcome.failure)
    elif left <= 0:
        message = f"After {format_duration(step.within)}, {outcome.reason}."
        endings.fail(run, call, Failure.of("UNTIL_TIMEOUT", message))
    else:
        run.tell("step_polled", call, reason=outcome.reason, attempts=call.attempts)
        _sleep(run, call, min(step.every, left))


def withdraw(run: RunState, call: Call, reason: str) -> None:
    """Stop a call that has not ended. A write that may have begun is left to end by itself."""
    if call.stage in (Stage.ENDED, Stage.UNDO):
        return
    call.withdrawn = reason
    if call.request:
        requests.close(run, run.requests[call.request], "withdrawn")
    if call.id in run.busy:
        if call.resolution is None:
            run.stops.append(call.id)
    elif call.stage is Stage.ATTENTION:
        endings.finish(run, call)
    elif call.stage is not Stage.ITEMS:
        if call.stage is Stage.SLEEP:
            run.sleepers -= 1
        endings.skip(run, call, reason)
