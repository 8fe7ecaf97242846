"""Shows a check's report, and what the plan would do, as text, JSON or a Mermaid chart."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, assert_never

from sagaplan.cli.chart import chart_of, describe_approval
from sagaplan.cli.output import echo, echo_stderr, one_line, print_json
from sagaplan.plan import limits
from sagaplan.plan.check import Report
from sagaplan.plan.checked import (
    AskStep,
    BlockStep,
    CheckedStep,
    ReceiveStep,
    TaskStep,
    ToolStep,
    ValueStep,
    WaitStep,
    checked_step,
)
from sagaplan.plan.dry_run import CallPreview, DryRun, StepPreview, describe_plan
from sagaplan.plan.durations import format_duration
from sagaplan.plan.jsondata import shorten
from sagaplan.plan.model import Plan, Step
from sagaplan.plan.parts import walk
from sagaplan.plan.policy import ApprovalPolicy, ToolSpec
from sagaplan.settings import Settings
from sagaplan.telemetry import durations


def show_dry_run(
    report: Report,
    tools: Mapping[str, ToolSpec],
    *,
    name: str = "The plan",
    as_json: bool = False,
    mermaid: bool = False,
    extra: Mapping[str, Any] | None = None,
) -> None:
    """Print the problems, or else the dry run. `extra` adds keys to the JSON."""
    plan = report.plan if report.ok else None
    dry_run = describe_plan(plan, tools, durations.load(Settings.load()) or None) if plan else None
    if as_json:
        chart = {"mermaid": chart_of(dry_run) if dry_run else None} if mermaid else {}
        print_json({**_document(report, dry_run), **chart, **(extra or {})})
    elif plan is None or dry_run is None:
        # With --mermaid, standard output may be redirected into a chart file.
        (echo_stderr if mermaid else echo)("\n".join([*_problems(report, name), *_warnings(report)]))
    elif mermaid:
        echo(chart_of(dry_run))
        for line in _warnings(report):
            echo_stderr(line)
    else:
        lines = [*_heading(plan, name), *_stages(plan, dry_run), "", *_summary(plan, dry_run)]
        echo("\n".join([*map(one_line, lines), *_warnings(report)]))


def _document(report: Report, dry_run: DryRun | None) -> dict[str, Any]:
    return {
        "ok": report.ok,
        "problems": [problem.model_dump() for problem in report.problems],
        "warnings": [problem.model_dump() for problem in report.warnings],
        "plan": report.plan.document() if report.plan else None,
        "dry_run": dry_run.model_dump(mode="json") if dry_run else None,
    }


def _pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _problems(report: Report, name: str) -> Iterator[str]:
    yield one_line(f"{name} has {_pluralize(len(report.problems), 'problem')}:")
    yield from (f"  {one_line(problem)}" for problem in report.problems)


def _warnings(report: Report) -> Iterator[str]:
    if report.warnings:
        yield f"\n{_pluralize(len(report.warnings), 'warning')}:"
        yield from (f"  {one_line(warning)}" for warning in report.warnings)


def _heading(plan: Plan, name: str) -> Iterator[str]:
    yield f"{name} passes the check: {_pluralize(len(list(walk(plan.steps))), 'step')}. Nothing was run."
    if plan.goal:
        yield f"Goal: {plan.goal.strip()}"
    for key, schema in plan.inputs.items():
        yield f"Input {key}: " + (
            f"{_value(schema['default'])} by default" if "default" in schema else "required"
        )


def _stages(plan: Plan, dry_run: DryRun) -> Iterator[str]:
    steps = {step.id: (step, preview) for step, preview in zip(plan.steps, dry_run.steps, strict=True)}
    for number, stage in enumerate(dry_run.stages, 1):
        yield ""
        yield f"Stage {number}" + (f" ({len(stage)} steps side by side)" if len(stage) > 1 else "")
        for step, preview in map(steps.__getitem__, stage):
            yield from (f"  {line}" for line in _step(step, preview))


def _step(step: Step, preview: StepPreview) -> Iterator[str]:
    yield f"{step.id}: {_action(checked_step(step, (), ()), preview)}"
    yield from (f"    {note}" for note in _notes(step, preview))
    yield from _inner_steps(step.steps or [], preview.steps, step.result)
    yield from (f"    {note}" for note in _fallback_notes(step, preview))
    if step.fallback:
        yield from _inner_steps(step.fallback.steps or [], preview.fallback_steps, step.fallback.result)
    if step.reflect:
        yield "    then the replanner is consulted"


def _inner_steps(steps: list[Step], previews: list[StepPreview], result: Any) -> Iterator[str]:
    for step, preview in sorted(zip(steps, previews, strict=True), key=lambda pair: pair[1].stage):
        yield from (f"    | {line}" for line in _step(step, preview))
    if result is not None:
        yield f"    | gives {_value(result)}"


def _value(value: Any) -> str:
    return shorten(json.dumps(value, ensure_ascii=False), 200)


def _arguments(args: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={_value(value)}" for name, value in args.items())


def _call(call: CallPreview, args: Mapping[str, Any]) -> str:
    return f"{'WRITE' if call.effect == 'write' else 'read'} {call.tool}({_arguments(args)})"


def _action(step: CheckedStep, preview: StepPreview) -> str:
    match step:
        case ToolStep():
            assert preview.call
            return _call(preview.call, step.args)
        case TaskStep():
            return f"task for the model {_value(step.task)}" + (
                f" with {', '.join(step.tools)}" if step.tools else ""
            )
        case AskStep():
            return f"ask {' or '.join(step.by or step.roles) or 'a person'} {_value(step.question)}"
        case WaitStep():
            return f"wait {format_duration(step.seconds)}"
        case ValueStep():
            return f"value {_value(step.value)}"
        case ReceiveStep():
            return f"receive {_value(step.subject)}" + (
                f" within {format_duration(step.timeout)}" if step.timeout else ""
            )
        case BlockStep():
            playbook = step.written.playbook
            what = f"playbook {playbook}({_arguments(step.written.inputs)})" if playbook else "block"
            deadline = f", within {format_duration(step.timeout)}" if step.timeout else ""
            return f"{what} of {_pluralize(len(step.body.steps), 'step')}{deadline}"
        case _:
            assert_never(step)


def _notes(step: Step, preview: StepPreview) -> Iterator[str]:
    if preview.needs:
        yield f"after {', '.join(preview.needs)}"
    yield from _repetition(step, preview)
    if step.lock is not None:
        yield f"locks {', '.join([step.lock] if isinstance(step.lock, str) else step.lock)}"
    if step.keep:
        yield "once finished, its writes STAY even if the run rolls back"
    for word, conditions in (("only when", step.when), ("fails unless", step.assert_)):
        if conditions:
            yield f"{word} {' and '.join(conditions)}"
    if step.until:
        every, within = format_duration(step.every), format_duration(step.within)
        yield f"every {every} until {' and '.join(step.until)}, within {within}"
    if preview.call and preview.call.effect == "write":
        yield _safeguards(preview.call)
    elif preview.gated:
        yield describe_approval(preview.call.gate if preview.call else ApprovalPolicy())


def _repetition(step: Step, preview: StepPreview) -> Iterator[str]:
    if step.repeat_while:
        yield f"again while {' and '.join(step.repeat_while)}, up to {_pluralize(step.max_rounds, 'round')}"
    if step.for_each is not None:
        items = step.for_each if preview.items is None else _pluralize(preview.items, "item")
        name = f" as {step.as_}" if step.as_ else ""
        yield f"for each of {items}{name}" + (
            f", {step.max_parallel:,} at a time" if step.max_parallel else ""
        )
    if step.on_item_failure == "skip":
        most = "" if step.max_failures is None else f", up to {step.max_failures:,} of them"
        yield f"failed items are left out{most}"


def _fallback_notes(step: Step, preview: StepPreview) -> Iterator[str]:
    for index, fallback in enumerate(preview.fallbacks):
        own_args = step.fallback.args if step.fallback and index == 0 else None
        safeguards = f": {_safeguards(fallback)}" if fallback.effect == "write" or fallback.gate else ""
        yield f"falls back on {_call(fallback, step.args if own_args is None else own_args)}{safeguards}"
    if step.fallback and step.fallback.is_value:
        yield f"falls back on the value {_value(step.fallback.value)}"
    elif preview.fallback_steps:
        yield f"falls back on {_pluralize(len(preview.fallback_steps), 'step')}"


def _safeguards(call: CallPreview) -> str:
    """Describe a call's approval and, for a write, its compensation."""
    compensation = f"undone by {call.undo}" if call.undo else "CANNOT BE UNDONE"
    return describe_approval(call.gate) + (f"; {compensation}" if call.effect == "write" else "")


