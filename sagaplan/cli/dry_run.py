"""Shows a check's report, and what the plan would do, as text, JSON or a Mermaid chart."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, assert_never

from sagaplan.cli.output import complain, one_line, print_json, say
from sagaplan.plan import limits
from sagaplan.plan.check import Report
from sagaplan.plan.checked import (
    AskStep,
    CheckedStep,
    TaskStep,
    ToolStep,
    WaitStep,
    checked_step,
)
from sagaplan.plan.dry_run import CallPreview, DryRun, StepPreview, outline
from sagaplan.plan.durations import format_duration
from sagaplan.plan.jsondata import shorten
from sagaplan.plan.model import Plan, Step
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
    shape = outline(plan, tools, durations.load(Settings.load()) or None) if plan else None
    if as_json:
        chart = {"mermaid": _chart(shape) if shape else None} if mermaid else {}
        print_json({**_document(report, shape), **chart, **(extra or {})})
    elif plan is None or shape is None:
        # Standard output may be on its way into a chart's file.
        (complain if mermaid else say)("\n".join([*_problems(report, name), *_warnings(report)]))
    elif mermaid:
        say(_chart(shape))
        for line in _warnings(report):
            complain(line)
    else:
        lines = [*_heading(plan, name), *_stages(plan, shape), "", *_summary(plan, shape)]
        say("\n".join([*map(one_line, lines), *_warnings(report)]))


def _document(report: Report, shape: DryRun | None) -> dict[str, Any]:
    return {
        "ok": report.ok,
        "problems": [one.model_dump() for one in report.problems],
        "warnings": [one.model_dump() for one in report.warnings],
        "plan": report.plan.document() if report.plan else None,
        "dry_run": shape.model_dump(mode="json") if shape else None,
    }


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _problems(report: Report, name: str) -> Iterator[str]:
    yield one_line(f"{name} has {_counted(len(report.problems), 'problem')}:")
    yield from (f"  {one_line(problem)}" for problem in report.problems)


def _warnings(report: Report) -> Iterator[str]:
    if report.warnings:
        yield f"\n{_counted(len(report.warnings), 'warning')}:"
        yield from (f"  {one_line(warning)}" for warning in report.warnings)


def _heading(plan: Plan, name: str) -> Iterator[str]:
    yield f"{name} passes the check: {_counted(len(plan.steps), 'step')}. Nothing was run."
    if plan.goal:
        yield f"Goal: {plan.goal.strip()}"
    for key, schema in plan.inputs.items():
        yield f"Input {key}: " + (
            f"{_value(schema['default'])} by default" if "default" in schema else "required"
        )


def _stages(plan: Plan, shape: DryRun) -> Iterator[str]:
    steps = {step.id: (step, one) for step, one in zip(plan.steps, shape.steps, strict=True)}
    for number, stage in enumerate(shape.stages, 1):
        yield ""
        yield f"Stage {number}" + (f" ({len(stage)} steps side by side)" if len(stage) > 1 else "")
        for step, one in map(steps.__getitem__, stage):
            yield f"  {step.id}: {_action(checked_step(step), one)}"
            yield from (f"      {note}" for note in _notes(step, one))


def _value(value: Any) -> str:
    return shorten(json.dumps(value, ensure_ascii=False), 200)


def _call(call: CallPreview, args: Mapping[str, Any]) -> str:
    given = ", ".join(f"{name}={_value(value)}" for name, value in args.items())
    return f"{'WRITE' if call.effect == 'write' else 'read'} {call.tool}({given})"


def _action(step: CheckedStep, one: StepPreview) -> str:
    match step:
        case ToolStep():
            assert one.call
            return _call(one.call, step.args)
        case TaskStep():
            return f"task for the model {_value(step.task)}" + (
                f" with {', '.join(step.tools)}" if step.tools else ""
            )
        case AskStep():
            return f"ask {' or '.join(step.roles) or 'a person'} {_value(step.question)}"
        case WaitStep():
            return f"wait {format_duration(step.seconds)}"
        case _:
            assert_never(step)


def _notes(step: Step, one: StepPreview) -> Iterator[str]:
    if one.needs:
        yield f"after {', '.join(one.needs)}"
    if step.for_each is not None:
        yield f"for each of {step.for_each if one.items is None else _counted(one.items, 'item')}"
    for word, conditions in (("only when", step.when), ("fails unless", step.assert_)):
        if conditions:
            yield f"{word} {' and '.join(conditions)}"
    if step.until:
        every, within = format_duration(step.every), format_duration(step.within)
        yield f"every {every} until {' and '.join(step.until)}, within {within}"
    if one.call and one.call.effect == "write":
        yield _safeguards(one.call)
    elif one.gated:
        yield describe_gate(one.call.gate if one.call else ApprovalPolicy())
    for index, spare in enumerate(one.fallbacks):
        own = step.fallback.args if step.fallback and index == 0 else None
        guards = f": {_safeguards(spare)}" if spare.effect == "write" or spare.gate else ""
        yield f"falls back on {_call(spare, step.args if own is None else own)}{guards}"
    if step.fallback and step.fallback.tool is None:
        yield f"falls back on the value {_value(step.fallback.value)}"
    if step.reflect:
        yield "then the replanner is consulted"


def _safeguards(call: CallPreview) -> str:
    undo = f"undone by {call.undo}" if call.undo else "CANNOT BE UNDONE"
    return describe_gate(call.gate) + (f"; {undo}" if call.effect == "write" else "")


def describe_gate(gate: ApprovalPolicy | None) -> str:
    if gate is None:
        return "no approval"
    words = ["may need" if gate.conditional else "needs"]
    words.append("approval" if gate.quorum == 1 else f"{gate.quorum} approvals")
    if gate.roles:
        words.append(f"by {' or '.join(gate.roles)}")
    if gate.expires:
        words.append(f"within {format_duration(gate.expires)}")
    return " ".join(words)


def _summary(plan: Plan, shape: DryRun) -> Iterator[str]:
    calls = [call for step in shape.steps for call in (step.call, *step.fallbacks) if call]
    if shape.no_return:
        yield f"Point of no return: {', '.join(shape.no_return)}. From there a rollback cannot be complete."
    elif any(call.effect == "write" for call in calls):
        yield "Point of no return: none. Every write can be undone."
    else:
        yield "The plan writes nothing."
    work = f"{_counted(shape.worst_calls, 'tool call')} in {_counted(shape.worst_attempts, 'attempt')}"
    undoing = (
        f", then {_counted(shape.worst_compensations, 'compensation')}" if shape.worst_compensations else ""
    )
    yield f"Worst case: {work} over {format_duration(shape.worst_seconds)}{undoing}."
    if shape.expected_seconds is not None:
        yield f"Expected time, from earlier runs: {format_duration(shape.expected_seconds)}."
    if shape.unsized:
        yield (
            f"That counts one item for {', '.join(shape.unsized)}; the real number is known only in the run, "
            f"which stops at {limits.CALLS:,} calls."
        )
    people = any(step.gated or step.kind == "ask" for step in shape.steps) or any(call.gate for call in calls)
    model = any(step.kind == "task" or step.reflect for step in plan.steps)
    if untimed := [
        what for what, needed in (("waiting for people", people), ("the model's work", model)) if needed
    ]:
        deadline = (
            f" The plan's deadline, {format_duration(plan.timeout)}, covers all of it."
            if plan.timeout
            else ""
        )
        yield f"Not counted: {' and '.join(untimed)}.{deadline}"


def _chart(shape: DryRun) -> str:
    nodes = {step.id: f"s{index}" for index, step in enumerate(shape.steps)}
    lines = ["flowchart TD"]
    for step in shape.steps:
        label = "<br/>".join(map(_escaped, _label(step, shape)))
        calls = [call for call in (step.call, *step.fallbacks) if call and call.effect == "write"]
        style = ":::irreversible" if any(call.irreversible for call in calls) else ":::write" if calls else ""
        opening, closing = ("{{", "}}") if step.gated or step.kind == "ask" else ("[", "]")
        lines.append(f'  {nodes[step.id]}{opening}"{label}"{closing}{style}')
    lines += [f"  {nodes[need]} --> {nodes[step.id]}" for step in shape.steps for need in step.needs]
    lines.append("  classDef write fill:#fff3cd,stroke:#997404,color:#000")
    lines.append("  classDef irreversible fill:#f8d7da,stroke:#b02a37,color:#000")
    return "\n".join(lines)


def _label(step: StepPreview, shape: DryRun) -> Iterator[str]:
    yield step.id
    repeated = "" if step.items == 1 else " for each item" if step.items is None else f" × {step.items}"
    yield (step.call.tool if step.call else step.kind) + repeated
    if step.gated:
        yield describe_gate(step.call.gate if step.call else ApprovalPolicy())
    if step.call and step.call.effect == "write":
        yield f"undone by {step.call.undo}" if step.call.undo else "cannot be undone"
    yield from (f"falls back on {spare.tool}" for spare in step.fallbacks)
    if step.id in shape.no_return:
        yield "point of no return"


def _escaped(text: str) -> str:
    """Mermaid reads labels as HTML and Markdown, so all but plain characters go by their numbers."""
    return re.sub(r"[^\w ×-]|(?<![^\W_])_|_(?![^\W_])", lambda match: f"#{ord(match.group())};", text)
