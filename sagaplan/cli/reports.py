"""Formats a run for the terminal: its heading, its steps, what it waits for and how it ended."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from rich.text import Text

from sagaplan.cli.event_printer import items_summary, leading_status, origin
from sagaplan.cli.lines import (
    STYLES,
    block,
    column_width,
    command,
    command_hint,
    exact_json,
    field,
    join_names,
    line,
    pluralize,
    short_json,
    step_line,
    truncate,
)
from sagaplan.cli.output import Exit
from sagaplan.client.names import this_user
from sagaplan.client.notes import of_waits
from sagaplan.engine.decisions import Deciders
from sagaplan.engine.ids import CallPath
from sagaplan.engine.values import Failure
from sagaplan.messages import MODEL_WAIT_NOTE
from sagaplan.plan.policy import REQUESTER
from sagaplan.store.views import RequestView, RunSummary, RunView, StepView, ValueLimits

WAITING_STATUSES = ("waiting", "needs_attention")
LIMITS = ValueLimits(results=8 << 20, args=0)
"""A report shows the start of a step's result, and none of its arguments."""

_MAX_SHOWN = 5
_MAX_SIBLINGS = 10
_MAX_FAILED_ITEMS = 10
_REQUEST_CHARACTERS = 20_000
_RESULT_CHARACTERS = 8_000
_FAILURE_STATUSES = ("failed", "unknown", "compensation_failed")


def needs_a_person(view: RunView) -> bool:
    return view.status in WAITING_STATUSES and any((view.approvals, view.questions, view.attention))


def exit_status(view: RunView) -> Exit:
    if needs_a_person(view):
        return Exit.WAITING
    return Exit.FAILED if view.status in ("failed", "cancelled") else Exit.OK


def format_time(at: datetime) -> str:
    return f"{at.astimezone():%Y-%m-%d %H:%M:%S}"


def heading(view: RunView) -> Iterator[Text]:
    yield field("Run", view.id, "bold")
    if view.goal:
        yield field("Goal", truncate(view.goal, 500))
    if view.retry_of:
        yield field("Retry of", view.retry_of)
    if view.schedule:
        yield field("Schedule", view.schedule)
    if view.link:
        yield field("Temporal", view.link)


def notes(view: RunView) -> Iterator[Text]:
    return (field("Note", note, "yellow") for note in view.notes)


def obstacles(view: RunView) -> list[str]:
    """The notes that are not about a lock, a callback or the model. A cancel ends those waits."""
    waits = of_waits(view)
    return [note for note in view.notes if note not in waits and MODEL_WAIT_NOTE not in note]


def steps(view: RunView) -> Iterator[Text]:
    """Yield a line for each step of the plan at any depth, and under it a few of its items and calls."""
    calls: defaultdict[str, list[tuple[CallPath, StepView]]] = defaultdict(list)
    for step in view.steps:
        path = CallPath.parse(step.id)
        calls[path.name_in_plan].append((path, step))
    width = column_width(step.id for step in view.steps)
    for name, ((_, first), *_) in calls.items():
        parts = [step for _, step in calls[name] if step.id != name]
        with_items = {step.parent for path, step in calls[name] if path.item is not None}
        items = Counter(
            _label(step)
            for path, step in calls[name]
            if not path.task and step.id != name and step.id not in with_items
        )
        for _, step in calls[name]:
            never = view.ended or step.status not in ("pending", "running", "waiting")
            items += Counter({"never_started" if never else "pending": step.not_started})
        noun = "round" if first.loop else "item"
        summary = items_summary(items.total(), items, noun) if items else _step_summary(first)
        status = first.status if first.id == name else leading_status(items)
        yield step_line(status, name, width, first.tool or first.kind, summary)
        if parts[_MAX_SHOWN:] or first.id != name:
            parts = [part for part in parts if part.status in _FAILURE_STATUSES]
        for part in parts[:_MAX_SHOWN]:
            yield step_line(_label(part), part.id, width, part.tool or part.kind, _step_summary(part))


def _label(step: StepView) -> str:
    if step.left_out:
        return "left_out"
    return "fell_back" if step.status == "done" and step.degraded and step.reason else step.status


def _step_summary(step: StepView) -> str:
    if step.undone_by:
        return f"compensated by the retry {step.undone_by}"
    if step.awaits:
        return f"for a {'lock' if step.awaits == 'lock' else 'value'}: {truncate(step.waits_for or '', 200)}"
    if step.error:
        return f"{step.error.code}: {truncate(step.error.message, 200)}"
    if step.status == "running" and step.failed_attempts:
        last = step.failed_attempts[-1]
        return f"attempt {last.number} failed: {truncate(last.message, 200)}"
    if step.reason:
        return ("degraded: " if step.degraded else "") + truncate(step.reason, 200)
    if "result" in step.omitted:
        return f"({step.result['omitted_bytes']:,} bytes)"
    return "" if step.result is None else short_json(step.result)


