"""Renders a run as Markdown for a chat. Text from tools and models cannot load or hide anything in it."""

import json
import re
from urllib.parse import quote, unquote

from sagaplan.engine.events import Event, typed
from sagaplan.engine.ids import CallPath
from sagaplan.engine.machine import StepStatus, step_status_after
from sagaplan.plan.jsondata import shorten
from sagaplan.store.views import RunView

_RESULT_CHARACTERS = 20_000
_MAX_NAMED_STEPS = 5
_FOOTER = re.compile(r"\[Open the run\]\([^\s()]*/#/runs/([^\s()/]+)\)")
_AWAITED = {"callback_awaited": "a value from another system", "lock_awaited": "a lock"}
_ENDED_AS: dict[StepStatus | None, str] = {
    "done": "done",
    "failed": "failed",
    "unknown": "outcome unknown",
    "skipped": "skipped",
    "compensated": "undone",
    "compensation_failed": "could not be undone",
}


def link(base: str, run: str) -> str:
    return f"{base.rstrip('/')}/#/runs/{quote(run, safe='')}"


def linked_run_id(text: str) -> str | None:
    """Return the run that a reply links to. Only the last link counts, because a result may imitate one."""
    matches = _FOOTER.findall(text)
    return unquote(matches[-1]) if matches else None


def _escape_markdown(text: str) -> str:
    # An image would be fetched automatically, and a link could be made to look like sagaplan's own link to an
    # approval.
    return re.sub(r"<(?=[A-Za-z/!?])", "&lt;", text).replace("](", "]\\(").replace("]:", "]\\:")


def progress(event: Event) -> str:
    if event.type == "plan_confirmed":
        return f"- The plan stays as it is after {_names(event.data['steps'])}\n"
    path = CallPath.parse(event.step or "")
    # Items and what is inside them get no lines, because there may be thousands.
    is_single = path.id == path.name_in_plan
    if event.type in _AWAITED and not any(one.index for one in path.ancestry):
        return f"- `{event.step}`: waits for {_AWAITED[event.type]}\n"
    if event.type == "attention_withdrawn" and is_single:
        return f"- `{event.step}`: no longer needs to be resolved, because the run has stopped\n"
    if event.type == "plan_accepted" and event.data.get("reason") == "outdated":
        return "- The plan is revised, because its remaining steps depended on writes that were undone\n"
    if event.type == "plan_accepted":
        return "- The plan is revised\n" if event.data.get("revision") else "- The plan is checked\n"
    if (label := _ENDED_AS.get(step_status_after(typed(event)))) and is_single:
        return f"- `{event.step}`: {label}\n"
    return ""


def _names(steps: list[str]) -> str:
    more = f" and {len(steps) - _MAX_NAMED_STEPS:,} more" if steps[_MAX_NAMED_STEPS:] else ""
    return ", ".join(f"`{step}`" for step in steps[:_MAX_NAMED_STEPS]) + more


def _result(result: object) -> str:
    if (
        isinstance(result, dict)
        and isinstance(result.get("answer"), str)
        and {*result} <= {"answer", "citations"}
    ):
        result = result["answer"]
    if result is None or isinstance(result, str):
        return _escape_markdown(shorten(result or "The run completed.", _RESULT_CHARACTERS))
    # No line of indented JSON can start with a backtick, so nothing in it closes the fence.
    return f"```json\n{shorten(json.dumps(result, ensure_ascii=False, indent=2), _RESULT_CHARACTERS)}\n```"


def _state(view: RunView) -> str:
    if view.status == "completed":
        return _result(view.result)
    if view.ended:
        reason = f" {view.error.code}: {view.error.message}" if view.error else ""
        standing = f"\n\nStill in effect, or may be: {_names(view.standing)}." if view.standing else ""
        outcome = "failed" if view.status == "failed" else "was cancelled"
        return f"The run {outcome}.{_escape_markdown(reason)}{standing}"
    if steps := [request.step for request in (*view.approvals, *view.questions)] + view.attention:
        need = "approval" if view.approvals else "an answer" if view.questions else "attention"
        return (
            f"The run waits for {need}: {_names(steps)}. Give it on the run's page, because a "
            "reply here does not count."
        )
    return _escape_markdown(
        " ".join([f"The run is {view.status}. Its page will have the answer.", *view.notes])
    )


def _failed_items(view: RunView) -> str:
    if not view.failed_items:
        return ""
    listed = [
        f"- `{one.id}`: " + _escape_markdown(" ".join(shorten(one.error.message, 200).split()))
        for one in view.failed_items[:_MAX_NAMED_STEPS]
    ]
    if others := view.failed_items[_MAX_NAMED_STEPS:]:
        listed.append(f"- and {len(others):,} more")
    return "\n\nThese items failed and were left out:\n\n" + "\n".join(listed)


def footer(address: str) -> str:
    return f"\n\n[Open the run]({address})"


def reply(view: RunView, address: str) -> str:
    return _state(view) + _failed_items(view) + footer(address)
