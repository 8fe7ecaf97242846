"""Putting what a retry keeps into the new run, and taking that run through the saga's generations.

`carryover.py` has the rules for what is kept.
"""

from sagaplan.engine import compensation, machine, ordering
from sagaplan.engine.accepted import Inheritance, KeptCalls
from sagaplan.engine.commands import CallPlanner
from sagaplan.engine.ids import CallPath
from sagaplan.engine.legacy import EDITION_OF, Rule
from sagaplan.engine.machine import StepPhase, Trigger
from sagaplan.engine.nodes import block
from sagaplan.engine.nodes.state import ForEach, Node, ToolCall
from sagaplan.engine.saga import Saga
from sagaplan.engine.state import RunState, StepState
from sagaplan.plan.checked import BlockStep, tool_of


def restore(run: RunState, inheritance: Inheritance) -> None:
    """Put what the earlier run finished into the state of a run that has just been given its plan."""
    for step_id, (items, count) in inheritance.lists.items():
        path, unfinished = CallPath.parse(step_id), inheritance.unfinished.get(step_id)
        tool = tool_of(run.plan.step_at(path.names))
        _state_at(run, path).resumed = ForEach(tool, items, count, unfinished=unfinished)
    finished: set[CallPath] = set()
    for kept in inheritance.kept:
        for path in kept.steps:
            finished.update(_restore_calls(run, kept, path, inheritance))
    _restore_blocks(run, finished, inheritance)
    run.other_branches = inheritance.other_branches
    for name in inheritance.passed:
        machine.move_step(run.root.steps[name], Trigger.FAIL)
        run.root.steps[name].replaced = True
    if inheritance.saga:
        _restore_saga(run, inheritance.saga)


def _state_at(run: RunState, path: CallPath) -> StepState:
    """The state of a step, in a dormant scope if it is inside a block."""
    if path.block and run.scope_at(path) is None:
        _state_at(run, path.block)
        fallback = run.plan.step_at(path.block.names).fallback_body
        scope = block.add_scope(
            run, path.block, fallback=fallback is not None and path.step in fallback.steps
        )
        machine.move_scope(scope, Trigger.INHERIT)
        scope.ending = "cancelled"
    return run.step_state_at(path)


def _restore_calls(
    run: RunState, kept: KeptCalls, path: CallPath, inheritance: Inheritance
) -> list[CallPath]:
    """Restore one step, or some of its items. Returns their paths."""
    state, step = _state_at(run, path), run.plan.step_at(path.names)
    if kept.indices is None:
        machine.move_step(state, Trigger.INHERIT)
    else:
        state.resumed = state.resumed or ForEach(tool_of(step))
        state.resumed.kept |= dict.fromkeys(kept.indices, True)
    if kept.tool and (kept.indices or not step.variables):
        state.note_tools([kept.tool])
    paths = list(map(path.for_item, kept.indices)) if kept.indices else [path]
    for one in paths if kept.tool and kept.salt else ():
        detail = ToolCall(str(kept.tool), salt=kept.salt)
        node = Node(one, detail, variant=kept.variant, locks=inheritance.locks.get(one.id, []))
        run.nodes[node.id] = node
        machine.move(node, Trigger.INHERIT)
        if kept.stays:
            machine.move_compensation(node, Trigger.ABANDON)
        compensation.remember_write(run, node)
    return paths


def _restore_blocks(run: RunState, finished: set[CallPath], inheritance: Inheritance) -> None:
    """Tell each parent of its dormant scopes. A scope was added after its parent, so the last goes first."""
    for scope in reversed(list(run.scopes.values())):
        assert scope.block
        parent, step = run.step_state_at(scope.block), run.plan.step_at(scope.block.names)
        scope.locks = inheritance.locks.get(scope.block.id, [])
        if scope.has_writes:
            parent.writes.append(scope.id)
        if scope.block in finished:
            scope.ending, scope.keep = "completed", isinstance(step, BlockStep) and step.keep
            parent.note_tools(tool for inner in scope.steps.values() for tool in inner.tools_done)
            if not scope.has_writes:
                del run.scopes[scope.id]


def _restore_saga(run: RunState, saga: Saga) -> None:
    # An older worker may have begun this run and left its plan to a newer one. No step has started yet.
    run.rules = max(run.rules, EDITION_OF[Rule.ONE_SAGA])
    run.first_generation, run.root.outdated = saga.generation, saga.outdated
    run.root.frontier = 0 if saga.generation else None
    for name, state in run.root.steps.items():
        state.revision, state.reflected = saga.origin(name), name in saga.reflected


def saga_of(run: RunState) -> Saga | None:
    """What to record with a plan for a retry to find. A first plan needs nothing."""
    steps = run.root.steps
    saga = Saga(
        generation=run.generation,
        origins={name: state.revision for name, state in steps.items() if state.revision},
        outdated=run.root.outdated,
        reflected=[name for name, state in steps.items() if state.reflected],
    )
    return saga if run.follows(Rule.ONE_SAGA) and saga != Saga() else None


def open_next_generation(run: RunState) -> bool:
    """Go on to the next generation once a retry is done with the earlier ones. Returns whether it did."""
    root = run.root
    if root.frontier is None or any(step.phase is StepPhase.STARTED for step in root.steps.values()):
        return False
    pending = {name: step for name, step in root.steps.items() if not step.started}
    held = [step.revision for step in pending.values() if step.revision > root.frontier]
    if min(held, default=run.generation) in root.outdated:
        # Words cannot stand in for a write that the plan still needs.
        root.write_failed = any(run.may_write(run.plan.steps[name]) for name in pending)
        run.planner_call = CallPlanner(reason="outdated")
    else:
        root.frontier = min(held, default=None)
        ordering.schedule(run, root)
    return True
