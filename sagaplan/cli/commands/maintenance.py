"""The maintenance commands: doctor, stats and prune."""

import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from sagaplan.cli.options import JsonOption, ToolsOption
from sagaplan.cli.output import Exit, echo, one_line, print_json
from sagaplan.errors import BadInput

if TYPE_CHECKING:
    from contextlib import closing

    from sagaplan.store.core import Store

commands = typer.Typer()

_PANEL = "Operate"
_MAX_NAMED_RUNS = 10


@commands.command(rich_help_panel=_PANEL)
def doctor(tools: ToolsOption = None, as_json: JsonOption = False) -> None:
    """Test Temporal, the store, the model, the MCP servers, the tools and the playbooks."""
    import asyncio

    from sagaplan.cli.doctor import Check, run_checks
    from sagaplan.telemetry import logs

    checks: list[Check] = []

    async def report() -> None:
        async for check in run_checks(tools):
            checks.append(check)
            if not as_json:
                message = check.message.replace("\n", "\n" + " " * 21)
                echo(f"{check.status:<8} {one_line(check.name):<11} {message}")

    # Logs are turned off, because the report already includes what they would warn about.
    logs.configure("CRITICAL")
    asyncio.run(report())
    passed = all(check.status != "failed" for check in checks)
    if as_json:
        print_json({"ok": passed, "checks": [asdict(check) for check in checks]})
    if not passed:
        raise typer.Exit(Exit.BAD_INPUT)


@commands.command(rich_help_panel=_PANEL)
def stats(
    since: Annotated[str, typer.Option(metavar="DURATION", help="How far back to look.")] = "30d",
    tools: ToolsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show how often each tool and playbook fails, and its actual and expected duration."""
    from sagaplan.cli.stats import gather, show

    began = _ago("--since", since)
    with _store() as store:
        report = gather(store, began, tools)
    if as_json:
        print_json(report.model_dump(mode="json"))
    else:
        show(report, since)


@commands.command(rich_help_panel=_PANEL)
def prune(
    older_than: Annotated[
        str, typer.Option(metavar="DURATION", help="How long ago a run must have ended, such as 90d.")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Remove old finished runs, and the values that no other run uses. This cannot be undone."""
    from rich.filesize import decimal

    from sagaplan.store import pruning

    before = _ago("--older-than", older_than)
    with _store() as store:
        pruned = pruning.prune(store, before, dry_run=dry_run)
    if as_json:
        print_json({"dry_run": dry_run, **asdict(pruned)})
        return
    runs, values = _pluralize(pruned.runs, "run"), _pluralize(pruned.values, "stored value")
    echo(f"{'Would remove' if dry_run else 'Removed'} {runs} and {values} ({decimal(pruned.bytes)}).")
    if pruned.in_doubt:
        named = ", ".join(pruned.in_doubt[:_MAX_NAMED_RUNS]) + (
            ", ..." if pruned.in_doubt[_MAX_NAMED_RUNS:] else ""
        )
        echo(f"Keeping {_pluralize(len(pruned.in_doubt), 'old run')} with an unknown outcome: {named}")
        echo("Find out what happened, then record it: sagaplan resolve RUN STEP done|fail")


def _pluralize(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _ago(option: str, duration: str) -> float:
    """Return the timestamp that lies this duration in the past."""
    from sagaplan.plan.durations import seconds

    try:
        # A unit is required. Someone who types 30 means days, but a plan reads that as seconds, which would
        # prune nearly everything.
        if duration.strip()[-1:].isalpha():
            return time.time() - seconds(duration, zero=True)
    except ValueError:
        pass
    raise BadInput(
        f"{option} takes a duration with its unit, such as 90d or 12h, up to 3650d; not {duration!r:.60}."
    )


def _store() -> "closing[Store]":
    import asyncio
    from contextlib import closing

    from sagaplan.settings import Settings
    from sagaplan.store.core import Store

    return closing(asyncio.run(Store.open(Settings.load())))
