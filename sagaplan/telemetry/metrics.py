"""Prometheus metrics. They are read from the store, so every process reports the same values.

No label contains an id, a person's name or an error's text. A call that a fallback replaced counts as
failed, polled calls are left out of the durations, and a run that ends again after a Temporal reset counts
again.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import get_args

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4 as CONTENT_TYPE
from prometheus_client import CollectorRegistry, generate_latest, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from sqlalchemy import Connection, func, select

from sagaplan.engine.events import RunStatus
from sagaplan.engine.machine import ENDINGS
from sagaplan.store.core import Store, StoreUnavailable
from sagaplan.store.metrics import counters
from sagaplan.store.tables import runs

__all__ = ["CONTENT_TYPE", "exposition"]

log = logging.getLogger("sagaplan.metrics")

_COUNTERS = {
    "runs_started": ("Runs that a worker has taken.", []),
    "runs_ended": ("Runs that have ended.", ["status"]),
    "calls": ("Calls that made an attempt and have ended.", ["tool", "outcome"]),
    "retries": ("Attempts that followed a failed attempt.", ["tool"]),
    "compensations": ("Compensations that have ended.", ["tool", "outcome"]),
    "model_calls": ("Model calls that were served.", ["model", "purpose"]),
    "model_tokens": ("Tokens, as the model's server counted them.", ["model", "purpose", "direction"]),
}
_HISTOGRAMS = {
    "run_duration_seconds": ("A run's duration, not counting waits for people.", []),
    "call_duration_seconds": ("A call's time, with its retries.", ["tool"]),
    "approval_wait_seconds": ("How long a request waited for a person.", ["kind", "outcome"]),
}
_OPEN = [status for part in get_args(RunStatus) for status in get_args(part) if status not in ENDINGS]

_MAX_CATCH_UP_BATCHES = 10
"""The limit for one scrape. A longer backlog is processed over several scrapes, so that none times out."""


@dataclass
class _StaticCollector:
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


async def exposition(store: Store) -> bytes:
    """Return the text that Prometheus scrapes. Its content type is `CONTENT_TYPE`."""
    return await asyncio.to_thread(lambda: generate_latest(_StaticCollector(_gather(store))))


@dataclass(eq=False)
class _StoreCollector:
    store: Store

    def collect(self) -> Iterator[Metric]:
        try:
            families, up = _gather(self.store), 1
        except StoreUnavailable:
            families, up = [], 0
        yield from families
        yield GaugeMetricFamily("sagaplan_store_up", "Whether this worker can read the store.", up)


@asynccontextmanager
async def serve_metrics(store: Store, host: str, port: int) -> AsyncIterator[None]:
    """Serve the metrics on their own port, for a worker that runs without the HTTP API."""
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_StoreCollector(store))
    try:
        server, _ = start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        # Most often another worker of this machine has the port, and it reports the same totals.
        log.warning(
            "Going on without metrics on %s, port %d: %s. Check SAGAPLAN_METRICS_PORT.",
            host,
            port,
            error,
        )
        yield
        return
    try:
        yield
    finally:
        await asyncio.to_thread(server.shutdown)
        server.server_close()


def _gather(store: Store) -> list[Metric]:
    """Bring the stored counters up to date, and read all the metrics."""
    for _ in range(_MAX_CATCH_UP_BATCHES):
        if not (store.now(counters.is_behind, write=False) and store.now(counters.catch_up, write=True)):
            break
    return store.now(
        lambda connection: [_open_runs(connection), *_counters(connection), *_histograms(connection)],
        write=False,
    )


def _open_runs(connection: Connection) -> Metric:
    family = GaugeMetricFamily("sagaplan_open_runs", "Runs that have not ended.", labels=["queue", "status"])
    query = select(runs.c.queue, runs.c.status, func.count()).where(runs.c.status.in_(_OPEN))
    rows = connection.execute(query.group_by(runs.c.queue, runs.c.status))
    counts = {(queue, status): count for queue, status, count in rows}
    # A count of zero is reported too, so that an alert can distinguish "none" from "not scraped".
    for queue in sorted({labels[0] for labels in (*counts, *counters.read(connection, "runs_started"))}):
        for status in _OPEN:
            family.add_metric([queue, status], counts.get((queue, status), 0))
    return family


def _counters(connection: Connection) -> Iterator[Metric]:
    for name, (help_text, labels) in _COUNTERS.items():
        family = CounterMetricFamily(f"sagaplan_{name}", help_text, labels=["queue", *labels])
        for values, total in counters.read(connection, name).items():
            family.add_metric(values, total)
        yield family


def _histograms(connection: Connection) -> Iterator[Metric]:
    bounds = [*map(str, counters.BOUNDS), "+Inf"]
    for name, (help_text, labels) in _HISTOGRAMS.items():
        family = HistogramMetricFamily(f"sagaplan_{name}", help_text, labels=["queue", *labels])
        totals = counters.read(connection, name)
        for values in dict.fromkeys(key[:-1] for key in totals):
            counts = accumulate(totals.get((*values, bound), 0) for bound in bounds)
            family.add_metric(values, list(zip(bounds, counts, strict=True)), totals[*values, "sum"])
        yield family
