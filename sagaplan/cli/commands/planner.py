"""The planner's commands: plan, save and eval."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sagaplan.cli.options import JsonOption, RoleOption, RunArgument, ToolsOption, read_pairs
from sagaplan.cli.output import echo, echo_stderr, one_line, print_json
from sagaplan.errors import BadInput, Refused

if TYPE_CHECKING:
    from sagaplan.llm.exchange import UsageCounter
    from sagaplan.plan.model import Plan
    from sagaplan.planner.drafting import DraftResult, Goal
    from sagaplan.planner.evaluation import Score
    from sagaplan.planner.situation import Situation
    from sagaplan.project.loading import Project

commands = typer.Typer()

_PANEL = "Plans and tools"

ForceOption = Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")]


@commands.command(rich_help_panel=_PANEL)
def plan(
    goal: Annotated[str, typer.Argument(metavar="GOAL", help="What to achieve, in words.")],
    tools: ToolsOption = None,
    inputs: Annotated[
        list[str] | None, typer.Option("--input", metavar="K=V", help="A value that the plan may use.")
    ] = None,
    role: RoleOption = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the plan to this file.")
    ] = None,
    force: ForceOption = False,
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Draw the plan as a Mermaid chart.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Write a plan for a goal and show what it would do, without running it."""
    import asyncio

    from sagaplan.cli.dry_run import show_dry_run
    from sagaplan.llm.exchange import UsageCounter
    from sagaplan.plan.check import check
    from sagaplan.planner.plan_writer import taken, with_defaults, write_plan
    from sagaplan.project.loading import load_project

    planner_goal, usage_counter = _goal(goal, inputs or [], role or []), UsageCounter()
    if out and out.exists() and not force:
        raise taken(out)
    project = load_project(tools)
    drafted = asyncio.run(_draft(project, planner_goal, usage_counter))
    written, specs = with_defaults(drafted.plan, drafted.inputs), project.tools.specs()
    if out:
        write_plan(written, out, force=force)
    kind, _, playbook = drafted.source.partition(":")
    show_dry_run(
        check(written, specs, actor=planner_goal.actor, playbooks=project.playbooks),
        specs,
        name=f"The playbook {playbook!r}" if playbook else "The model's plan",
        as_json=as_json,
        mermaid=mermaid,
        extra={"source": drafted.source, "drafts": drafted.drafts, "usage": usage_counter.totals()},
    )
    report = echo_stderr if as_json or mermaid else echo
    if kind == "model" and not as_json:
        if written.reasoning:
            report(f"Reasoning: {one_line(written.reasoning)}")
        report(f"Spent: {_format_usage(usage_counter.totals())}.")
    if out:
        report(f"Wrote {out}. Run it with: sagaplan run --plan {out}")


def _goal(text: str, inputs: list[str], roles: list[str]) -> "Goal":
    from sagaplan.plan.check.inputs import read_value
    from sagaplan.plan.jsondata import clean_text
    from sagaplan.plan.policy import Actor
    from sagaplan.planner.drafting import Goal

    if not text.strip():
        raise BadInput("The goal is empty. Say what to achieve, as in: sagaplan plan 'Why is checkout slow?'")
    given = read_pairs("--input", inputs, lambda _, value: read_value(value, None))
    return Goal(clean_text(text), Actor(roles=tuple(roles[:100])), given, situation=_situation())


def _situation() -> "Situation":
    from sagaplan.planner.situation import Situation
    from sagaplan.settings import Settings

    return Situation(Settings.load().timezone)


async def _draft(project: "Project", goal: "Goal", usage_counter: "UsageCounter") -> "DraftResult":
    from sagaplan.planner.planner import Planner

    planner = Planner(project.tools, playbooks=project.playbooks)
    try:
        return await planner.draft(goal, usage_counter)
    finally:
        await planner.close()


def _format_usage(usage: dict[str, int]) -> str:
    calls = usage["model_calls"]
    return (
        f"{calls:,} model call{'' if calls == 1 else 's'}, "
        f"{usage['input_tokens']:,} tokens in, {usage['output_tokens']:,} out"
    )


