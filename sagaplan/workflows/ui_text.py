"""The words that the Temporal UI shows. It renders Markdown, so users' and models' text is escaped."""

import json
import re
from collections.abc import Sequence
from itertools import islice

from sagaplan.engine.commands import CallPlanner, Command, Compensate, Invoke, Prepare, RunModelTurn
from sagaplan.engine.decisions import Request
from sagaplan.engine.events import (
    AttentionNeeded,
    AttentionWithdrawn,
    BlockRollbackStarted,
    CallbackAwaited,
    CompensationFailed,
    DecisionReceived,
    ItemLeftOut,
    LockAwaited,
    PendingEvent,
    PlanConfirmed,
    RequestOpened,
    ResolutionReceived,
    RollbackStarted,
    RunEnded,
    StepFailed,
    StepPolled,
)
from sagaplan.engine.machine import CompensationStatus, NodeStatus
from sagaplan.engine.nodes.outcomes import why_no_retry
from sagaplan.engine.nodes.state import Block, Node, ToolCall
from sagaplan.engine.state import RunState
from sagaplan.engine.values import Failure, Value
from sagaplan.plan.checked import tool_of
from sagaplan.plan.jsondata import shorten
from sagaplan.plan.sealed import masked

_SUMMARY_BYTES = 180
_REQUESTS_SHOWN = 5
_STEPS_NAMED = 4
_INTERNAL = {
    "accept": ("sagaplan.check", "Check the plan"),
    "pose": ("sagaplan.ask", "Get a request ready"),
    "vet": ("sagaplan.ask", "Check an answer"),
    "collect": ("sagaplan.receive", "Look for a value that was sent"),
    "locks": ("sagaplan.locks", "Take or free locks"),
    "settle": ("sagaplan.resolve", "Record a resolution"),
}
_PLANNER_CALLS = {"draft": "Write the plan", "outdated": "Rewrite the steps that rested on undone writes"}


def escape(text: str) -> str:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return re.sub(r"[\\`*\[\]<>&!#|~]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", r"\\\g<0>", printable)


def summary(text: str) -> str:
    escaped = escape(text[: 2 * _SUMMARY_BYTES]).encode()
    if len(escaped) <= _SUMMARY_BYTES:
        return escaped.decode()
    return escaped[:_SUMMARY_BYTES].decode(errors="ignore").rstrip("\\") + "…"


def of_start(run_id: str, actor: str, goal: str | None) -> str:
    """The details that never change. Unlike the current ones, they can be read with no worker."""
    return "\n\n".join(
        [
            escape(f"Goal: {goal or 'none given'}"),
            escape(f"Started by {actor}."),
            "Current Details shows what the run waits for, but only while a worker runs. "
            "Without one, see the top of the timeline, or run:",
            f"`sagaplan status {run_id}`",
        ]
    )


def of_command(command: Command) -> tuple[str, str]:
    """The activity's type and summary. The timeline shows them side by side."""
    if isinstance(command, Invoke):
        kind = "WRITE" if command.policy.writes else "read"
        return command.tool, summary(f"{kind}, for step {command.call}")
    if isinstance(command, Compensate) and command.policy.undo:
        return f"undo {command.tool}", summary(f"UNDO step {command.call}, by {command.policy.undo.name}")
    if isinstance(command, Prepare):
        return f"prepare {command.tool}", summary(f"look before step {command.call}, changing nothing")
    if isinstance(command, RunModelTurn):
        return "sagaplan.think", summary(f"model turn {command.turn}, for step {command.call}")
    if isinstance(command, CallPlanner):
        return "sagaplan.plan", _PLANNER_CALLS.get(command.reason, "Consult the planner")
    return _INTERNAL[command.kind]


def of_alarm(run: RunState, due: float) -> str:
    at, kind, subject = run.alarms[0] if run.alarms else (None, "", "")
    if due == run.locks.look_again_at:
        return "Until the next look at the locks"
    if at != due:
        return "The run's time limit"
    if kind == "expire":
        return "Until a request expires"
    return summary(f"Step {subject} pauses" if kind == "wake" else f"The time limit of step {subject}")


def of_events(events: Sequence[PendingEvent]) -> str:
    """The most notable event of a batch, or else which steps it moved on."""
    if headline := next(filter(None, map(_headline, reversed(events))), None):
        return summary(headline)
    for kind, word in (("step_compensated", "Undone"), ("step_done", "Done"), ("step_started", "Started")):
        if steps := [str(event.step) for event in events if event.type == kind]:
            more = f" and {len(steps) - _STEPS_NAMED} more" if steps[_STEPS_NAMED:] else ""
            return summary(f"{word}: {', '.join(steps[:_STEPS_NAMED])}{more}")
    return "Progress"


