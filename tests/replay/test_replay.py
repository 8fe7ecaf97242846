"""Runs that are in flight when a new release starts must replay on it. See docs/workflow-changes.md."""

import re

import pytest
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import Replayer
from temporalio.workflow import NondeterminismError

from sagaplan.engine import rollback
from sagaplan.local.runtime import shared_runtime
from sagaplan.workflows.run import RunWorkflow
from tests.replay import histories
from tests.replay.record import ENDINGS


async def replay(name):
    replayer = Replayer(
        workflows=[RunWorkflow], data_converter=pydantic_data_converter, runtime=shared_runtime()
    )
    await replayer.replay_workflow(histories.load(name))


@pytest.mark.parametrize("name", histories.names())
async def test_a_recorded_run_replays(name):
    await replay(name)


def test_each_kind_of_ending_is_recorded():
    assert {f"current/{run}" for run in (*ENDINGS, "continued.2")} <= set(histories.names())


async def test_a_replay_fails_when_the_engine_decides_otherwise(monkeypatch):
    monkeypatch.setattr(rollback, "advance", lambda run: True)

    with pytest.raises(NondeterminismError):
        await replay("current/compensated")


def test_no_history_names_the_machine_that_recorded_it():
    for name in histories.names():
        recorded = b"".join(event.SerializeToString() for event in histories.load(name).events)
        assert not re.findall(rb"\d+@[\w.-]{3,}|[\w/.-]+\.py\b|/tmp/\w+", recorded), name
