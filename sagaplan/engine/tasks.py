"""The loop of a `task` step: a model call, then the tool calls that it asked for, until it has a result."""

from sagaplan.engine import endings
from sagaplan.engine.commands import RunModelTurn, Turn, task_call_id
from sagaplan.engine.state import Call, RunState, Stage
from sagaplan.engine.values import Failure
from sagaplan.plan.durations import format_duration


def think(run: RunState, call: Call) -> None:
    assert call.args and call.started is not None
    step, most = run.step_of(call), run.options.budget.task_turns
    turn = call.turn + 1
    taken = turn - call.spent
    if taken > most:
        endings.fail(run, call, Failure.of("STEP_BUDGET", f"The task had no result after {most} turns."))
    elif step.timeout and run.now - call.started > step.timeout:
        endings.fail(
            run,
            call,
            Failure.of("STEP_BUDGET", f"The task had no result in {format_duration(step.timeout)}."),
        )
    else:
        run.send(
            RunModelTurn(
                call=call.id,
                brief=call.args,
                tools=step.tools,
                turn=turn,
                last=taken == most,
                first=call.spent + 1,
            )
        )


def thought(run: RunState, call: Call, turn: Turn) -> None:
    call.turn += 1
    call.attempts += 1
    if turn.status != "done":
        endings.fail(run, call, turn.failure)
    elif turn.value is not None:
        endings.succeed(run, call, turn.value)
    elif strays := [one.tool for one in turn.calls if not _may_call(run, call, one.tool)]:
        endings.fail(run, call, Failure.of("FORBIDDEN", f"The task may not call {strays[0]!r}."))
    elif not turn.calls:
        run.queue(call, Stage.RUN)
    else:
        call.stage, call.awaited = Stage.TOOLS, len(turn.calls)
        for number, wanted in enumerate(turn.calls, 1):
            name = task_call_id(call.id, call.turn, number)
            child = Call(name, call.step, Stage.RUN, tool=wanted.tool, args=wanted.args, task=call.id)
            run.calls[name] = child
            policy = run.policy_of(child)
            run.queue(child, Stage.PREPARE if policy and policy.prepares else Stage.RUN)


def _may_call(run: RunState, call: Call, tool: str) -> bool:
    policy = run.accepted.policies.get(tool) if run.accepted else None
    return tool in run.step_of(call).tools and policy is not None and not policy.writes and not policy.gate


def tool_call_ended(run: RunState, child: Call) -> None:
    assert child.task
    del run.calls[child.id]
    task = run.calls.get(child.task)
    if task is None or task.stage is not Stage.TOOLS:
        return
    task.awaited -= 1
    if child.error and child.error.code == "BUDGET":
        endings.fail(run, task, child.error)
    elif not task.awaited:
        run.queue(task, Stage.RUN)