def by_step(requests: Iterable[RequestView]) -> list[list[RequestView]]:
    """Group requests so that those for the items of one `for_each` are together."""
    groups: defaultdict[tuple[str, str, str], list[RequestView]] = defaultdict(list)
    for request in requests:
        groups[request.run, step_of(request), request.kind].append(request)
    return list(groups.values())


def step_of(request: RequestView) -> str:
    return CallPath.parse(request.step).name_in_plan


def request_details(request: RequestView, *, limit: int = _REQUEST_CHARACTERS) -> Iterator[Text]:
    """Yield everything that a person needs to decide a request."""
    full_command = command("approvals", request.run)
    if request.kind == "question":
        title, parts = "asks a question", {"Question:": request.args["question"]}
        if request.args["returns"] != {"type": "string"}:
            parts["Answer with:"] = request.args["returns"]
    elif request.kind == "plan":
        title, parts = "waits for review", {"Plan:": request.args}
    elif request.block:
        title, parts = "needs approval to run a block", {"Given:": request.args} if request.args else {}
        parts["Block:"] = request.block
    else:
        title = f"needs approval to call {request.tool}" if request.tool else "needs approval"
        parts = {"Arguments:": request.args} | (
            {} if request.prepared is None else {"Preview:": request.prepared}
        )
    yield line()
    yield line((f"{'The plan' if request.kind == 'plan' else f'Step {request.step}'} {title}", "bold yellow"))
    for label, value in parts.items():
        defaults = request.defaults if label == "Arguments:" else ()
        yield from block(label, value, limit=limit, full_command=full_command, defaults=defaults)
    if request.reversible is not None:
        yield line(
            ("  It can be undone.", "") if request.reversible else ("  It CANNOT be undone.", "bold red")
        )
    if request.roles:
        yield line(f"  It needs the role {' or '.join(request.roles)}.")
    if request.by:
        yield line(f"  It is for {' or '.join(request.by)} to decide.")
    if request.barred:
        yield line(f"  {join_names(request.barred)} asked for the run, and may not decide.")
    if request.quorum > 1:
        yield line(f"  It needs {request.quorum} approvals. So far: {join_names(request.votes) or 'none'}.")
    if request.expires_at:
        yield line(f"  It expires at {format_time(request.expires_at)}.")


def siblings(group: Sequence[RequestView]) -> Iterator[Text]:
    """Yield a short list of the requests in a group after the first."""
    if others := group[1:]:
        yield line(
            f"  {pluralize(len(others), 'more item')} of {step_of(group[0])}, each with its own arguments:"
        )
        yield from (
            line(f"    {other.step}  {truncate(exact_json(other.args), 200)}")
            for other in others[:_MAX_SIBLINGS]
        )
        hidden = f"{len(others) - _MAX_SIBLINGS:,} are not shown. " if others[_MAX_SIBLINGS:] else ""
        yield line((f"    {hidden}In full: {command('approvals', group[0].run)}", "dim"))


def request_commands(group: Sequence[RequestView]) -> Iterator[Text]:
    request = group[0]
    who = _decider_options(request)
    target = (request.run, request.step, "--request", request.request, *who)
    if request.kind == "question":
        yield command_hint("Answer", "answer", request.run, request.step, "VALUE", *who)
    else:
        yield command_hint("Approve", "approve", *target)
    yield command_hint("Reject", "reject", *target, "--reason", "WHY")
    yield from _approve_all(group)


def _approve_all(group: Sequence[RequestView]) -> Iterator[Text]:
    request = group[0]
    has_common_approver = all(one.by == request.by for one in group)
    if group[1:] and request.kind != "question" and has_common_approver:
        yield command_hint(
            f"Approve all {len(group):,}",
            "approve",
            request.run,
            step_of(request),
            *_decider_options(request),
        )


def _decider_options(request: RequestView) -> list[str]:
    """What a command must add in order to be accepted. A name is left for its owner to fill in."""
    roles = [word for role in request.roles if role != REQUESTER for word in ("--role", role)][:2]
    names = Deciders(by=tuple(request.by), barred=tuple(request.barred))
    return [*roles, "--by", "NAME"] if names.obstacle(this_user(), (), request.requester) else roles


def group_summary(group: Sequence[RequestView]) -> Iterator[Text]:
    yield from (
        *request_details(group[0]),
        *siblings(group),
        _request_origin(group[0]),
        *request_commands(group),
    )


def group_details(group: Sequence[RequestView]) -> Iterator[Text]:
    for request in group:
        yield from (
            *request_details(request, limit=sys.maxsize),
            _request_origin(request),
            *request_commands([request]),
        )
    yield from _approve_all(group)


def _request_origin(request: RequestView) -> Text:
    return line(
        f"  Run {request.run}, started by {request.requester}. Asked at {format_time(request.opened_at)}."
    )


def attention_details(step: StepView) -> Iterator[Text]:
    yield line()
    yield line((f"Step {step.id} needs attention", "bold yellow"))
    if step.error:
        yield from _failure(step.error)


def resolutions(step: StepView) -> dict[str, str]:
    """Return each resolution that is possible for this call, with a description of what it means."""
    return {action: meaning for action, meaning in _meanings(step).items() if action in step.actions}


