"""What a retry keeps of the run that it continues. `resume.py` puts that into the new run.

A run and its retries are one saga. The new run gets the latest plan, and these rules say what is left of it:

- A write that stands is kept, whatever became of the steps before it. So is a finished block with `keep`,
  unless the plan reads its result and that may have changed. Its writes are never compensated either way.
- Any other result is kept only if every step upstream of it is kept too.
- A block is kept if all of its steps are. Otherwise it opens again, and the same rules hold inside it.
- A call that was skipped, while a write on the other side of its condition stands, may only be skipped again.
- A step that a revision replaced does not run again.
- The steps of a revision wait for those of earlier revisions. If one of the earlier writes was compensated,
  the revision is outdated, since the model may have copied that write's result into it. None of its steps
  runs, and the planner is asked to write them again.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from sagaplan.engine import events, machine
from sagaplan.engine.accepted import KeptCalls
from sagaplan.engine.ids import CallPath
from sagaplan.engine.records import CallRecord
from sagaplan.engine.saga import Saga
from sagaplan.engine.values import Value
from sagaplan.plan.checked import BlockStep, Body, CheckedPlan, CheckedStep
from sagaplan.plan.expr.conditions import parse_condition
from sagaplan.plan.expr.environment import INPUTS
from sagaplan.plan.parts import names_in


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

    plan: CheckedPlan
    saga: Saga
    replaced: Collection[str]
    records: Mapping[str, CallRecord]
    standing: Mapping[str, StandingWrite]
    compensated: Mapping[str, int]
    """The calls that it compensated, each with its generation."""
    compensated_by_blocks: Collection[str] = ()
    """Those of them that a block compensated because it failed, and not because the run did."""
    void: Collection[str] = ()
    """The `receive` calls whose value answered a write that no longer stands."""

    @property
    def lost(self) -> dict[str, int]:
        """The compensated calls, less those of failed blocks that the run then went on without."""

        def went_on(call: str) -> bool:
            step = CallPath.parse(call).names[0]
            ended = step in self.records and self.records[step].status in ("done", "compensated")
            return call in self.compensated_by_blocks and (ended or step in self.replaced)

        return {call: number for call, number in self.compensated.items() if not went_on(call)}


@dataclass
class Carryover:
    saga: Saga
    replaced: list[str]
    kept: list[KeptCalls] = field(default_factory=list)
    records: list[CallRecord] = field(default_factory=list)
    """The new run's record starts with these."""
    lists: dict[str, tuple[Value, set[int | None]]] = field(default_factory=dict)
    """The list of each half-finished `for_each`, and the indices of its kept items."""
    locks: dict[str, list[str]] = field(default_factory=dict)
    other_branches: dict[str, str] = field(default_factory=dict)


def lost_work(earlier: EarlierRun) -> str | None:
    """A compensated item of a step that will not run again, though the plan counts on what it had done."""
    final = {*earlier.replaced, *earlier.standing}
    blocks = ((call, CallPath.parse(call).ancestry) for call in earlier.lost)
    return next((call for call, paths in blocks if any({one.id, one.step_id} & final for one in paths)), None)


@dataclass
class _Found:
    """What is kept of one part of the plan."""

    finished: bool = False
    kept: list[CallRecord] = field(default_factory=list)
    copied: list[CallRecord] = field(default_factory=list)
    """Records that the new run shows, though they have no result to keep."""
    lists: dict[str, tuple[Value, set[int | None]]] = field(default_factory=dict)

    def include(self, other: "_Found") -> None:
        self.kept += other.kept
        self.copied += other.copied
        self.lists |= other.lists


