"""The words that the Temporal UI shows. It renders Markdown, so users' and models' text is escaped."""

import json
import re
from collections.abc import Sequence
from itertools import islice

from sagaplan.engine.commands import Command, Compensate, Consult, Invoke, Prepare, Think
from sagaplan.engine.decisions import Request
from sagaplan.engine.events import Fact
from sagaplan.engine.state import Effect, RunState
from sagaplan.engine.values import Failure, Value
from sagaplan.plan.jsondata import shorten

_SUMMARY_BYTES = 180
_REQUESTS_SHOWN = 5
_OWN = {
    "accept": ("sagaplan.check", "Check the plan"),
    "pose": ("sagaplan.ask", "Get a request ready"),
    "vet": ("sagaplan.ask", "Check an answer"),
    "settle": ("sagaplan.resolve", "Record a resolution"),
}


def escape(text: str) -> str:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return re.sub(r"[\\`*\[\]<>&!#|~]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", r"\\\g<0>", printable)


def summary(text: str) -> str:
    escaped = escape(text[: 2 * _SUMMARY_BYTES]).encode()
    if len(escaped) <= _SUMMARY_BYTES:
        return escaped.decode()
    return escaped[:_SUMMARY_BYTES].decode(errors="ignore").rstrip("\\") + "…"


def of_command(command: Command) -> tuple[str, str]:
    """The activity's type and summary."""
    if isinstance(command, Invoke):
        kind = "write" if command.policy.writes else "read"
        return command.tool, summary(f"{command.call}: {kind} {command.tool}")
    if isinstance(command, Compensate) and command.policy.undo:
        return f"undo {command.tool}", summary(f"UNDO {command.call}: {command.policy.undo.name}")
    if isinstance(command, Prepare):
        return f"prepare {command.tool}", summary(f"{command.call}: prepare {command.tool}")
    if isinstance(command, Think):
        return "sagaplan.think", summary(f"{command.call}: model turn {command.turn}")
    if isinstance(command, Consult):
        return "sagaplan.plan", "Write the plan" if command.reason == "draft" else "Consult the planner"
    return _OWN[command.kind]


def of_facts(facts: Sequence[Fact]) -> str:
    """The most telling event of a batch."""
    return summary(next(filter(None, map(_telling, reversed(facts))), "Record progress"))


def _telling(fact: Fact) -> str | None:
    data = fact.data
    error = data.get("error", {})
    if fact.type == "decision" and data.get("outcome") == "accepted":
        return f"{fact.step}: {data['verdict']}, by {data['by']}"
    return {
        "run_ended": f"Run {data.get('status')}",
        "approval_requested": f"{fact.step}: waits for approval, request {data.get('request')}",
        "answer_requested": f"{fact.step}: waits for an answer, request {data.get('request')}",
        "attention_needed": f"{fact.step}: needs a person",
        "rollback_started": f"Roll back: {error.get('step') or 'run'} {error.get('code')}",
        "step_failed": f"{fact.step}: failed, {error.get('code')}",
    }.get(fact.type)


def of_failure(run: RunState, error: Failure) -> str:
    text = f"Step {error.step!r} failed: {error.message}" if error.step else error.message
    groups = {"Compensated": [Effect.UNDONE], "Still standing": [Effect.DONE, Effect.UNKNOWN]}
    for label, effects in groups.items():
        if names := [call.id for call in run.calls.values() if call.effect in effects]:
            text += f" {label}: {shorten(', '.join(names), 300)}."
    return text


def details(run_id: str, run: RunState) -> str:
    lines = [f"**{run.status.replace('_', ' ').capitalize()}**"]
    if run.error:
        lines.append(
            escape(shorten(f"{run.error.step or 'Run'}: {run.error.code}. {run.error.message}", 400))
        )
    for request in islice(run.open_requests, _REQUESTS_SHOWN):
        lines += _request(run, run.requests[request])
    for call in islice(run.attention, _REQUESTS_SHOWN):
        error = run.calls[call].error
        lines.append(
            f"**{escape(call)}** needs a person. {escape(shorten(error.message, 300)) if error else ''}"
        )
        lines.append("Send the signal `resolve`, with the action `retry`, `done`, `fail` or `abandon`:")
        lines.append(_code({"step": call, "action": "retry", "by": "YOUR NAME"}))
    lines.append(f"All of it: sagaplan status {escape(run_id)}")
    return "\n\n".join(lines)


def _request(run: RunState, request: Request) -> list[str]:
    call = None if request.kind == "plan" else run.calls[request.step]
    signal: dict[str, object] = {"request": request.id, "verdict": "approve", "by": "YOUR NAME"}
    if request.gate.roles:
        signal["roles"] = list(request.gate.roles[:1])
    if request.kind == "question":
        signal |= {"verdict": "answer", "value": "YOUR ANSWER"}
    wants = "an answer" if request.kind == "question" else "approval"
    tool = f" to call {escape(call.tool)}" if call and call.tool else ""
    shown = [_shown(call.args)] if call else []
    if call and call.prepared:
        shown += ["Prepared:", _shown(call.prepared)]
    return [
        f"**{escape(request.step)}** waits for {wants}{tool}.",
        *shown,
        "Send the signal `decide`:",
        _code(signal),
    ]


def _shown(value: Value | None) -> str:
    return _code(value.data) if value and not value.handle else "(Too large to show here.)"


def _code(data: object) -> str:
    # JSON is one line and starts with no backtick, so nothing in it can close the fence.
    return f"```json\n{json.dumps(data, ensure_ascii=False)}\n```"