def _meanings(step: StepView) -> dict[str, str]:
    if step.status == "compensation_failed":
        return {"retry": "Compensate again", "done": "It is undone", "abandon": "Leave it in effect"}
    if step.status == "unknown":
        outcomes = {"done": "It did happen", "fail": "It did not happen"}
        return {"retry": "Call it again"} | outcomes | {"abandon": "List it as possibly in effect"}
    return {"retry": "Try it again", "done": "It was done by hand", "fail": "Let it fail"}


def pending_input(view: RunView) -> Iterator[Text]:
    """Yield what the run needs from people, with the commands that provide it."""
    for group in by_step([*view.approvals, *view.questions]):
        yield from (*request_details(group[0]), *siblings(group), *request_commands(group))
    for step in map(view.step, view.attention[:_MAX_SHOWN]):
        yield from attention_details(step)
        attention = ["--attention", step.attention_id] if step.attention_id else []
        for action, meaning in resolutions(step).items():
            yield command_hint(meaning, "resolve", view.id, step.id, action, *attention)
    if others := view.attention[_MAX_SHOWN:]:
        yield line(f"These need attention too: {join_names(others)}.")


def resume_hints(run: str, tools: str | None) -> Iterator[Text]:
    yield command_hint("Go on with it", "resume", run, *(["--tools", tools] if tools else []))
    yield command_hint("Or cancel it", "cancel", run)


def final_report(view: RunView) -> Iterator[Text]:
    yield line()
    where = f" at step {view.error.step}" if view.error and view.error.step else ""
    if view.status == "completed" and view.failed_items:
        where = f", without {pluralize(len(view.failed_items), 'failed item')}"
    yield line((f"Run {view.id} {view.status}{where}.", f"bold {STYLES[view.status]}"))
    if view.error:
        yield from _failure(view.error)
    if view.result is not None:
        yield from block(
            "Result:",
            view.result,
            limit=_RESULT_CHARACTERS,
            full_command=command("status", view.id, "--json"),
        )
    yield from failed_items(view)
    if view.status != "completed":
        parents = {step.parent for step in view.steps}
        compensated = [
            step.id for step in view.steps if step.status == "compensated" and step.id not in parents
        ]
        yield line(f"  Compensated: {join_names(compensated) or 'nothing'}")
        later = [step for step in view.steps if step.undone_by and step.id not in parents]
        for retry in dict.fromkeys(step.undone_by for step in later):
            undone = [step.id for step in later if step.undone_by == retry]
            yield line(f"  Compensated by the retry {retry}: {join_names(undone)}")
        yield line(
            (
                f"  Still in effect, or may be: {join_names(view.standing) or 'nothing'}",
                "bold red" if view.standing else "",
            )
        )
    elif view.standing:
        yield line(f"  Writes in effect: {join_names(view.standing)}")
    if view.usage.model_calls:
        tokens = view.usage.input_tokens + view.usage.output_tokens
        yield line((f"  Spent: {pluralize(view.usage.model_calls, 'model call')}, {tokens:,} tokens", "dim"))
    if view.retried_as:
        yield line(f"  Retried as: {view.retried_as}")


def failed_items(view: RunView) -> Iterator[Text]:
    if view.failed_items:
        verb = "were" if view.failed_items[1:] else "was"
        yield line(
            (f"  {pluralize(len(view.failed_items), 'item')} failed and {verb} left out:", "bold yellow")
        )
    for one in view.failed_items[:_MAX_FAILED_ITEMS]:
        where = f" at {one.error.step}" if one.error.step not in (None, one.id) else ""
        yield line("    ", (one.id, "bold"), f"  {short_json(one.item)}")
        yield line("      ", (one.error.code, "red"), f"{where}: {truncate(one.error.message, 200)}")
    if others := view.failed_items[_MAX_FAILED_ITEMS:]:
        yield line(f"    and {len(others):,} more. All of them: {command('status', view.id, '--json')}")


def _failure(error: Failure) -> Iterator[Text]:
    first, *others = error.message.split("\n")
    yield line("  ", (error.code, "red"), f": {first}")
    yield from (line(f"    | {other}") for other in others)


def status_report(view: RunView) -> Iterator[Text]:
    yield from heading(view)
    yield field("Status", view.status.replace("_", " "), STYLES[view.status])
    yield field("Started", f"{format_time(view.created_at)}, by {view.actor}, on the toolbox {view.queue}")
    if view.source:
        yield field("Plan", origin(view.source))
    yield from notes(view)
    if view.steps:
        yield line()
    yield from steps(view)
    yield from final_report(view) if view.ended else (*failed_items(view), *pending_input(view))


def table(runs: Sequence[RunSummary]) -> Iterator[Text]:
    width = max(len("RUN"), *(len(run.id) for run in runs))
    yield line((f"{'RUN':<{width}}  {'STATUS':<15}  {'STARTED':<19}  GOAL", "dim"))
    for run in runs:
        status = (f"{run.status:<15}", STYLES[run.status])
        yield line(
            f"{run.id:<{width}}  ", status, f"  {format_time(run.created_at)}  {truncate(run.goal or '', 60)}"
        )