def _summary(plan: Plan, dry_run: DryRun) -> Iterator[str]:
    previews = [one for step in dry_run.steps for _, one in step.walk()]
    calls, steps = [call for step in previews for call in step.calls], list(walk(plan.steps))
    if dry_run.no_return:
        yield f"Point of no return: {', '.join(dry_run.no_return)}. From there a rollback cannot be complete."
    elif any(call.effect == "write" for call in calls):
        yield "Point of no return: none. Every write can be undone."
    else:
        yield "The plan writes nothing."
    if kept := [step.id for step in steps if step.keep]:
        yield f"A rollback leaves what has finished in: {', '.join(kept)}."
    work = (
        f"{_pluralize(dry_run.worst_calls, 'tool call')} in {_pluralize(dry_run.worst_attempts, 'attempt')}"
    )
    rollback = (
        f", then {_pluralize(dry_run.worst_compensations, 'compensation')}"
        if dry_run.worst_compensations
        else ""
    )
    yield f"Worst case: {work} over {format_duration(dry_run.worst_seconds)}{rollback}."
    if dry_run.expected_seconds is not None:
        yield f"Expected time, from earlier runs: {format_duration(dry_run.expected_seconds)}."
    if dry_run.unsized:
        unit = "item or round" if any(step.repeat_while for step in steps) else "item"
        yield (
            f"That counts one {unit} for {', '.join(dry_run.unsized)}; the real number is known "
            f"only in the run, which stops at {limits.CALLS:,} calls."
        )
    waits = {
        "waiting for people": any(step.gated or step.kind == "ask" for step in previews)
        or any(call.gate for call in calls),
        "waiting for callbacks": any(step.kind == "receive" for step in steps),
        "waiting for locks": any(step.lock for step in steps),
        "the model's work": any(step.kind == "task" or step.reflect for step in steps),
    }
    if untimed := [activity for activity, needed in waits.items() if needed]:
        deadline = (
            f" The plan's deadline, {format_duration(plan.timeout)}, covers all of it."
            if plan.timeout
            else ""
        )
        yield f"Not counted: {' and '.join(untimed)}.{deadline}"
