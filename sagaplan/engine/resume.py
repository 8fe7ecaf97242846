"""What a retry keeps of the run that it continues, and how the new run takes that over.

A run and its retries are one saga. The new run gets the latest plan, and these rules say what is left of it:

- A write that stands is kept, whatever became of the steps before it.
- Any other result is kept only if every step upstream of it is kept too.
- A step that a revision replaced does not run again.
- The steps of a revision wait for those of earlier revisions. If one of the earlier writes was compensated,
  the revision is outdated, since the model may have copied that write's result into it. None of its steps
  runs, and the planner is asked to write them again.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from sagaplan.engine import compensation, events, machine, scope
from sagaplan.engine.commands import CallPlanner, Inheritance, KeptCalls
from sagaplan.engine.ids import CallPath
from sagaplan.engine.legacy import EDITION_OF, Rule
from sagaplan.engine.machine import StepPhase, Trigger
from sagaplan.engine.nodes.state import ForEach, Node, ToolCall
from sagaplan.engine.records import CallRecord
from sagaplan.engine.saga import Saga
from sagaplan.engine.state import RunState
from sagaplan.engine.values import Value
from sagaplan.plan.checked import tool_of
from sagaplan.plan.graph import Graph


@dataclass(frozen=True)
class StandingWrite:
    """A write that the ledger has, and has no compensation for."""

    tool: str | None
    variant: int
    result: Value | None
    salt: str
    """Of the run that made it."""
    by_hand: bool = False


@dataclass(frozen=True)
class EarlierRun:
    """How the run that is retried was left."""

    graph: Graph[str]
    saga: Saga
    replaced: Collection[str]
    records: Mapping[str, CallRecord]
    standing: Mapping[str, StandingWrite]
    compensated: Mapping[str, int]
    """The calls that it compensated, each with its generation."""


@dataclass
class Carryover:
    saga: Saga
    replaced: list[str]
    kept: list[KeptCalls] = field(default_factory=list)
    records: list[CallRecord] = field(default_factory=list)
    """The new run's record starts with these."""
    lists: dict[str, tuple[Value, set[int | None]]] = field(default_factory=dict)
    """The list of each half-finished `for_each`, and the indices of its kept items."""


def lost_work(earlier: EarlierRun) -> str | None:
    """A compensated item of a step that will not run again, though the plan counts on what it had done."""
    final = {*earlier.replaced, *earlier.standing}
    return next((call for call in earlier.compensated if CallPath.parse(call).step in final), None)


def carry_over(earlier: EarlierRun) -> Carryover:
    """Work out what the new run keeps, by the rules at the top of this module."""
    writes = earlier.standing
    records = dict(earlier.records) | {
        call: _as_done(earlier.records, call, write) for call, write in writes.items()
    }
    items: defaultdict[str, list[CallRecord]] = defaultdict(list)
    for record in records.values():
        if record.item is not None:
            items[record.step].append(record)

    result = Carryover(_saga_after(earlier), [step for step in earlier.replaced if step not in writes])
    changing: set[str] = set()  # The steps that run again, and all that is downstream of them.
    kept: list[CallRecord] = []

    def is_done(record: CallRecord) -> bool:
        return record.status == "done" and record.id not in earlier.compensated

    for step in earlier.graph.order:
        whole = records.get(step, CallRecord.blank(step))
        if not changing.isdisjoint(earlier.graph.needs[step]):
            changing.add(step)
        if step in result.replaced:
            kept += [record for record in items[step] if record.id in writes]
            result.records += [whole] if step in records else []
            continue
        valid = step not in changing and result.saga.origin(step) not in result.saga.outdated
        kept_items = [one for one in items[step] if one.id in writes or (valid and is_done(one))]
        intact = len(kept_items) == sum(one.status != "skipped" for one in items[step])
        kept += kept_items
        if step in writes or (is_done(whole) and intact and (valid or kept_items)):
            kept.append(whole)
            continue
        if not (valid and whole.status == "skipped"):
            changing.add(step)
        if kept_items and whole.args:
            result.lists[step] = (whole.args, {one.item for one in kept_items})
            # If the new run too ends before the step starts, the next one must still find the list.
            result.records.append(CallRecord(id=step, step=step, tool=whole.tool, args=whole.args))
    result.records += kept
    result.kept = _grouped(kept, writes)
    reflected = [one.id for one in kept if one.id in earlier.saga.reflected and one.id not in changing]
    result.saga = result.saga.model_copy(update={"reflected": reflected})
    return result