class _Walk:
    """Applies the rules to each step. `valid` always says that everything upstream is kept."""

    def __init__(self, earlier: EarlierRun) -> None:
        self.earlier, self.saga, self.writes = earlier, _saga_after(earlier), earlier.standing
        self.replaced = [step for step in earlier.replaced if step not in self.writes]
        self.records = dict(earlier.records) | {
            call: _as_done(earlier.records, call, write) for call, write in self.writes.items()
        }
        self.items: defaultdict[str, list[CallRecord]] = defaultdict(list)
        self.inside: defaultdict[str, list[CallRecord]] = defaultdict(list)
        for record in list(self.records.values()):
            for block in record.path.ancestry[1:]:
                self.inside[block.id].append(record)
                self.records.setdefault(block.id, CallRecord.blank(block.id))
        for record in self.records.values():
            if record.item is not None:
                self.items[record.step].append(record)
        self.changing: set[str] = set()
        """The steps that run again, and all that is downstream of them."""

    def record(self, path: CallPath) -> CallRecord:
        return self.records.get(path.id) or CallRecord.blank(path.id)

    def is_done(self, record: CallRecord) -> bool:
        gone = record.id in self.earlier.compensated or record.id in self.earlier.void
        return record.status == "done" and not gone

    def has_writes(self, record: CallRecord, body: Body | None = None) -> bool:
        """Whether a write stands inside this block, or inside one of its bodies."""
        depth = len(record.path.names)
        inside = (one for one in self.inside[record.id] if one.id in self.writes)
        return any(body is None or one.path.names[depth] in body.steps for one in inside)

    def body(self, body: Body, block: CallPath | None, valid: bool) -> _Found:
        found = _Found(finished=True)
        for name in body.graph.order:
            path = CallPath(name, block=block)
            if any(CallPath(need, block=block).id in self.changing for need in body.graph.needs[name]):
                self.changing.add(path.id)
            if path.id in self.replaced:
                found.copied += [self.records[name]] if name in self.records else []
                continue
            outdated = self.saga.origin(path.names[0]) in self.saga.outdated
            still_valid = valid and path.id not in self.changing and not outdated
            step = self.step(body.steps[name], path, still_valid)
            found.include(step)
            if not (step.finished or (still_valid and self.record(path).status == "skipped")):
                self.changing.add(path.id)
                found.finished = False
        return found

    def step(self, step: CheckedStep, path: CallPath, valid: bool) -> _Found:
        whole = self.record(path)
        if not step.variables or whole.id in self.writes:
            return self.call(step, whole, valid)
        items, found = sorted(self.items[path.id], key=lambda one: one.item or 0), _Found()
        done: set[int | None] = set()
        for item in items:
            # A round is upstream of the next.
            in_sequence = not step.repeat_while or len(done) == item.item
            found.include(one := self.call(step, item, valid and in_sequence))
            done |= {item.item} if one.finished else set()
        intact = all(one.item in done or one.status == "skipped" or one.left_out for one in items)
        # What `failures` gives is a result like any other.
        trusted = valid or (done and not any(one.left_out for one in items))
        if self.is_done(whole) and intact and trusted:
            found.finished = True
            found.kept.append(whole)
            found.copied += [one for one in items if one.left_out and one.item not in done]
        elif whole.args and (found.kept or any(map(self.has_writes, items))):
            found.lists[path.id] = (whole.args, done)
            # If the new run too ends before the step starts, the next one must still find the list.
            found.copied.append(CallRecord(id=path.id, step=path.id, tool=whole.tool, args=whole.args))
        return found

    def call(self, step: CheckedStep, record: CallRecord, valid: bool) -> _Found:
        """Of an item, a round, or a step that has neither."""
        done, main = self.is_done(record), step.body if isinstance(step, BlockStep) else None
        keeps = done and isinstance(step, BlockStep) and step.keep
        for one in (record, *self.inside[record.id]) if keeps else ():
            one.stays = one.id in self.writes or None
        if record.id in self.writes or (
            keeps and (valid or not self.earlier.plan.is_read(record.path.names))
        ):
            inside = self.inside[record.id]
            kept = [one for one in inside if self.is_done(one) and not one.path.task]
            return _Found(True, [*kept, record], [one for one in inside if one.left_out])
        # An address that no standing write has given out is replaced, so nothing else may remember it.
        done = done and valid and not any(reference.callbacks for reference in step.references)
        fallback = step.fallback_body
        if fallback and ((resumes := self.has_writes(record, fallback)) or (done and record.variant == 1)):
            if (found := self._block(fallback, record, valid, done)).finished or resumes:
                return found
            done = False
        if main and not (done and record.variant):
            return self._block(main, record, valid, done)
        return _Found(done, [record] if done else [])

    def _block(self, body: Body, record: CallRecord, valid: bool, done: bool) -> _Found:
        found = self.body(body, record.path, valid)
        found.finished &= done
        found.kept += [record] if found.finished else []
        return found


