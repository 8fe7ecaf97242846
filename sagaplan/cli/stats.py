"""Gathers and prints the figures of `sagaplan stats`."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from sagaplan.cli.output import echo, echo_stderr, one_line
from sagaplan.errors import SagaplanError
from sagaplan.plan.check import check_stored
from sagaplan.plan.dry_run import describe_plan
from sagaplan.plan.durations import format_duration
from sagaplan.plan.model import Plan
from sagaplan.project.loading import load_project
from sagaplan.settings import Settings
from sagaplan.store.core import Store
from sagaplan.store.metrics import statistics
from sagaplan.store.metrics.statistics import Figures
from sagaplan.telemetry import durations

_MAX_EVENTS = 200_000
_FLAGS = {
    "failing": "at least 3 of its last 5 failed. Find those runs with: sagaplan list",
    "slow": "its last 5 took more than twice as long as it usually does.",
}


class Stats(BaseModel, frozen=True):
    runs: int
    whole: bool
    tools: list[Figures]
    playbooks: list[Figures]


def gather(store: Store, since: float, tools: str | None) -> Stats:
    """Compute the figures. This also saves the tools' typical durations for the dry run."""
    sample = store.now(lambda db: statistics.sample(db, since=since, events=_MAX_EVENTS), write=False)
    typical_seconds = sample.usual_seconds()
    if typical_seconds:
        settings = Settings.load()
        try:
            settings.make_home()
        except SagaplanError as error:
            echo_stderr(f"The dry run will not get these times. {error.message}")
        durations.update(settings, typical_seconds)
    plans = store.now(lambda db: statistics.first_plans(db, sample.latest_run), write=False)
    return Stats(
        runs=sample.runs,
        whole=sample.whole,
        tools=_ranked(sample.tools, typical_seconds),
        playbooks=_ranked(
            sample.playbooks, _expected_playbook_seconds(plans, typical_seconds, tools) if plans else {}
        ),
    )


def _expected_playbook_seconds(
    plans: Mapping[str, Any], typical_seconds: Mapping[str, float], tools: str | None
) -> dict[str, float | None]:
    try:
        specs = load_project(tools).tools.specs()
    except SagaplanError as error:
        echo_stderr(f"A playbook's expected time needs the project's tools. {error.message}")
        return {}
    reports = {name: check_stored(Plan.model_validate(plan), specs) for name, plan in plans.items()}
    return {
        name: describe_plan(report.accepted(), specs, typical_seconds).expected_seconds
        for name, report in reports.items()
        if report.ok
    }


def _ranked(outcomes: Mapping[str, Any], expected: Mapping[str, float | None]) -> list[Figures]:
    """Return the figures with the flagged ones first, and then by failure rate."""
    figures = [statistics.figures(name, outcomes[name], expected.get(name)) for name in outcomes]
    return sorted(figures, key=lambda entry: (not entry.flags, -entry.failure_rate, entry.name))


def show(stats: Stats, since: str) -> None:
    if not stats.tools and not stats.playbooks:
        echo(f"No tool has been called in the last {since}. Start a run, or look further back with --since.")
        return
    runs = f"{stats.runs:,} run{'' if stats.runs == 1 else 's'}"
    echo(f"From {'' if stats.whole else 'the newest '}{runs} of the last {since}.")
    for figures, subject, unit in ((stats.tools, "TOOL", "CALLS"), (stats.playbooks, "PLAYBOOK", "RUNS")):
        if figures:
            header = [subject, unit, "FAILED", "RETRIES", "EXPECTED", "RECENT", "P95", ""]
            echo("\n".join(["", *_aligned([header, *map(_cells, figures)])]))
    flags = {flag for entry in (*stats.tools, *stats.playbooks) for flag in entry.flags}
    if flags:
        echo("\n".join(["", *(f"{flag}: {_FLAGS[flag]}" for flag in sorted(flags))]))


def _cells(entry: Figures) -> list[str]:
    times = (entry.expected_seconds, entry.recent_seconds, entry.p95_seconds)
    rate = "<1%" if 0 < entry.failure_rate < 0.01 else f"{entry.failure_rate:.0%}"
    formatted = ("-" if time is None else format_duration(time) for time in times)
    return [
        one_line(entry.name),
        f"{entry.count:,}",
        rate,
        f"{entry.retries:,}",
        *formatted,
        ", ".join(entry.flags),
    ]


def _aligned(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *numbers, flags in rows:
        cells = [number.rjust(width) for number, width in zip(numbers, widths[1:], strict=False)]
        yield "  ".join([name.ljust(widths[0]), *cells, flags]).rstrip()
