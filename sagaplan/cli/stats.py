"""Gathering and showing `sagaplan stats`."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from sagaplan.cli.output import complain, one_line, say
from sagaplan.cli.project import load_project
from sagaplan.errors import SagaplanError
from sagaplan.plan.check import check
from sagaplan.plan.dry_run import outline
from sagaplan.plan.durations import format_duration
from sagaplan.settings import Settings
from sagaplan.store.core import Store
from sagaplan.store.metrics import statistics
from sagaplan.store.metrics.statistics import Figures
from sagaplan.telemetry import durations

_EVENTS = 200_000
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
    """It also hands the tools' times to the dry run."""
    sample = store.now(lambda db: statistics.sample(db, since=since, events=_EVENTS), write=False)
    usual = sample.usual_seconds()
    if usual:
        settings = Settings.load()
        try:
            settings.make_home()
        except SagaplanError as error:
            complain(f"The dry run will not get these times. {error.message}")
        durations.update(settings, usual)
    plans = store.now(lambda db: statistics.first_plans(db, sample.latest_run), write=False)
    return Stats(
        runs=sample.runs,
        whole=sample.whole,
        tools=_ranked(sample.tools, usual),
        playbooks=_ranked(sample.playbooks, _dry_runs(plans, usual, tools) if plans else {}),
    )


def _dry_runs(
    plans: Mapping[str, Any], usual: Mapping[str, float], tools: str | None
) -> dict[str, float | None]:
    try:
        specs = load_project(tools).tools.specs()
    except SagaplanError as error:
        complain(f"A playbook's expected time needs the project's tools. {error.message}")
        return {}
    reports = {name: check(plan, specs) for name, plan in plans.items()}
    return {
        name: outline(report.accepted(), specs, usual).expected_seconds
        for name, report in reports.items()
        if report.ok
    }


def _ranked(ends: Mapping[str, Any], expected: Mapping[str, float | None]) -> list[Figures]:
    found = [statistics.figures(name, ends[name], expected.get(name)) for name in ends]
    return sorted(found, key=lambda one: (not one.flags, -one.failure_rate, one.name))


def show(stats: Stats, since: str) -> None:
    if not stats.tools and not stats.playbooks:
        say(f"No tool has been called in the last {since}. Start a run, or look further back with --since.")
        return
    runs = f"{stats.runs:,} run{'' if stats.runs == 1 else 's'}"
    say(f"From {'' if stats.whole else 'the newest '}{runs} of the last {since}.")
    for figures, subject, unit in ((stats.tools, "TOOL", "CALLS"), (stats.playbooks, "PLAYBOOK", "RUNS")):
        if figures:
            head = [subject, unit, "FAILED", "RETRIES", "EXPECTED", "RECENT", "P95", ""]
            say("\n".join(["", *_aligned([head, *map(_cells, figures)])]))
    flags = {flag for one in (*stats.tools, *stats.playbooks) for flag in one.flags}
    if flags:
        say("\n".join(["", *(f"{flag}: {_FLAGS[flag]}" for flag in sorted(flags))]))


def _cells(one: Figures) -> list[str]:
    times = (one.expected_seconds, one.recent_seconds, one.p95_seconds)
    rate = "<1%" if 0 < one.failure_rate < 0.01 else f"{one.failure_rate:.0%}"
    spelled = ("-" if time is None else format_duration(time) for time in times)
    return [one_line(one.name), f"{one.count:,}", rate, f"{one.retries:,}", *spelled, ", ".join(one.flags)]


def _aligned(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *numbers, flags in rows:
        cells = [number.rjust(width) for number, width in zip(numbers, widths[1:], strict=False)]
        yield "  ".join([name.ljust(widths[0]), *cells, flags]).rstrip()
