"""Prometheus metrics, read from the store, so that every process reports the same."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4 as CONTENT_TYPE
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from sqlalchemy import Connection, func, select

from sagaplan.engine.state import ENDINGS, RunStatus
from sagaplan.store.core import Store
from sagaplan.store.tables import runs

__all__ = ["CONTENT_TYPE", "exposition"]


@dataclass
class _Families:
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


async def exposition(store: Store) -> bytes:
    return generate_latest(_Families([await store.read(_open_runs)]))


def _open_runs(connection: Connection) -> Metric:
    family = GaugeMetricFamily("sagaplan_open_runs", "Runs that have not ended.", labels=["queue", "status"])
    statuses = [one for part in get_args(RunStatus) for one in get_args(part) if one not in ENDINGS]
    query = select(runs.c.queue, runs.c.status, func.count()).where(runs.c.status.in_(statuses))
    for queue, status, count in connection.execute(query.group_by(runs.c.queue, runs.c.status)):
        family.add_metric([queue, status], count)
    return family
