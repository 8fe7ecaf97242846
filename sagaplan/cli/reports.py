"""A run in words: its heading, its steps, what it waits for and how it ended."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from rich.text import Text

from sagaplan.cli.event_printer import items_summary, origin
from sagaplan.cli.lines import (
    STYLES,
    block,
    brief,
    column,
    command,
    counted,
    cut,
    exact,
    field,
    line,
    listed,
    step_line,
)
from sagaplan.cli.output import Exit
from sagaplan.engine.ids import CallPath
from sagaplan.engine.values import Failure
from sagaplan.plan.policy import REQUESTER
from sagaplan.store.views import RequestView, RunSummary, RunView, StepView

STUCK = ("waiting", "needs_attention")

_SHOWN = 5
_SIBLINGS = 10
_REQUEST_CHARACTERS = 20_000
_RESULT_CHARACTERS = 8_000
_TROUBLE = ("failed", "unknown", "compensation_failed")


def needs_a_person(view: RunView) -> bool:
    return view.status in STUCK and any((view.approvals, view.questions, view.attention))


def exit_status(view: RunView) -> Exit:
    if needs_a_person(view):
        return Exit.WAITING
    return Exit.FAILED if view.status in ("failed", "cancelled") else Exit.FINE


def moment(at: datetime) -> str:
    return f"{at.astimezone():%Y-%m-%d %H:%M:%S}"


def heading(view: RunView) -> Iterator[Text]:
    yield field("Run", view.id, "bold")
    if view.goal:
        yield field("Goal", cut(view.goal, 500))
    if view.retry_of:
        yield field("Retry of", view.retry_of)
    if view.link:
        yield field("Temporal", view.link)


def notes(view: RunView) -> Iterator[Text]:
    return (field("Note", note, "yellow") for note in view.notes)


def steps(view: RunView) -> Iterator[Text]:
    members: defaultdict[str | None, list[StepView]] = defaultdict(list)
    for step in view.steps:
        members[step.parent].append(step)
    width = column(step.id for step in view.steps)
    for step in members[None]:
        parts = members[step.id]
        items = [part.status for part in parts if not CallPath.parse(part.id).task]
        gist = items_summary(len(items), Counter(items)) if items else _gist(step)
        yield step_line(step.status, step.id, width, step.tool or step.kind, gist)
        shown = [part for part in parts if part.status in _TROUBLE] if parts[_SHOWN:] else parts
        for part in shown[:_SHOWN]:
            yield step_line(part.status, part.id, width, part.tool or part.kind, _gist(part))


def _gist(step: StepView) -> str:
    if step.error:
        return f"{step.error.code}: {cut(step.error.message, 200)}"
    if step.status == "running" and step.failed_attempts:
        last = step.failed_attempts[-1]
        return f"attempt {last.number} failed: {cut(last.message, 200)}"
    if step.reason:
        return ("degraded: " if step.degraded else "") + cut(step.reason, 200)
    return "" if step.result is None else brief(step.result)


def by_step(requests: Iterable[RequestView]) -> list[list[RequestView]]:
    """Requests with those of the other items of their `for_each`."""
    groups: defaultdict[tuple[str, str, str], list[RequestView]] = defaultdict(list)
    for one in requests:
        groups[one.run, step_of(one), one.kind].append(one)
    return list(groups.values())


def step_of(asked: RequestView) -> str:
    return CallPath.parse(asked.step).step


def request(asked: RequestView, *, most: int = _REQUEST_CHARACTERS) -> Iterator[Text]:
    """All that a person needs to decide."""
    rest = command("approvals", asked.run)
    if asked.kind == "question":
        title, parts = "asks a question", {"Question:": asked.args["question"]}
        if asked.args["returns"] != {"type": "string"}:
            parts["Answer with:"] = asked.args["returns"]
    elif asked.kind == "plan":
        title, parts = "waits for review", {"Plan:": asked.args}
    else:
        title = f"needs approval to call {asked.tool}" if asked.tool else "needs approval"
        parts = {"Arguments:": asked.args} | ({} if asked.prepared is None else {"Preview:": asked.prepared})
    yield line()
    yield line((f"{'The plan' if asked.kind == 'plan' else f'Step {asked.step}'} {title}", "bold yellow"))
    for label, value in parts.items():
        yield from block(label, value, most=most, rest=rest)
    if asked.reversible is not None:
        yield line(
            ("  It can be undone.", "") if asked.reversible else ("  It CANNOT be undone.", "bold red")
        )
    if asked.roles:
        yield line(f"  It needs the role {' or '.join(asked.roles)}.")
    if asked.quorum > 1:
        yield line(f"  It needs {asked.quorum} approvals. So far: {listed(asked.votes) or 'none'}.")
    if asked.expires_at:
        yield line(f"  It expires at {moment(asked.expires_at)}.")


def siblings(group: Sequence[RequestView]) -> Iterator[Text]:
    if others := group[1:]:
        yield line(
            f"  {counted(len(others), 'more item')} of {step_of(group[0])}, each with its own arguments:"
        )
        yield from (line(f"    {one.step}  {cut(exact(one.args), 200)}") for one in others[:_SIBLINGS])
        hidden = f"{len(others) - _SIBLINGS:,} are not shown. " if others[_SIBLINGS:] else ""
        yield line((f"    {hidden}In full: {command('approvals', group[0].run)}", "dim"))


def request_commands(group: Sequence[RequestView]) -> Iterator[Text]:
    asked = group[0]
    roles = _role_option(asked)
    one = (asked.run, asked.step, "--request", asked.request, *roles)
    if asked.kind == "question":
        yield paste("Answer", "answer", asked.run, asked.step, "VALUE", *roles)
    else:
        yield paste("Approve", "approve", *one)
    yield paste("Reject", "reject", *one, "--reason", "WHY")
    yield from _approve_all(group)


def _approve_all(group: Sequence[RequestView]) -> Iterator[Text]:
    asked = group[0]
    if group[1:] and asked.kind != "question":
        yield paste(f"Approve all {len(group):,}", "approve", asked.run, step_of(asked), *_role_option(asked))


def _role_option(asked: RequestView) -> list[str]:
    return [word for role in asked.roles if role != REQUESTER for word in ("--role", role)][:2]


def in_brief(group: Sequence[RequestView]) -> Iterator[Text]:
    yield from (*request(group[0]), *siblings(group), _since(group[0]), *request_commands(group))


def in_full(group: Sequence[RequestView]) -> Iterator[Text]:
    for asked in group:
        yield from (*request(asked, most=sys.maxsize), _since(asked), *request_commands([asked]))
    yield from _approve_all(group)


def _since(asked: RequestView) -> Text:
    return line(f"  Run {asked.run}, started by {asked.requester}. Asked at {moment(asked.opened_at)}.")


def trouble(step: StepView) -> Iterator[Text]:
    yield line()
    yield line((f"Step {step.id} needs attention", "bold yellow"))
    if step.error:
        yield from _failure(step.error)


def resolutions(step: StepView) -> dict[str, str]:
    """What each action means for this call."""
    if step.status == "compensation_failed":
        return {"retry": "Compensate again", "done": "It is undone", "abandon": "Leave it standing"}
    if step.status == "unknown":
        found = {"done": "It did happen", "fail": "It did not happen"}
        return {"retry": "Call it again"} | found | {"abandon": "List it as standing"}
    return {"retry": "Try it again", "done": "It was done by hand", "fail": "Let it fail"}


def waits(view: RunView) -> Iterator[Text]:
    """What the run wants of people, with the commands that give it."""
    for group in by_step([*view.approvals, *view.questions]):
        yield from (*request(group[0]), *siblings(group), *request_commands(group))
    for step in map(view.step, view.attention[:_SHOWN]):
        yield from trouble(step)
        for action, meaning in resolutions(step).items():
            yield paste(meaning, "resolve", view.id, step.id, action)
    if others := view.attention[_SHOWN:]:
        yield line(f"These need attention too: {listed(others)}.")


def onward(run: str, tools: str | None) -> Iterator[Text]:
    yield paste("Go on with it", "resume", run, *(["--tools", tools] if tools else []))
    yield paste("Or cancel it", "cancel", run)


def paste(purpose: str, *words: str) -> Text:
    return line(f"  {purpose + ':':<21}", (command(*words), "cyan"))


def ending(view: RunView) -> Iterator[Text]:
    yield line()
    where = f" at step {view.error.step}" if view.error and view.error.step else ""
    yield line((f"Run {view.id} {view.status}{where}.", f"bold {STYLES[view.status]}"))
    if view.error:
        yield from _failure(view.error)
    if view.result is not None:
        yield from block(
            "Result:", view.result, most=_RESULT_CHARACTERS, rest=command("status", view.id, "--json")
        )
    if view.status != "completed":
        wholes = {step.parent for step in view.steps}
        undone = [step.id for step in view.steps if step.status == "compensated" and step.id not in wholes]
        yield line(f"  Compensated: {listed(undone) or 'nothing'}")
        yield line(
            (f"  Still standing: {listed(view.standing) or 'nothing'}", "bold red" if view.standing else "")
        )
    elif view.standing:
        yield line(f"  Writes in effect: {listed(view.standing)}")
    if view.usage.model_calls:
        tokens = view.usage.input_tokens + view.usage.output_tokens
        yield line((f"  Spent: {counted(view.usage.model_calls, 'model call')}, {tokens:,} tokens", "dim"))
    if view.retried_as:
        yield line(f"  Retried as: {view.retried_as}")


def _failure(error: Failure) -> Iterator[Text]:
    first, *others = error.message.split("\n")
    yield line("  ", (error.code, "red"), f": {first}")
    yield from (line(f"    | {other}") for other in others)


def whole(view: RunView) -> Iterator[Text]:
    yield from heading(view)
    yield field("Status", view.status.replace("_", " "), STYLES[view.status])
    yield field("Started", f"{moment(view.created_at)}, by {view.actor}, on the toolbox {view.queue}")
    if view.source:
        yield field("Plan", origin(view.source))
    yield from notes(view)
    if view.steps:
        yield line()
    yield from steps(view)
    yield from ending(view) if view.ended else waits(view)


def table(runs: Sequence[RunSummary]) -> Iterator[Text]:
    width = max(len("RUN"), *(len(run.id) for run in runs))
    yield line((f"{'RUN':<{width}}  {'STATUS':<15}  {'STARTED':<19}  GOAL", "dim"))
    for run in runs:
        status = (f"{run.status:<15}", STYLES[run.status])
        yield line(f"{run.id:<{width}}  ", status, f"  {moment(run.created_at)}  {cut(run.goal or '', 60)}")
