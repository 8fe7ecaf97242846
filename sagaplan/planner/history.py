"""Tells the replanner what a run has done, showing data only where there is room to judge it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from sagaplan.planner.outlines import outline, size_in_tokens
from sagaplan.planner.progress import CallSummary, Progress

OUTLINE = "result_outline"
_EARLIER_SAMPLE_TOKENS = 80


def steps_so_far(
    steps: Sequence[dict[str, Any]], progress: Progress, started: Collection[str], tokens: int
) -> list[dict[str, Any]]:
    """Return each started step as it was written, with the outcome of its call or of its items.

    A new result may take a sixth of `tokens`. Those that the planner has ruled on before share a sixteenth,
    latest step first, so that a ruling does not grow with all that came before it.
    """
    calls = {call.id: call for call in progress.calls}
    entries = {step["id"]: dict(step) for step in steps if step["id"] in started}
    items: dict[str, list[CallSummary]] = defaultdict(list)
    for call in progress.calls:
        if call.id not in entries:
            items[call.step].append(call)
    room = tokens // 16
    for name, entry in reversed(entries.items()):
        whole = calls.get(name)
        entry |= _outcome(whole, entry.get("args")) if whole else {}
        if whole and whole.status == "done":
            size = size_in_tokens(whole.result)
            if size <= (max(room, _EARLIER_SAMPLE_TOKENS) if whole.seen else tokens // 6):
                entry["result_value"] = whole.result
                room -= size if whole.seen else 0
            else:
                entry[OUTLINE] = outline(whole.result, _EARLIER_SAMPLE_TOKENS if whole.seen else tokens // 3)
        elif items[name] and not (whole and whole.seen):
            # Failures go first, because a list that is too long is cut at its end.
            entry["items"] = [_item(call) for call in sorted(items[name], key=lambda call: not call.error)]
    return list(entries.values())


def fallbacks_used(progress: Progress) -> list[dict[str, Any]]:
    return [
        {"id": call.id, "because": call.fell_back, "instead": call.tool or "its fallback's value or steps"}
        for call in progress.calls
        if call.fell_back
    ]


def _outcome(call: CallSummary, written_args: Any = None) -> dict[str, Any]:
    args = call.args if call.args != written_args else None
    outcome = {"status": call.status, "called_with": args, "error": call.error}
    return {key: value for key, value in outcome.items() if value}


def _item(call: CallSummary) -> dict[str, Any]:
    return {"id": call.id} | _outcome(call) | ({"result_value": call.result} if call.status == "done" else {})