def _headline(pending: PendingEvent) -> str | None:
    """The words for an event that someone reading the timeline would look for."""
    event, step = pending.typed(), pending.step
    if isinstance(event, DecisionReceived | ResolutionReceived):
        if event.outcome == "refused":
            return f"Refused a signal: {event.message}"
        said = event.verdict if isinstance(event, DecisionReceived) else event.action
        return f"{event.by} said {said} to {step}"
    if isinstance(event, RequestOpened):
        signal = _signal(event.request, event.roles, event.by or (), question=event.kind == "question")
        # Terse, because the timeline cuts a row at 120 characters.
        return f"{step} WAITS. Signal decide: {json.dumps(signal, separators=(',', ':'))}"
    if isinstance(event, RunEnded):
        return f"Run {event.status}"
    if isinstance(event, StepPolled):
        return f"Step {step} will look again"
    if isinstance(event, RollbackStarted) and (error := event.error):
        return f"Rolling back, because {f'step {error.step} failed' if error.step else f'of {error.code}'}"
    if isinstance(event, BlockRollbackStarted):
        return f"Rolling back the block {step}"
    if isinstance(event, ItemLeftOut):
        return f"{step} is left out: {event.error.message}"
    if isinstance(event, CallbackAwaited):
        return f"{step} WAITS for a value: {event.subject}"
    if isinstance(event, LockAwaited):
        return f"{step} WAITS for a lock: {event.reason}"
    if isinstance(event, AttentionNeeded) and event.error:
        return f"{step} WAITS for a person: {event.error.message}"
    if isinstance(event, AttentionWithdrawn):
        return f"{step} needs no resolution any more, because the run has stopped"
    if isinstance(event, PlanConfirmed):
        return f"The planner kept the plan after seeing {', '.join(event.steps)}"
    if isinstance(event, StepFailed) and event.error:
        return f"Step {step} failed: {event.error.message}"
    return f"Undoing {step} failed: {event.error.message}" if isinstance(event, CompensationFailed) else None


def _signal(request: str, roles: Sequence[str], by: Sequence[str], *, question: bool) -> dict[str, object]:
    signal: dict[str, object] = {"request": request, "verdict": "approve", "by": by[0] if by else "NAME"}
    if question:
        signal |= {"verdict": "answer", "value": "YOUR ANSWER"}
    return signal | ({"roles": list(roles[:1])} if roles else {})


def of_failure(run: RunState, error: Failure) -> str:
    text = f"Step {error.step!r} failed: {error.message}" if error.step else error.message
    writes = [node for node in run.nodes.values() if run.has_effect(node)]
    undone = [node.id for node in writes if node.compensation is CompensationStatus.COMPENSATED]
    standing = [node.id for node in writes if node.compensation is not CompensationStatus.COMPENSATED]
    for label, names in (("Compensated", undone), ("Still standing", standing)):
        if names:
            text += f" {label}: {shorten(', '.join(names), 300)}."
    return text


def details(run_id: str, run: RunState) -> str:
    lines = [f"**{run.status.replace('_', ' ').capitalize()}**"]
    if error := run.root.error:
        lines.append(escape(shorten(f"{error.step or 'Run'}: {error.code}. {error.message}", 400)))
    for request in islice(run.open_requests, _REQUESTS_SHOWN):
        lines += _request(run, run.requests[request])
    for call in islice(run.attention, _REQUESTS_SHOWN):
        error = run.nodes[call].error
        lines.append(
            f"**{escape(call)}** needs a person. {escape(shorten(error.message, 300)) if error else ''}"
        )
        first = "done" if why_no_retry(run, run.nodes[call]) else "retry"
        actions = "`retry`, `done`" if first == "retry" else "`done`"
        lines.append(f"Send the signal `resolve`, with the action {actions}, `fail` or `abandon`:")
        attention = {"attention_id": seen} if (seen := run.nodes[call].attention_id) else {}
        lines.append(_code({"step": call, "action": first, "by": "NAME"} | attention))
    lines += _waits(run_id, run)
    lines.append(f"All of it: `sagaplan status {run_id}`")
    return "\n\n".join(lines)


def _waits(run_id: str, run: RunState) -> list[str]:
    """The first few calls that wait for a lock or a callback."""
    lines = [
        f"**{escape(claim.call)}** waits for a lock. {escape(shorten(claim.waits_for, 300))}"
        for claim in islice(run.locks.waiting.values(), _REQUESTS_SHOWN)
        if claim.waits_for
    ]
    # Looking through the nodes takes time, which only a run with nothing to do has.
    nodes = run.nodes.values() if run.status == "waiting" else ()
    for node in islice((one for one in nodes if one.status is NodeStatus.LISTENING), _REQUESTS_SHOWN):
        subject = escape(shorten(run.step_of(node).written.receive or "", 300))
        lines.append(f"**{escape(node.id)}** waits for a value: {subject}")
        lines.append(f"To send it yourself: `sagaplan send {run_id} '{node.id}' VALUE`")
    return lines


def _block(run: RunState, call: Node) -> list[str]:
    if not isinstance(call.detail, Block):
        return []
    body = run.step_of(call).bodies[-1 if call.variant else 0]
    steps = [f"{'.'.join(names)} ({tool_of(step) or step.kind})" for names, step, _ in body.walk()]
    return [escape(f"It is a block of these steps: {shorten(', '.join(steps), 1000)}.")]


def _request(run: RunState, request: Request) -> list[str]:
    call = None if request.kind == "plan" else run.nodes[request.step]
    signal = _signal(request.id, request.gate.roles, request.by, question=request.kind == "question")
    wants = "an answer" if request.kind == "question" else "approval"
    tool = f" to call {escape(call.tool)}" if call and call.tool else ""
    shown = [*_block(run, call), _shown(call.args)] if call else []
    if call and isinstance(call.detail, ToolCall) and call.detail.prepared:
        shown += ["Preview:", _shown(call.detail.prepared)]
    return [
        f"**{escape(request.step)}** waits for {wants}{tool}.",
        *shown,
        "To decide, choose More Actions, Send a Signal, Custom; name it `decide` and paste this. "
        "The verdict may also be `reject`.",
        _code(signal, indent=2),
    ]


def _shown(value: Value | None) -> str:
    return _code(masked(value.data)) if value and not value.handle else "(Too large to show here.)"


def _code(data: object, indent: int | None = None) -> str:
    # No line of JSON starts with a backtick, so nothing in it can close the fence.
    return f"```json\n{json.dumps(data, ensure_ascii=False, indent=indent)}\n```"
