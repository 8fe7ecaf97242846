"""Runs that are in flight when a new release starts must replay on it. See docs/workflow-changes.md."""

import re

import pytest
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import Replayer
from temporalio.workflow import NondeterminismError

from sagaplan.engine import compensation
from sagaplan.temporal.runtime import shared_runtime
from sagaplan.workflows.run import RunWorkflow
from tests.replay import histories, record
from tests.replay.scenarios import OUTCOMES


async def replay(name):
    replayer = Replayer(
        workflows=[RunWorkflow], data_converter=pydantic_data_converter, runtime=shared_runtime()
    )
    await replayer.replay_workflow(histories.load(name))


@pytest.mark.parametrize("name", histories.names())
async def test_a_recorded_run_replays(name):
    await replay(name)


def test_each_scenario_is_recorded_in_some_set():
    assert {*OUTCOMES, "continued.2"} <= {name.split("/")[1] for name in histories.names()}


def test_the_set_of_a_release_is_not_recorded_again(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(histories, "FOLDER", tmp_path)
    (tmp_path / "0.1.0").mkdir()

    with pytest.raises(SystemExit):
        record.main(["0.1.0"])

    assert "never recorded again" in capsys.readouterr().err
    assert histories.names() == []


async def test_a_replay_fails_when_the_engine_decides_otherwise(monkeypatch):
    monkeypatch.setattr(compensation, "advance", lambda run, scope: True)

    with pytest.raises(NondeterminismError):
        await replay("0.1.0/compensated")


def test_no_history_names_the_machine_that_recorded_it():
    for name in histories.names():
        recorded = b"".join(event.SerializeToString() for event in histories.load(name).events)
        assert not re.findall(rb"\d+@[\w.-]{3,}|[\w/.-]+\.py\b|/tmp/\w+", recorded), name
