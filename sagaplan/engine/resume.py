"""What a retry keeps of the run that it continues, and how the new run takes that over."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from sagaplan.engine import compensation, events, machine
from sagaplan.engine.commands import Inheritance, KeptCalls
from sagaplan.engine.ids import CallPath
from sagaplan.engine.machine import Trigger
from sagaplan.engine.nodes.state import ForEach, Node, ToolCall
from sagaplan.engine.records import CallRecord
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


@dataclass
class Carryover:
    kept: list[KeptCalls] = field(default_factory=list)
    records: list[CallRecord] = field(default_factory=list)
    """The new run's record starts with these."""
    lists: dict[str, Value] = field(default_factory=dict)
    """The list of each half-finished `for_each`."""


def lost_work(replaced: Collection[str], compensated: Collection[str]) -> str | None:
    """A compensated call that the plan counts on: a revision replaced its step when that was half done."""
    return next((call for call in compensated if CallPath.parse(call).step in replaced), None)


def carry_over(
    graph: Graph[str],
    replaced: Collection[str],
    earlier: Mapping[str, CallRecord],
    writes: Mapping[str, StandingWrite],
) -> Carryover:
    """Keep the standing writes, and the results that depend on no step that runs again."""
    records = dict(earlier) | {call: _as_done(earlier, call, write) for call, write in writes.items()}
    items: defaultdict[str, list[CallRecord]] = defaultdict(list)
    for record in records.values():
        if record.item is not None:
            items[record.step].append(record)

    result = Carryover()
    again: set[str] = set()
    kept: list[CallRecord] = []
    for step in graph.order:
        whole = records.get(step, CallRecord.blank(step))
        if step in replaced:
            kept += [record for record in (*items[step], whole) if record.id in writes]
            result.records += [whole] if step in records and step not in writes else []
            continue
        valid = again.isdisjoint(graph.needs[step])
        kept_items = [one for one in items[step] if one.id in writes or (valid and one.status == "done")]
        intact = len(kept_items) == sum(one.status != "skipped" for one in items[step])
        kept += kept_items
        if step in writes or (whole.status == "done" and intact and (valid or kept_items)):
            kept.append(whole)
            continue
        if not (valid and whole.status == "skipped"):
            again.add(step)
        if kept_items and whole.args:
            result.lists[step] = whole.args
            # If the new run too ends before the step starts, the next one must still find the list.
            result.records.append(CallRecord(id=step, step=step, tool=whole.tool, args=whole.args))
    result.records += kept
    result.kept = _grouped(kept, writes)
    return result


def _as_done(earlier: Mapping[str, CallRecord], call: str, write: StandingWrite) -> CallRecord:
    """The ledger may know of a write whose end the run never recorded."""
    known = {"tool": write.tool, "variant": write.variant, "result": write.result or Value()}
    record = earlier.get(call, CallRecord.blank(call)).model_copy(
        update=known | {"error": None, "attention": False}
    )
    machine.follow(record, events.StepDone(step=call))
    return record


def _grouped(records: list[CallRecord], writes: Mapping[str, StandingWrite]) -> list[KeptCalls]:
    """Items that differ only in their index go together, as there may be thousands."""
    wholes = []
    groups: defaultdict[KeptCalls, list[int]] = defaultdict(list)
    for record in records:
        salt = writes[record.id].salt if record.id in writes else None
        kept = KeptCalls(step=record.step, tool=record.tool, salt=salt, variant=record.variant)
        if record.item is None:
            wholes.append(kept)
        else:
            groups[kept].append(record.item)
    return wholes + [kept.model_copy(update={"indices": sorted(items)}) for kept, items in groups.items()]


def restore(run: RunState, inheritance: Inheritance) -> None:
    """Put what the earlier run finished into the state of a run that has just been given its plan."""
    steps = run.root.steps
    for name, (items, count) in inheritance.lists.items():
        steps[name].resumed = ForEach(tool_of(run.plan.steps[name]), items, count)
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


def _restore_writes(run: RunState, kept: KeptCalls, tool: str) -> None:
    step = CallPath(kept.step)
    for path in map(step.for_item, kept.indices) if kept.indices else [step]:
        node = run.add(Node(path, ToolCall(tool, salt=kept.salt), variant=kept.variant))
        machine.move(node, Trigger.INHERIT)
        compensation.remember_write(run, node)
