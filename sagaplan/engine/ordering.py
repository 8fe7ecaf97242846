"""The order of a scope's steps: which are due, and which cannot run for lack of what they need."""

from collections import deque
from collections.abc import Callable

from sagaplan.engine import bindings
from sagaplan.engine.ids import CallPath
from sagaplan.engine.legacy import Rule
from sagaplan.engine.machine import StepPhase
from sagaplan.engine.state import RunState, Scope, StepState
from sagaplan.plan.checked import CheckedStep


def schedule(run: RunState, scope: Scope) -> None:
    """Work out what each step waits for, once the scope has been given its steps or a revision of them."""
    needs = run.body_of(scope).graph.needs
    for name, state in scope.steps.items():
        state.waiting_for = sum(not scope.steps[need].ended for need in needs[name])
        if scope.frontier is not None and not state.started and state.revision > scope.frontier:
            state.waiting_for += 1
    if scope is run.root:
        run.startable = deque(step for step in run.startable if CallPath.parse(step).block)
    for name in scope.steps:
        queue_if_due(run, scope, name)
    scope.unended = sum(not state.ended for state in scope.steps.values())


def queue_if_due(run: RunState, scope: Scope, name: str) -> None:
    state = scope.steps[name]
    if state.due and is_kept(run, state):
        run.startable.appendleft(scope.path_of(name).id)
    elif state.due:
        run.startable.append(scope.path_of(name).id)


def is_kept(run: RunState, state: StepState) -> bool:
    """Kept steps take their turn before others start, as one of them may be waiting for a reflection."""
    return state.phase is StepPhase.INHERITED and run.follows(Rule.ONE_SAGA)


def why_blocked(
    run: RunState, scope: Scope, step: CheckedStep, has_failed: Callable[[StepState], bool]
) -> tuple[str, bool] | None:
    """Say why a step cannot run, and whether a failure is behind that."""
    steps = {name: bindings.scope_with(run, scope, name).steps[name] for name in step.uses}
    failed = {name for name, need in steps.items() if has_failed(need) or need.behind_failure}
    for need in step.after:
        if need in failed:
            return f"It comes after {need!r}, which {_fault(steps[need], 'did not succeed')}.", True
    usable = {name for name, need in steps.items() if need.has_result} - failed
    if not (lacking := [roots for roots in step.alternatives() if usable.isdisjoint(roots)]):
        return None
    reason = f"It refers to {' and '.join(map(repr, lacking[0]))}, which "
    behind_failure = not all(map(failed.isdisjoint, lacking))
    return f"{reason}{_fault(steps[lacking[0][0]], 'has no result')}.", behind_failure


def _fault(need: StepState, otherwise: str) -> str:
    return "follows a step that failed" if need.behind_failure else otherwise
