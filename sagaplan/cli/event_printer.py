"""Turns a run's events into lines of output, and tracks the status of its steps.

Handling an event takes the same time however large the run is.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from rich.text import Text

from sagaplan.cli import lines
from sagaplan.cli.lines import join_names, line, pluralize, short_json, step_line, truncate
from sagaplan.engine.events import Event, typed
from sagaplan.engine.ids import CallPath
from sagaplan.engine.machine import step_status_after
from sagaplan.plan.model import Plan, Step

_TRANSIENT_STATUSES = ("running", "polling", "compensating")
_WAITS = ("attention_needed", "lock_awaited")
_LEADING = (*_TRANSIENT_STATUSES, "degraded", "waiting", "unknown", "compensation_failed")
_MAX_LINES_PER_EVENT_TYPE = 5
"""How many events of one type are printed for a step. Further ones are only counted."""
_OUTDATED = "the remaining steps depended on writes that were compensated"


@dataclass
class StepRow:
    """The current state of a step of the plan, for display. Inside items, it stands for all of its calls."""

    action: str
    has_items: bool = False
    """It has `for_each` or `repeat_while`."""
    max_rounds: int = 0
    is_inner: bool = False
    label: str = "pending"
    detail: str = ""
    size: int = 0
    items: dict[str, str] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    event_counts: Counter[str] = field(default_factory=Counter)

    def count(self, item: str, status: str) -> None:
        if item in self.items:
            self.counts[self.items[item]] -= 1
        self.items[item] = status
        self.counts[status] += 1

    def summary(self) -> str:
        if size := self.size or len(self.items):
            # A retry or a revision keeps items, and those have no events.
            kept = Counter(kept=size - len(self.items) if self.label == "done" else 0)
            return items_summary(size, self.counts + kept, "round" if self.max_rounds else "item")
        return self.detail


def leading_status(counts: Counter[str]) -> str:
    """The status that stands for many calls of one step."""
    return next((one for one in _LEADING if counts[one]), None) or counts.most_common(1)[0][0]


def items_summary(size: int, counts: Counter[str], noun: str = "item") -> str:
    parts = [f"{count:,} {status.replace('_', ' ')}" for status, count in counts.items() if count]
    return pluralize(size, noun) + (f": {', '.join(parts)}" if parts else "")


def origin(source: str | None, plan_origin: str | None = None) -> str:
    """Describe where a plan came from."""
    kind, _, playbook = (source or "").partition(":")
    if kind == "given":
        return plan_origin or "given by whoever started the run"
    return f"from the playbook {playbook!r}" if playbook else "written by the model"


class EventPrinter:
    """Formats a run's events.

    With `live`, a step that is only in progress gets no line, because the live display shows it.
    """

    def __init__(self, *, live: bool, plan_origin: str | None = None) -> None:
        self._live, self._plan_origin = live, plan_origin
        self.steps: dict[str, StepRow] = {}
        """By their ids in the plan, such as `people.account`."""
        self.width = 0
        self.run_label = "queued"
        """The run's status, as of the latest event."""
        self.seen = 0
        self.open: dict[str, None] = {}
        """The requests that are open, and the calls that need attention."""
        self._before_waiting: dict[str, str] = {}
        """The label that a call gets back once it waits no more for attention, or for a lock."""

    def handle(self, event: Event) -> list[Text]:
        """Update the state with an event, and return the lines to print for it."""
        self.seen = event.number
        self._track_open_requests(event)
        if event.type in ("run_status", "run_ended"):
            self.run_label = event.data["status"]
        if event.type == "plan_accepted":
            return list(self._plan(event.data))
        if event.type == "rollback_started":
            return [line(("Rolling back: compensating the writes, last first.", "magenta"))]
        if event.type == "plan_confirmed":
            return [lines.field("Plan", detail(event))]
        name = event.step or ""
        path = CallPath.parse(name)
        step = self.steps.get(path.name_in_plan)
        if step and event.type in _WAITS:
            before = step.items.get(name, step.label if name in self.steps else "pending")
            self._before_waiting.setdefault(name, before)
        if step and event.type == "lock_acquired" and name in self._before_waiting:
            self._track(event, path, step, self._before_waiting.pop(name))
        withdrawn = event.type == "attention_withdrawn"
        if status := self._before_waiting.pop(name, "failed") if withdrawn else _label(event):
            if event.type not in _WAITS:
                self._before_waiting.pop(name, None)
            step = step or StepRow("")
            self._track(event, path, step, status)
            return self._step(event, path, step, status)
        if event.type in ("decision", "resolution") and (
            step is None or self._count_and_check_limit(step, event)
        ):
            return [step_line(event.type, event.step or "", self.width, detail(event))]
        return []

    def _track_open_requests(self, event: Event) -> None:
        if event.type in ("approval_requested", "answer_requested"):
            self.open[event.request] = None
        elif event.type == "request_closed":
            self.open.pop(event.request, None)
        elif event.type == "attention_needed":
            self.open[str(event.step)] = None
        elif _label(event) or event.type == "attention_withdrawn" or event.data.get("outcome") == "accepted":
            self.open.pop(str(event.step), None)

    def _plan(self, data: dict[str, Any]) -> Iterator[Text]:
        steps = data["plan"]["steps"]
        title = "Revised" if self.steps else "Plan"
        rows = dict(_rows(Plan.model_validate(data["plan"]).steps))
        self.steps = {name: self.steps.get(name) or row for name, row in rows.items()}
        indexed = {name for name, row in rows.items() if row.has_items}
        self.width = lines.column_width(
            name + "[00]" * sum(one.id in indexed for one in CallPath.parse(name).ancestry) for name in rows
        )
        yield lines.field(
            title, f"{pluralize(len(steps), 'step')}, {origin(data['source'], self._plan_origin)}"
        )
        if data.get("reason") == "outdated":
            yield lines.field("Because", _OUTDATED)
        if data["source"] == "model" and data.get("reasoning"):
            yield lines.field("Why", truncate(data["reasoning"], 400))
        yield line()

    def _track(self, event: Event, path: CallPath, step: StepRow, status: str) -> None:
        if path.id in self.steps:
            step.label, step.detail = status, detail(event)
            step.size = event.data.get("count", step.size)
        elif not path.task and not (path.is_step and step.has_items):
            step.count(path.id, status)
            if path.step_id not in self.steps:
                step.label = leading_status(step.counts)

    def _step(self, event: Event, path: CallPath, step: StepRow, status: str) -> list[Text]:
        name, text = path.id, detail(event)
        if name in self.steps and status in ("running", "done", "compensated"):
            text = step.summary()
        if path.step_id != path.name_in_plan and status in (*_TRANSIENT_STATUSES, "skipped"):
            # The line of the item around it says as much.
            return []
        quiet = self._live and status in _TRANSIENT_STATUSES
        if not quiet and (
            self._count_and_check_limit(step, event) or (name in self.steps and status != "polling")
        ):
            shown = [step_line(status, name, self.width, event.tool or step.action, text)]
            if event.type == "callback_awaited" and step.event_counts[event.type] == 1:
                shown.append(lines.command_hint("To send it yourself", "send", event.run, name, "VALUE"))
            return shown
        expected = step.size or step.max_rounds
        if (
            not self._live
            and expected
            and path.step_id in self.steps
            and status not in _TRANSIENT_STATUSES
            and step.event_counts[event.type] % max(expected // 10, _MAX_LINES_PER_EVENT_TYPE) == 0
        ):
            step_status = "compensating" if status == "compensated" else "running"
            return [step_line(step_status, path.step_id, self.width, step.action, step.summary())]
        return []

    @staticmethod
    def _count_and_check_limit(step: StepRow, event: Event) -> bool:
        step.event_counts[event.type] += 1
        return step.event_counts[event.type] <= _MAX_LINES_PER_EVENT_TYPE


def _label(event: Event) -> str | None:
    """Return the label of a call after an event: its status, or a more specific word if there is one."""
    if event.type == "request_closed":
        # An approved call is shown as waiting until it starts.
        return None
    specific = {
        "step_polled": "polling",
        "step_degraded": "degraded",
        "attention_needed": "waiting",
        "lock_awaited": "waiting",
        "item_left_out": "left_out",
        "block_rollback_started": "compensating",
    }
    return specific.get(event.type) or step_status_after(typed(event))


def _rows(steps: list[Step], block: CallPath | None = None) -> Iterator[tuple[str, StepRow]]:
    for step in steps:
        path, rounds = CallPath(step.id, block=block), step.max_rounds if step.repeat_while else 0
        yield (
            path.id,
            StepRow(step.tool or step.playbook or step.kind, bool(step.variables), rounds, bool(block)),
        )
        yield from _rows(step.inner_steps(), path)


def detail(event: Event) -> str:
    """Summarise an event on one line."""
    data = event.data
    if event.type in ("decision", "resolution"):
        decision = data.get("verdict") or data.get("action")
        reason = f" ({truncate(data['reason'], 200)})" if data.get("reason") else ""
        outcome = "" if data["outcome"] == "accepted" else f": {data['outcome']}. {data.get('message', '')}"
        return (f"{decision}, by {data['by']}" if decision else "unreadable") + reason + outcome
    if event.type == "attention_needed":
        return "needs a person"
    if event.type == "attention_withdrawn":
        return "no longer needs to be resolved, because the run has stopped"
    if event.type == "plan_confirmed":
        return f"kept by the planner after seeing {join_names(data['steps'])}"
    if event.type == "plan_accepted" and data.get("reason") == "outdated":
        return f"revised, because {_OUTDATED}"
    if event.type == "callback_awaited":
        return f"for a value: {truncate(data['subject'], 200)}"
    if event.type == "lock_awaited":
        return f"for a lock: {truncate(data['reason'], 200)}"
    if event.type == "lock_acquired":
        return truncate(join_names(data["names"]), 200)
    if event.type == "item_left_out":
        return "the other items go on"
    if error := data.get("error"):
        return f"{error['code']}: {truncate(error['message'], 200)}"
    if event.type in ("approval_requested", "answer_requested"):
        return f"for {'approval' if event.type == 'approval_requested' else 'an answer'}"
    if "count" in data:
        return pluralize(data["count"], "item")
    for name in ("status", "reason", "compensation", "closure", "source", "actor"):
        if name in data:
            return truncate(str(data[name]), 200)
    return next(
        (short_json(data[name]) for name in ("result", "args") if data.get(name) not in (None, {})), ""
    )
