"""Runs written straight into a store, for tests that need many, or old ones."""

import secrets
import time
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from sagaplan.engine.events import PendingEvent
from sagaplan.settings import Settings
from sagaplan.store import blobs, event_log, runs
from sagaplan.store.core import Store

DAY = 86_400


@pytest.fixture
async def store(database_url, monkeypatch):
    """On both databases. Clients, workers and commands of the test use it too."""
    monkeypatch.setenv("SAGAPLAN_DATABASE_URL", database_url)
    with closing(await Store.open(Settings.load())) as opened:
        yield opened


def record(connection, run, *, days_ago=0, status="completed", calls=(), values=(), **columns):
    """`calls` holds a tool, its seconds and the type of its last event. No status leaves the run open."""
    at = time.time() - days_ago * DAY
    runs.create(
        connection, runs.RunRow(id=run, salt=run, queue="q", fingerprint="", created_at=at, **columns)
    )
    events = [PendingEvent(type="run_started", at=at, data={"actor": "dana"})]
    for number, (tool, seconds, ending) in enumerate(calls):
        events += [
            PendingEvent(type="step_started", at=at, step=f"s{number}", data={"tool": tool}),
            PendingEvent(
                type=ending, at=(at := at + seconds), step=f"s{number}", data={"tool": tool, "attempts": 1}
            ),
        ]
    if status:
        events.append(PendingEvent(type="run_ended", at=at, data={"status": status}))
    event_log.append(connection, run, [(secrets.randbits(63), event) for event in events])
    return [blobs.keep(connection, run, value, inline=0) for value in values]


def total(exposition, name, **labels):
    return sum(
        sample.value
        for family in text_string_to_metric_families(exposition.decode())
        for sample in family.samples
        if sample.name == f"sagaplan_{name}" and labels.items() <= sample.labels.items()
    )
