"""How each tool and playbook has fared in recent runs."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Connection, select

from sagaplan.engine.nodes.outcomes import BY_A_PERSON
from sagaplan.store import blobs, runs, tables
from sagaplan.store.metrics import counters, measurements
from sagaplan.store.metrics.measurements import Measure

_PLAYBOOK = "playbook:"
_RECENT = 5
_FAILURES_TO_FLAG = 3
_SLOW_FACTOR, _SLOW_SECONDS = 2.0, 0.5
_MOST_RUNS = 10_000


class Figures(BaseModel, frozen=True):
    """Of one tool's calls, or one playbook's runs. Times are of those that succeeded."""

    name: str
    count: int
    failed: int
    failure_rate: float
    retries: int
    expected_seconds: float | None
    """What the dry run takes it to need."""
    recent_seconds: float | None
    p95_seconds: float | None
    flags: list[str]


@dataclass(frozen=True)
class Sample:
    runs: int
    whole: bool
    """False if the period had more runs than were read."""
    tools: dict[str, list[Measure]]
    playbooks: dict[str, list[Measure]]
    latest_run: dict[str, str]
    """Of each playbook."""

    def usual_seconds(self) -> dict[str, float]:
        return {tool: round(median(times), 3) for tool, ends in self.tools.items() if (times := _times(ends))}


def sample(connection: Connection, *, since: float = 0, queue: str | None = None, events: int) -> Sample:
    """Read the newest runs, up to about `events` events."""
    table = tables.runs.c
    query = select(table.id, table.last_event, table.status, table.error).where(table.created_at >= since)
    query = query if queue is None else query.where(table.queue == queue)
    found = connection.execute(
        query.order_by(table.created_at.desc()).limit(min(events, _MOST_RUNS) + 1)
    ).all()
    rows = counters.batch(found[:_MOST_RUNS], events)
    # What a person stopped says nothing about the playbook.
    stopped = {
        row.id
        for row in rows
        if row.status == "cancelled" or (row.error and row.error["code"] in BY_A_PERSON)
    }
    tools: defaultdict[str, list[Measure]] = defaultdict(list)
    playbooks: defaultdict[str, list[Measure]] = defaultdict(list)
    latest = {}
    read = measurements.of_runs(connection, [row.id for row in rows])
    for run, measure in sorted(read, key=lambda pair: pair[1].at):
        if measure.kind == "call":
            tools[measure.subject].append(measure)
        elif measure.kind == "run" and measure.subject.startswith(_PLAYBOOK) and run not in stopped:
            playbooks[name := measure.subject.removeprefix(_PLAYBOOK)].append(measure)
            latest[name] = run
    return Sample(len(rows), len(rows) == len(found), dict(tools), dict(playbooks), latest)


def first_plans(connection: Connection, run_by_name: Mapping[str, str]) -> dict[str, Any]:
    return {
        name: blobs.opened(connection, revision.plan)
        for name, run in run_by_name.items()
        for revision in runs.revisions_of(connection, run)[:1]
    }


def figures(name: str, ends: Sequence[Measure], expected: float | None) -> Figures:
    times, failed = _times(ends), sum(map(_failed, ends))
    recent = median(times[-_RECENT:]) if times else None
    flags = ["failing"] if sum(map(_failed, ends[-_RECENT:])) >= _FAILURES_TO_FLAG else []
    # Against its own past, as a dry run knows nothing of polls or of the model's time.
    if recent and recent > max(median(times) * _SLOW_FACTOR, median(times) + _SLOW_SECONDS):
        flags.append("slow")
    return Figures(
        name=name,
        count=len(ends),
        failed=failed,
        failure_rate=round(failed / len(ends), 4),
        retries=sum(end.retries for end in ends),
        expected_seconds=expected and round(expected, 3),
        recent_seconds=recent and round(recent, 3),
        p95_seconds=round(sorted(times)[math.ceil(0.95 * len(times)) - 1], 3) if times else None,
        flags=flags,
    )


def _failed(end: Measure) -> bool:
    return end.outcome in ("failed", "unknown")


def _times(ends: Sequence[Measure]) -> list[float]:
    return [end.seconds for end in ends if end.seconds is not None and not _failed(end)]