def carry_over(earlier: EarlierRun) -> Carryover:
    """Work out what the new run keeps, by the rules at the top of this module."""
    walk = _Walk(earlier)
    found = walk.body(earlier.plan, None, True)
    kept = {one.id: one for one in found.kept} | {call: walk.records[call] for call in walk.writes}
    kept = {call: one for call, one in kept.items() if one.path.names in earlier.plan}
    around = (walk.records[path.id] for call in walk.writes for path in CallPath.parse(call).ancestry)
    locks = {one.id: one.locks for one in around if one.locks}
    # The next retry must still find the locks of a block that this one does not get to open.
    remembered = [CallRecord.blank(call).model_copy(update={"locks": names}) for call, names in locks.items()]
    copied = [one.model_copy(update={"attention": False, "attention_id": None}) for one in found.copied]
    branches = _other_branches(walk, kept)
    remembered += [
        CallRecord.blank(call).model_copy(update={"other_branch": other}) for call, other in branches.items()
    ]
    records = {one.id: one for one in (*remembered, *copied, *kept.values())}
    reflected = [name for name in earlier.saga.reflected if name in kept and name not in walk.changing]
    saga = walk.saga.model_copy(update={"reflected": reflected})
    grouped = _grouped(list(kept.values()), walk.writes)
    return Carryover(saga, walk.replaced, grouped, list(records.values()), found.lists, locks, branches)


def _other_branches(walk: _Walk, kept: Collection[str]) -> dict[str, str]:
    """Pair each call that its `when` skipped with a standing write whose `when` reads the same name."""
    plan, found = walk.earlier.plan, {}

    def tested(path: CallPath) -> list[tuple[CallPath | None, int | None, str]]:
        conditions = map(parse_condition, plan.step_at(path.names).when if path.names in plan else ())
        names = names_in(reference for condition in conditions for reference in condition.references)
        return [(path.block, path.index, name) for name in names if name != INPUTS]

    decided = {
        key: call for call in walk.writes for path in CallPath.parse(call).ancestry for key in tested(path)
    }
    for record in (one for one in walk.records.values() if decided and one.id not in kept):
        others = [decided[key] for key in tested(record.path) if key in decided]
        texts = tuple(text[:100] for text in plan.step_at(record.path.names).when) if others else ()
        skipped = record.status == "skipped" and (record.reason or "").startswith(texts)
        if others and (skipped or record.other_branch):
            found[record.id] = others[0]
    return found


def _saga_after(earlier: EarlierRun) -> Saga:
    """Mark the revisions as outdated that were written in view of something that no longer holds."""
    saga = earlier.saga
    # A write whose outcome was unknown when it was replaced may have turned out to be done.
    happened = [saga.origin(step) for step in earlier.replaced if step in earlier.standing]
    return saga.outdated_after(min([saga.generation, *earlier.lost.values(), *happened]))


def _as_done(earlier: Mapping[str, CallRecord], call: str, write: StandingWrite) -> CallRecord:
    """The ledger may know of a write whose end the run never recorded."""
    known = {"tool": write.tool, "variant": write.variant, "result": write.result or Value()}
    record = earlier.get(call, CallRecord.blank(call)).model_copy(
        update=known | {"error": None, "attention": False, "attention_id": None, "left_out": None}
    )
    machine.follow(record, events.StepDone(step=call))
    return record


def _grouped(records: list[CallRecord], writes: Mapping[str, StandingWrite]) -> list[KeptCalls]:
    """Calls that differ only in their index, or in their block, go together, as there may be thousands."""
    items: defaultdict[tuple[KeptCalls, CallPath | None, bool], list[int]] = defaultdict(list)
    for record in sorted(records, key=lambda record: record.item is not None):
        path = record.path
        kept = KeptCalls(step=path.step, tool=record.tool, variant=record.variant)
        if write := writes.get(record.id):
            kept = kept.model_copy(update={"salt": write.salt, "stays": write.by_hand or bool(record.stays)})
        items[kept, path.block, path.is_step] += [] if path.item is None else [path.item]
    blocks: defaultdict[tuple[KeptCalls, tuple[int, ...], bool], list[str]] = defaultdict(list)
    for (kept, block, _), indices in items.items():
        blocks[kept, tuple(sorted(indices)), block is None] += [block.id] if block else []
    return [
        kept.model_copy(update={"indices": list(indices) or None, "blocks": ids or None})
        for (kept, indices, _), ids in blocks.items()
    ]
