"""A run's calls, arranged as in its plan: items under their step, and steps under their block."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from sagaplan.engine import machine
from sagaplan.engine.ids import CallPath
from sagaplan.engine.machine import StepStatus
from sagaplan.engine.records import CallRecord
from sagaplan.plan.model import Step

Outline = list[dict[str, Any]]
"""What a reader needs of a plan's steps. It is stored with each revision."""

_ROLLED_BACK = {"compensating", "compensated", "compensation_failed"}


def outline_of(steps: list[Step], *, inner: bool = False) -> Outline:
    siblings = {step.id for step in steps}
    outline = []
    for step in steps:
        needs = [name for name in step.needs() if name in siblings or not inner]
        more = {
            "each": bool(step.variables),
            "loop": bool(step.repeat_while),
            "steps": outline_of(step.steps or [], inner=True),
            "fallback": outline_of((step.fallback and step.fallback.steps) or [], inner=True),
        }
        known = {"id": step.id, "kind": step.kind, "tool": step.tool, "description": step.description}
        outline.append(known | {"needs": needs} | {key: value for key, value in more.items() if value})
    return outline


@dataclass
class Branch:
    """A call and the calls under it. A call with no event yet has a blank record."""

    path: CallPath
    record: CallRecord
    step: dict[str, Any]
    """Its step's entry in the outline."""
    parent: str | None
    status: StepStatus
    """What users see. Unlike the record's, it takes the calls under this one into account."""
    members: "list[Branch]" = field(default_factory=list)
    """Its items or rounds, and the tool calls of its tasks."""
    replaced: "list[Branch]" = field(default_factory=list)
    """The steps of its block, once a fallback has taken over."""
    steps: "list[Branch]" = field(default_factory=list)
    """The steps of its block, or of the fallback that has taken over."""

    @property
    def awaits(self) -> Literal["lock", "callback"] | None:
        if self.record.waits_for is None:
            return None
        return "callback" if self.record.status == "waiting" else "lock"

    @property
    def holds_steps(self) -> bool:
        return bool(self.steps) or any(member.steps for member in self.members)

    @property
    def rollback_has_begun(self) -> bool:
        parts = self.steps or [member for member in self.members if member.record.status != "failed"]
        return any(
            part.record.status in _ROLLED_BACK or (part.record.status == "done" and part.rollback_has_begun)
            for part in parts
        )


def walk(branches: Iterable[Branch]) -> Iterator[Branch]:
    """Yield each branch, followed by all that is under it."""
    for branch in branches:
        yield branch
        yield from walk([*branch.members, *branch.replaced, *branch.steps])


def arrange(outline: Outline, records: Mapping[str, CallRecord]) -> list[Branch]:
    """The branches of the plan's own steps."""
    return _Arranger(records).steps(outline, None, pending=True)


def has_parts(outline: Outline, path: CallPath) -> bool:
    """Whether there can be calls under this one that are not items: the steps of a block, or a task's."""
    steps: Outline = [{"steps": outline}]
    for name in path.names:
        inner = (one for step in steps for one in (*step.get("steps", ()), *step.get("fallback", ())))
        steps = [one for one in inner if one["id"] == name]
    return path.task is None and any(
        step["kind"] == "task" or "steps" in step or "fallback" in step for step in steps
    )


class _Arranger:
    def __init__(self, records: Mapping[str, CallRecord]) -> None:
        self._records = records
        # A retry may hold a write from inside a block for which it has no record yet.
        paths = {path.id: path for record in records.values() for path in record.path.ancestry}
        self._known = {path.step_id for path in paths.values()}
        self._members: defaultdict[str, list[CallPath]] = defaultdict(list)
        for path in paths.values():
            if not path.is_step:
                self._members[path.step_id].append(path)

    def steps(self, outline: Outline, block: CallPath | None, *, pending: bool) -> list[Branch]:
        """With `pending`, the steps that have not started are among them."""
        paths = ((CallPath(step["id"], block=block), step) for step in outline)
        return [self._whole(path, step) for path, step in paths if pending or path.id in self._known]

    def _whole(self, path: CallPath, step: dict[str, Any]) -> Branch:
        paths = sorted(self._members[path.id], key=lambda member: member.sort_key)
        members = [self._branch(member, step, path.id, []) for member in paths]
        return self._branch(path, step, path.block.id if path.block else None, members)

    def _branch(
        self, path: CallPath, step: dict[str, Any], parent: str | None, members: list[Branch]
    ) -> Branch:
        record = self._records.get(path.id) or CallRecord(id=path.id, step=path.step_id, tool=step["tool"])
        if record.tool is None and (record.waits_for or record.locks) and not record.variant:
            # The events of a lock name no tool, and may be all that a call has had.
            record = record.model_copy(update={"tool": step["tool"]})
        branch = Branch(path, record, step, parent, record.status, members)
        if not path.task and (path.index is not None or not step.get("each")):
            is_open = record.status in ("running", "waiting")
            own = self.steps(step.get("steps", []), path, pending=is_open and not record.variant)
            fallback = self.steps(step.get("fallback", []), path, pending=is_open and record.variant == 1)
            branch.replaced, branch.steps = (own, fallback) if record.variant or fallback else ([], own)
        _follow_parts(branch)
        return branch


def _follow_parts(branch: Branch) -> None:
    parts = branch.steps or branch.members
    statuses = {part.status for part in parts}
    if branch.awaits == "lock":
        machine.follow_lock(branch)
    if branch.holds_steps:
        rolls_back = bool(branch.steps) and branch.rollback_has_begun
        machine.follow_block(branch, statuses, set(map(_activity, parts)), rolls_back=rolls_back)
    else:
        machine.follow_items(branch, statuses)


def _activity(part: Branch) -> StepStatus:
    """Whether a part keeps its block running, or only waiting."""
    if part.status != "compensating":
        return "waiting" if part.record.attention else part.status
    inner = {_activity(one) for one in part.steps or part.members}
    return "waiting" if "waiting" in inner and "running" not in inner else "running"
