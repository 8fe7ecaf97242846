"""What happens next: timers, the next step, the next command, and the end of the run."""

from collections.abc import Collection
from heapq import heappop

from sagaplan.engine import approvals, bindings, blocks, compensation, machine, replanning, resume, scope
from sagaplan.engine.commands import CallPlanner
from sagaplan.engine.ids import RUN, CallPath
from sagaplan.engine.machine import NodeStatus, ScopeStatus, Trigger
from sagaplan.engine.nodes import for_each, lifecycle, receive, wait
from sagaplan.engine.ordering import is_kept
from sagaplan.engine.state import RunState
from sagaplan.engine.values import Failure
from sagaplan.plan import limits
from sagaplan.plan.durations import format_duration

MODEL_PLAN_SECONDS = 86_400.0
"""The working time that a model's plan gets when the budget does not say."""


def time_limits(run: RunState) -> list[tuple[float, str, str]]:
    """When the run's deadline and its budget of time fall due, each with its error's code and message."""
    found = []
    if run.accepted and (timeout := run.accepted.plan.timeout):
        message = f"The run passed its deadline of {format_duration(timeout)}."
        found.append((run.began + timeout, "DEADLINE", message))
    if run.busy and (time := run.options.budget.time or (MODEL_PLAN_SECONDS if run.by_model else None)):
        message = f"The run spent its budget of {format_duration(time)}."
        found.append((run.now + time - run.worked, "BUDGET", message))
    return found


def enforce_time_limits(run: RunState) -> None:
    for due, code, message in time_limits(run):
        if due <= run.now:
            scope.stop(run, run.root, "failed", Failure.of(code, message))


def fire_timers(run: RunState) -> None:
    while run.alarms and run.alarms[0][0] <= run.now and not run.root.ending:
        _, kind, subject = heappop(run.alarms)
        if kind == "expire":
            approvals.expire(run, run.requests[subject])
        elif (node := run.nodes.get(subject)) and kind == "deadline":
            blocks.on_deadline(run, node)
            receive.wake(run, subject)
        elif node and node.status is NodeStatus.SLEEPING:
            wait.wake(run, node)
        propagate_completions(run)


def propagate_completions(run: RunState) -> None:
    """Tell the scopes of the nodes that have ended. A queue keeps a chain of such ends from recursing."""
    while run.finished:
        scope.on_node_ended(run, run.nodes[run.finished.popleft()])


def on_locked(run: RunState, holder: str) -> None:
    """Go on with whatever has just been granted its locks."""
    if holder in run.scopes:
        compensation.abort_dormant(run, run.scopes[holder])
    elif (node := run.nodes[holder]).status is NodeStatus.LOCKING:
        lifecycle.proceed(run, node)
    else:
        compensation.take_up(run, node)


def take_next_action(run: RunState, awaiting_rate: Collection[str]) -> bool:
    """Do one thing that is due. Returns whether there may be another."""
    root = run.root
    # Blocks end and roll back even while the run is paused. Only the planner must find nothing moving.
    if run.changed_scopes and RUN not in run.busy:
        if inner := run.scopes.get(run.changed_scopes.popleft()):
            blocks.advance(run, inner)
        return True
    if root.ending:
        _wind_down(run)
        return bool(run.changed_scopes) and RUN not in run.busy
    compensation.start_queued(run)
    if run.inner_nodes > limits.INNER_NODES:
        message = f"The run has started {limits.INNER_NODES:,} steps inside blocks, which is the limit."
        scope.stop(run, root, "failed", Failure.of("LIMIT", f"{message} Split the work."))
        return True
    if run.startable and _start_next(run, only_if_kept=True):
        return True
    if run.planner_call and not (run.busy or run.attention or run.review):
        replanning.call_planner(run)
    if any(run.attention.values()) or run.planner_call or run.review or RUN in run.busy:
        return False
    if run.startable:
        return _start_next(run)
    has_room = len(run.busy) - len(awaiting_rate) < run.max_parallel
    if has_room and (_dispatch_next(run) or for_each.open_next_item(run, awaiting_rate)):
        return True
    approvals.open_staged(run)
    if resume.open_next_generation(run):
        return True
    if root.unended or run.busy:
        return False
    _ask_for_result(run)
    return True


def _start_next(run: RunState, *, only_if_kept: bool = False) -> bool:
    path = CallPath.parse(run.startable[0])
    owner = run.scope_at(path)
    if owner and not owner.ending and only_if_kept and not is_kept(run, owner.steps[path.step]):
        return False
    run.startable.popleft()
    if owner and not owner.ending:
        scope.start_step(run, owner, path.step)
    return True


def _dispatch_next(run: RunState) -> bool:
    while run.ready:
        node = run.nodes.get(run.ready.popleft())
        if node and node.status in machine.DISPATCHED:
            lifecycle.dispatch(run, node)
            return True
    return False


def _ask_for_result(run: RunState) -> None:
    if replanning.wants_an_answer(run):
        run.planner_call = CallPlanner(reason="end")
    else:
        run.send(bindings.for_result(run, run.root))


def _wind_down(run: RunState) -> None:
    root = run.root
    if root.rolling_back or not (run.busy or run.open_blocks):
        if root.status is ScopeStatus.ABORTING:
            compensation.begin(run, root)
        if not root.rolling_back or compensation.advance(run, root):
            machine.move_scope(root, Trigger.END)
    compensation.start_queued(run)