@commands.command(rich_help_panel=_PANEL)
def save(
    run: RunArgument,
    match: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GOAL", help="A goal that the playbook matches. Repeatable. By default, the run's goal."
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default, a new file in the playbook folder.")
    ] = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a completed run's plan as a playbook, so that its goal needs no model next time."""
    import asyncio
    import re

    from sagaplan.planner.plan_writer import write_plan
    from sagaplan.project.loading import load_config

    playbook = asyncio.run(_playbook_of(run, match or []))
    if out is None:
        config = load_config()
        name = "-".join(re.findall(r"\w+", (playbook.goal or run).lower()))[:60] or "playbook"
        out = config.root / (config.playbooks or Path("playbooks")).expanduser() / f"{name}.yaml"
    write_plan(playbook, out, force=force)
    if as_json:
        print_json({"path": str(out), "plan": playbook.document()})
    else:
        echo(f"Wrote {out}.")
        for pattern in playbook.matches:
            echo(f"It matches: {one_line(pattern)}")
        if not playbook.matches:
            echo(
                "The playbook matches no goal yet. Add one to the file, as in: matches: [why is checkout "
                "slow]"
            )


async def _playbook_of(run: str, matches: list[str]) -> "Plan":
    from sagaplan.engine.scope import ANSWERED
    from sagaplan.plan.model import Plan
    from sagaplan.planner.plan_writer import as_playbook, with_defaults
    from sagaplan.planner.playbooks import pattern_for
    from sagaplan.settings import Settings
    from sagaplan.store import blobs, calls, runs
    from sagaplan.store.core import Store

    store = await Store.open(Settings.load())
    try:
        row, revision = await store.read(runs.get, run), await store.read(runs.latest_revision, run)
        if row.status != "completed" or revision is None:
            raise Refused(
                f"Run {run!r} is {row.status}. Only a completed run can be saved.", code="NOT_SAVEABLE"
            )
        plan = Plan.model_validate(await store.read(blobs.opened, revision.plan))
        plan = with_defaults(plan, await store.read(blobs.opened, revision.inputs))
        ended = await store.read(calls.rows, run, [step.id for step in plan.steps])
    finally:
        store.close()
    unreached = [name for name, call in ended.items() if call.reason == ANSWERED]
    # A follow-up goal such as "Now stop it" means nothing outside its conversation, so it does not become a
    # pattern.
    goal_patterns = [pattern_for(row.goal)] if row.goal and not row.follows else []
    return as_playbook(plan, [*revision.passed, *unreached], matches or plan.matches or goal_patterns)


@commands.command("eval", rich_help_panel=_PANEL)
def evaluate(
    cases: Annotated[
        Path, typer.Argument(metavar="CASES.jsonl", help="Goals with their expected calls.", readable=False)
    ],
    tools: ToolsOption = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Score only this many cases, from the start of the file.")
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, max=256, help="How many cases to plan at once.")] = 4,
    as_json: JsonOption = False,
) -> None:
    """Score the model's plans against expected calls. No tool runs."""
    import asyncio
    import time
    from dataclasses import asdict
    from itertools import count

    from sagaplan.planner.evaluation import read_cases, score_all, summarise
    from sagaplan.project.loading import load_project

    selected = read_cases(cases)[:limit]
    toolbox = load_project(tools).tools if any(case.tools is None for case in selected) else None
    finished, started = count(1), time.monotonic()

    def report(score: "Score") -> None:
        outcome = score.error or f"valid at draft {score.drafts}"
        echo_stderr(one_line(f"[{next(finished)}/{len(selected)}] {score.id}: {outcome}"))

    scores = asyncio.run(score_all(selected, toolbox, _situation(), concurrency, report))
    summary = summarise(scores, time.monotonic() - started)
    if as_json:
        print_json(summary | {"scores": [asdict(score) for score in scores]})
    else:
        echo("\n".join(_summary(summary)))


def _summary(summary: dict[str, Any]) -> Iterator[str]:
    rows = {
        "Cases": summary["cases"],
        "Valid at first draft": summary["valid_at_first_draft"],
        "Valid after repair": summary["valid_after_repair"],
        **{
            f"F1 of {part}": "none to score" if f1 is None else f"{f1:.3f}"
            for part, f1 in summary["f1"].items()
        },
        "Errors": ", ".join(f"{count} {code}" for code, count in summary["errors"].items()) or "none",
        "Spent": _format_usage(summary["usage"]),
        "Time": f"{summary['seconds']} s",
    }
    return (f"{name:<22}{value}" for name, value in rows.items())
