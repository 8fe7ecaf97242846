"""A run's events as lines, and what they say of its steps. An event costs the same however large the run."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from rich.text import Text

from sagaplan.cli import lines
from sagaplan.cli.lines import brief, counted, cut, line, step_line
from sagaplan.engine.events import Event, typed
from sagaplan.engine.ids import CallPath
from sagaplan.engine.machine import step_status_after

_PASSING = ("running", "polling", "compensating")
_ALIKE = 5
"""How many events of one type a step gets lines for, before it is only counted."""


@dataclass
class StepRow:
    """Where a step stands."""

    action: str
    label: str = "pending"
    detail: str = ""
    size: int = 0
    items: dict[str, str] = field(default_factory=dict)
    tally: Counter[str] = field(default_factory=Counter)
    told: Counter[str] = field(default_factory=Counter)

    def count(self, item: str, status: str) -> None:
        if item in self.items:
            self.tally[self.items[item]] -= 1
        self.items[item] = status
        self.tally[status] += 1

    def summary(self) -> str:
        return items_summary(self.size, self.tally) if self.size else self.detail


def items_summary(size: int, tally: Counter[str]) -> str:
    parts = [f"{count:,} {status.replace('_', ' ')}" for status, count in tally.items() if count]
    return counted(size, "item") + (f": {', '.join(parts)}" if parts else "")


def origin(source: str | None, given: str | None = None) -> str:
    kind, _, playbook = (source or "").partition(":")
    if kind == "given":
        return given or "given by whoever started the run"
    return f"from the playbook {playbook!r}" if playbook else "written by the model"


class EventPrinter:
    """With `live`, what merely goes on gets no line, as the board shows it."""

    def __init__(self, *, live: bool, given: str | None = None) -> None:
        self._live, self._given = live, given
        self.steps: dict[str, StepRow] = {}
        self.width = 0
        self.run_label = "queued"
        """The run's status, as of the latest event."""
        self.seen = 0
        self.open: dict[str, None] = {}
        """The requests that are open, and the calls that need attention."""

    def take(self, event: Event) -> list[Text]:
        self.seen = event.number
        self._follow_people(event)
        if event.type in ("run_status", "run_ended"):
            self.run_label = event.data["status"]
        if event.type == "plan_accepted":
            return list(self._plan(event.data))
        if event.type == "rollback_started":
            return [line(("Rolling back: compensating the writes, last first.", "magenta"))]
        step = self.steps.get(CallPath.parse(event.step or "").step)
        if status := _label(event):
            return self._step(event, step or StepRow(""), status)
        if event.type in ("decision", "resolution") and (step is None or self._has_room(step, event)):
            return [step_line(event.type, event.step or "", self.width, detail(event))]
        return []

    def _follow_people(self, event: Event) -> None:
        if event.type in ("approval_requested", "answer_requested"):
            self.open[event.request] = None
        elif event.type == "request_closed":
            self.open.pop(event.request, None)
        elif event.type == "attention_needed":
            self.open[str(event.step)] = None
        elif _label(event) or event.data.get("outcome") == "accepted":
            self.open.pop(str(event.step), None)

    def _plan(self, data: dict[str, Any]) -> Iterator[Text]:
        steps = data["plan"]["steps"]
        again = "Revised" if self.steps else "Plan"
        self.steps = {one["id"]: self.steps.get(one["id"]) or StepRow(_action(one)) for one in steps}
        self.width = lines.column(one["id"] + ("[00]" if one.get("for_each") else "") for one in steps)
        yield lines.field(again, f"{counted(len(steps), 'step')}, {origin(data['source'], self._given)}")
        if data["source"] == "model" and data.get("reasoning"):
            yield lines.field("Why", cut(data["reasoning"], 400))
        yield line()

    def _step(self, event: Event, step: StepRow, status: str) -> list[Text]:
        name, path, said = str(event.step), CallPath.parse(str(event.step)), detail(event)
        if name in self.steps:
            step.label, step.detail = status, said
            step.size = event.data.get("count", step.size)
            said = step.summary() if status in ("running", "done", "compensated") else said
        elif not path.task:
            step.count(name, status)
        quiet = self._live and status in _PASSING
        if not quiet and (self._has_room(step, event) or (name in self.steps and status != "polling")):
            return [step_line(status, name, self.width, event.tool or step.action, said)]
        tenth = max(step.size // 10, _ALIKE)
        if not self._live and step.size and status not in _PASSING and step.told[event.type] % tenth == 0:
            whole = "compensating" if status == "compensated" else "running"
            return [step_line(whole, path.step, self.width, step.action, step.summary())]
        return []

    @staticmethod
    def _has_room(step: StepRow, event: Event) -> bool:
        step.told[event.type] += 1
        return step.told[event.type] <= _ALIKE


def _label(event: Event) -> str | None:
    """The word for a call after an event: its status, or a more exact word where there is one."""
    if event.type == "request_closed":
        # An approved call is shown as waiting until it starts.
        return None
    exact = {"step_polled": "polling", "step_degraded": "degraded", "attention_needed": "waiting"}
    return exact.get(event.type) or step_status_after(typed(event))


def _action(step: dict[str, Any]) -> str:
    return step.get("tool") or next((kind for kind in ("task", "ask") if kind in step), "wait")


def detail(event: Event) -> str:
    """The gist of an event, on one line."""
    data = event.data
    if event.type in ("decision", "resolution"):
        said = data.get("verdict") or data.get("action")
        why = f" ({cut(data['reason'], 200)})" if data.get("reason") else ""
        counts = "" if data["outcome"] == "accepted" else f": {data['outcome']}. {data.get('message', '')}"
        return (f"{said}, by {data['by']}" if said else "unreadable") + why + counts
    if event.type == "attention_needed":
        return "needs a person"
    if error := data.get("error"):
        return f"{error['code']}: {cut(error['message'], 200)}"
    if event.type in ("approval_requested", "answer_requested"):
        return f"for {'approval' if event.type == 'approval_requested' else 'an answer'}"
    if "count" in data:
        return counted(data["count"], "item")
    for name in ("status", "reason", "compensation", "closure", "source", "actor"):
        if name in data:
            return cut(str(data[name]), 200)
    return next((brief(data[name]) for name in ("result", "args") if data.get(name) not in (None, {})), "")