def _saga_after(earlier: EarlierRun) -> Saga:
    """Mark the revisions as outdated that were written in view of something that no longer holds."""
    saga = earlier.saga
    # A write whose outcome was unknown when it was replaced may have turned out to be done.
    happened = [saga.origin(step) for step in earlier.replaced if step in earlier.standing]
    return saga.outdated_after(min([saga.generation, *earlier.compensated.values(), *happened]))


def _as_done(earlier: Mapping[str, CallRecord], call: str, write: StandingWrite) -> CallRecord:
    """The ledger may know of a write whose end the run never recorded."""
    known = {"tool": write.tool, "variant": write.variant, "result": write.result or Value()}
    record = earlier.get(call, CallRecord.blank(call)).model_copy(
        update=known | {"error": None, "attention": False, "attention_id": None}
    )
    machine.follow(record, events.StepDone(step=call))
    return record


def _grouped(records: list[CallRecord], writes: Mapping[str, StandingWrite]) -> list[KeptCalls]:
    """Items that differ only in their index go together, as there may be thousands."""
    wholes = []
    groups: defaultdict[KeptCalls, list[int]] = defaultdict(list)
    for record in records:
        kept = KeptCalls(step=record.step, tool=record.tool, variant=record.variant)
        if write := writes.get(record.id):
            kept = kept.model_copy(update={"salt": write.salt, "by_hand": write.by_hand})
        if record.item is None:
            wholes.append(kept)
        else:
            groups[kept].append(record.item)
    return wholes + [kept.model_copy(update={"indices": sorted(items)}) for kept, items in groups.items()]


def restore(run: RunState, inheritance: Inheritance) -> None:
    """Put what the earlier run finished into the state of a run that has just been given its plan."""
    steps = run.root.steps
    for name, (items, count) in inheritance.lists.items():
        unfinished = inheritance.unfinished.get(name)
        steps[name].resumed = ForEach(tool_of(run.plan.steps[name]), items, count, unfinished=unfinished)
    for kept in inheritance.kept:
        state, step = steps[kept.step], run.plan.steps[kept.step]
        if kept.indices is None:
            machine.move_step(state, Trigger.INHERIT)
        else:
            state.resumed = state.resumed or ForEach(tool_of(step))
            state.resumed.kept |= dict.fromkeys(kept.indices, True)
        if kept.tool and (kept.indices or step.for_each is None):
            state.tools_done.append(kept.tool)
        if kept.tool and kept.salt:
            _restore_writes(run, kept, kept.tool)
    for name in inheritance.passed:
        machine.move_step(steps[name], Trigger.FAIL)
        steps[name].replaced = True
    if inheritance.saga:
        _restore_saga(run, inheritance.saga)


def _restore_saga(run: RunState, saga: Saga) -> None:
    # An older worker may have begun this run and left its plan to a newer one. No step has started yet.
    run.rules = max(run.rules, EDITION_OF[Rule.ONE_SAGA])
    run.first_generation, run.root.outdated = saga.generation, saga.outdated
    run.root.frontier = 0 if saga.generation else None
    for name, state in run.root.steps.items():
        state.revision, state.reflected = saga.origin(name), name in saga.reflected


def _restore_writes(run: RunState, kept: KeptCalls, tool: str) -> None:
    step = CallPath(kept.step)
    for path in map(step.for_item, kept.indices) if kept.indices else [step]:
        node = run.add(Node(path, ToolCall(tool, salt=kept.salt), variant=kept.variant))
        machine.move(node, Trigger.INHERIT)
        if kept.by_hand:
            machine.move_compensation(node, Trigger.ABANDON)
        compensation.remember_write(run, node)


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
        assert run.accepted
        tools = (tool_of(run.plan.steps[name]) for name in pending)
        # Words cannot stand in for a write that the plan still needs.
        root.write_failed = any(run.accepted.policies[tool].writes for tool in tools if tool)
        run.planner_call = CallPlanner(reason="outdated")
    else:
        root.frontier = min(held, default=None)
        scope.schedule(run, root)
    return True
