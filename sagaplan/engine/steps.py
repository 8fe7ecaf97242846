"""Steps: when each starts or is skipped, and how a `for_each` spreads into calls."""

from sagaplan.engine import endings, requests
from sagaplan.engine.commands import AcceptedPlan, Evaluated, Inheritance, KeptCalls
from sagaplan.engine.state import Call, Effect, RunState, Stage, StepRun, call_id
from sagaplan.plan import limits


def install(run: RunState, accepted: AcceptedPlan) -> None:
    """Take on a plan or a revision of it. Steps that have started stay as they are."""
    passed = [name for name, step in run.steps.items() if step.failed]
    if run.accepted:
        accepted = accepted.model_copy(update={"policies": accepted.policies | run.accepted.policies})
    run.accepted = accepted.model_copy(update={"inheritance": None})
    run.revision += 1
    vars(run).pop("graph", None)
    started = {name: step for name, step in run.steps.items() if step.started}
    run.steps = {name: started.get(name) or StepRun(run.revision) for name in run.graph.steps}
    if accepted.inheritance:
        _inherit(run, accepted.inheritance)
        passed = accepted.inheritance.passed
    run.startable.clear()
    for name, step in run.steps.items():
        step.waiting_for = sum(not run.steps[need].ended for need in run.graph.needs[name])
        if step.due:
            run.startable.append(name)
    run.unended = sum(not step.ended for step in run.steps.values())
    run.tell(
        "plan_accepted",
        revision=run.revision,
        source=accepted.source,
        reasoning=accepted.plan.reasoning and accepted.plan.reasoning[:2000],
        passed=passed,
        plan=accepted.stored,
        inputs=accepted.inputs,
    )


def _inherit(run: RunState, inheritance: Inheritance) -> None:
    for name, (items, count) in inheritance.lists.items():
        run.steps[name].items, run.steps[name].count = items, count
    for kept in inheritance.kept:
        step = run.steps[kept.step]
        if kept.indices is None:
            step.started = step.inherited = True
        else:
            step.kept |= dict.fromkeys(kept.indices, True)
        _inherit_calls(run, kept)
    for name in inheritance.passed:
        run.steps[name].started = run.steps[name].ended = run.steps[name].failed = True


def _inherit_calls(run: RunState, kept: KeptCalls) -> None:
    if kept.tool and (kept.indices or run.graph.steps[kept.step].for_each is None):
        run.steps[kept.step].tools_done.append(kept.tool)
    if kept.salt is None:
        return
    indices: list[int | None] = [*kept.indices] if kept.indices else [None]
    for index in indices:
        call = Call(
            call_id(kept.step, index), kept.step, Stage.ENDED, index, kept.tool, kept.variant, kept.salt
        )
        call.effect = Effect.DONE
        run.calls[call.id] = call
        remember_write(run, call)


def remember_write(run: RunState, call: Call) -> None:
    if not call.ended:
        run.writes_ended += 1
        call.ended = run.writes_ended
        run.steps[call.step].writes.append(call.id)


def start(run: RunState, name: str) -> None:
    step, definition = run.steps[name], run.graph.steps[name]
    step.started = True
    if step.inherited:
        # It has its result already, but what follows it must still follow the steps before it.
        failed = any(run.steps[need].failed for need in run.graph.needs[name])
        end(run, name, has_result=not failed, failed=failed)
        return
    if blocked := _blocked(run, name):
        reason, failed = blocked
        run.tell("step_skipped", name, tool=definition.tool, reason=reason)
        end(run, name, has_result=False, failed=failed)
        return
    run.calls[name] = call = Call(name, name, Stage.BIND, tool=definition.tool)
    if step.items is not None:
        listed(run, call, Evaluated(value=step.items, count=step.count))
    else:
        run.queue(call, Stage.BIND if definition.for_each is None else Stage.LIST)


def _blocked(run: RunState, name: str) -> tuple[str, bool] | None:
    """Say why a step cannot run, and whether a failure is behind that."""
    for need in run.graph.steps[name].after:
        if run.steps[need].failed:
            return f"It comes after {need!r}, which did not succeed.", True
    lacking = [roots for roots in run.graph.choices(name) if not any(run.steps[r].has_result for r in roots)]
    if not lacking:
        return None
    failed = any(run.steps[root].failed for roots in lacking for root in roots)
    return f"It refers to {' and '.join(map(repr, lacking[0]))}, which has no result.", failed


def end(run: RunState, name: str, *, has_result: bool, failed: bool) -> None:
    step = run.steps[name]
    step.ended, step.has_result, step.failed = True, has_result, failed
    step.items, step.kept, step.staged = None, {}, []
    run.unended -= 1
    for dependant in run.graph.dependants[name]:
        waiting = run.steps[dependant]
        waiting.waiting_for -= 1
        if waiting.due:
            run.startable.append(dependant)


def parallel(run: RunState) -> int:
    return min(run.accepted.plan.max_parallel, limits.PARALLEL) if run.accepted else 1


def listed(run: RunState, whole: Call, outcome: Evaluated) -> None:
    step = run.steps[whole.step]
    step.items, step.count = outcome.value, outcome.count
    whole.stage, whole.started = Stage.ITEMS, run.now
    run.tell("step_started", whole, items=step.items, count=step.count)
    run.spreading.append(whole.step)


def open_an_item(run: RunState) -> bool:
    """Open the next item of the `for_each` whose turn it is. Returns whether anything changed."""
    for _ in range(len(run.spreading)):
        name = run.spreading.popleft()
        step, definition = run.steps[name], run.graph.steps[name]
        while step.next in step.kept:
            step.next += 1
        if step.halted or step.ended or step.next >= step.count:
            close_spread(run, name)
            return True
        run.spreading.append(name)
        # Items that poll or think are mostly idle, so the limit on commands would not hold them back.
        if (definition.until or definition.task) and step.live - len(step.staged) >= parallel(run):
            continue
        item = Call(call_id(name, step.next), name, Stage.BIND, step.next, definition.tool)
        run.calls[item.id] = item
        step.next += 1
        step.live += 1
        run.queue(item, Stage.BIND)
        return True
    return False


def close_spread(run: RunState, name: str) -> None:
    """End a `for_each`, or gather its results, if none of its items is left."""
    step, whole = run.steps[name], run.calls.get(name)
    if whole is None or whole.stage is not Stage.ITEMS or step.live:
        return
    if not (step.halted or whole.withdrawn or step.next >= step.count):
        return
    if step.error:
        whole.error = step.error
        run.tell("step_failed", whole, error=step.error)
        endings.finish(run, whole)
    elif whole.withdrawn:
        endings.skip(run, whole, whole.withdrawn)
    else:
        run.queue(whole, Stage.GATHER)


def open_requests(run: RunState) -> None:
    for name in [name for name in run.staging if _all_prepared(run, name)]:
        step = run.steps[name]
        staged = [call for call in map(run.calls.get, step.staged) if call and call.stage is Stage.STAGED]
        for call in sorted(staged, key=lambda call: call.index or 0):
            requests.ask_about_call(run, call)
        step.staged = []
        del run.staging[name]


def _all_prepared(run: RunState, name: str) -> bool:
    if name in run.spreading:
        return False
    moving = map(run.calls.get, (*run.busy, *run.ready))
    return not any(
        call and call.step == name and call.stage in (Stage.BIND, Stage.PREPARE) for call in moving
    )
