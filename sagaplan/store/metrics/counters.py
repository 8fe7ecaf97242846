"""Running totals of the whole store. Each event is added once, in the transaction that marks it as added.

So the totals are the same from every process, and neither a restart nor a prune lowers them.
"""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence

from sqlalchemy import Connection, not_, select

from sagaplan.store.database import insert
from sagaplan.store.metrics import measurements
from sagaplan.store.metrics.measurements import AnyRow, Measure
from sagaplan.store.tables import model_calls, runs, tallies

BOUNDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 14_400, 86_400, 604_800)
"""Of a histogram's buckets, in seconds. The last bucket has none."""

RUNS_AT_ONCE = 200
_EVENTS_AT_ONCE = 10_000

Totals = defaultdict[tuple[str, tuple[str, ...]], float]
"""By name and label values."""


def batch(rows: Iterable[AnyRow], events: int = _EVENTS_AT_ONCE) -> list[AnyRow]:
    """The first runs whose logs together fit one short transaction. There is always room for one."""
    taken: list[AnyRow] = []
    for row in rows:
        if (events := events - row.last_event) < 0 and taken:
            break
        taken.append(row)
    return taken


def is_behind(connection: Connection) -> bool:
    return connection.scalar(select(runs.c.id).where(runs.c.tallied < runs.c.last_event).limit(1)) is not None


def catch_up(connection: Connection) -> int:
    """Add a batch of runs that have new events, and return how many it had."""
    behind = select(runs.c.id, runs.c.queue, runs.c.tallied, runs.c.last_event).where(
        runs.c.tallied < runs.c.last_event
    )
    # A run that is locked is being written or added elsewhere. It is not waited for.
    locked = behind.limit(RUNS_AT_ONCE).with_for_update(key_share=True, skip_locked=True)
    rows = batch(connection.execute(locked).all())
    add(connection, rows)
    return len(rows)


def add(connection: Connection, rows: Sequence[AnyRow]) -> None:
    """Add what is new of runs whose rows the caller has locked."""
    by_id = {row.id: row for row in rows}
    behind = [row.id for row in rows if row.tallied < row.last_event]
    totals: Totals = defaultdict(float)
    for run, measure in measurements.of_runs(connection, behind):
        if measure.event > by_id[run].tallied:
            _count(totals, by_id[run].queue, measure)
    # A model call has no model until it has been served.
    served = model_calls.update().where(
        model_calls.c.run.in_(by_id), not_(model_calls.c.tallied), model_calls.c.model.is_not(None)
    )
    for call in connection.execute(served.values(tallied=True).returning(model_calls)):
        labels = (by_id[call.run].queue, call.model, call.purpose)
        totals["model_calls", labels] += 1
        totals["model_tokens", (*labels, "input")] += call.input_tokens
        totals["model_tokens", (*labels, "output")] += call.output_tokens
    connection.execute(runs.update().where(runs.c.id.in_(behind)).values(tallied=runs.c.last_event))
    _save(connection, totals)


def _count(totals: Totals, queue: str, measure: Measure) -> None:
    def observe(name: str, *labels: str) -> None:
        if measure.seconds is not None:
            bucket = bisect_left(BOUNDS, measure.seconds)
            totals[name, (queue, *labels, str(BOUNDS[bucket]) if bucket < len(BOUNDS) else "+Inf")] += 1
            totals[name, (queue, *labels, "sum")] += measure.seconds

    match measure.kind:
        case "start":
            totals["runs_started", (queue,)] += 1
        case "run":
            totals["runs_ended", (queue, measure.outcome)] += 1
            observe("run_duration_seconds")
        case "call":
            totals["calls", (queue, measure.subject, measure.outcome)] += 1
            totals["retries", (queue, measure.subject)] += measure.retries
            observe("call_duration_seconds", measure.subject)
        case "compensation":
            totals["compensations", (queue, measure.subject, measure.outcome)] += 1
        case "request":
            observe("approval_wait_seconds", measure.subject, measure.outcome)


def _save(connection: Connection, totals: Totals) -> None:
    # In one order, so that two transactions cannot deadlock.
    rows = [
        {"name": name, "labels": json.dumps(labels), "value": value}
        for (name, labels), value in sorted(totals.items())
    ]
    if rows:
        statement = insert(connection, tallies)
        raised = {"value": tallies.c.value + statement.excluded.value}
        connection.execute(
            statement.on_conflict_do_update(index_elements=["name", "labels"], set_=raised), rows
        )


def read(connection: Connection, name: str) -> dict[tuple[str, ...], float]:
    query = select(tallies).where(tallies.c.name == name).order_by(tallies.c.labels)
    return {tuple(json.loads(row.labels)): row.value for row in connection.execute(query)}
