"""Two worker processes under one rate from sagaplan.toml, as counted by the server that they call."""

import subprocess
import sys
from contextlib import ExitStack

import pytest

from sagaplan import Client, Plan
from sagaplan.settings import Settings
from tests.connectors.service import Scripted
from tests.support.fixtures import step
from tests.support.rig import eventually
from tests.support.windows import most_within
from tests.support.workers import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

PROJECT = """
name = "{name}"
[http.vendor]
base_url = "http://127.0.0.1:{port}"
headers = {{ Worker = "${{WORKER}}" }}
tools.get.rate = "5/s"
"""
# Each call is counted at its end, so that the result does not depend on the machine's speed.
WORKER = """
from sagaplan.activities import rates
from sagaplan.cli import main
rates.SENDING_SECONDS = 600
main()
"""


async def test_two_workers_making_200_calls_never_exceed_it(
    settings, database_url, tools, tmp_path, monkeypatch
):
    monkeypatch.setenv("SAGAPLAN_DATABASE_URL", database_url)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    with ExitStack() as stack:
        server = stack.enter_context(Scripted(tmp_path))
        (tmp_path / "sagaplan.toml").write_text(PROJECT.format(name=tools.name, port=server.server_port))
        for name in "ab":
            monkeypatch.setenv("WORKER", name)
            log = stack.enter_context((tmp_path / name).open("w"))
            command = [sys.executable, "-c", WORKER, "worker"]
            process = subprocess.Popen(command, cwd=tmp_path, stdout=log, stderr=log)
            stack.callback(stack.enter_context(process).kill)
        await eventually(lambda: all("ready" in (tmp_path / name).read_text() for name in "ab"))
        async with await Client.connect(tools.name, settings=Settings.load()) as client:
            parts = (list(range(start, start + 50)) for start in range(0, 200, 50))
            plans = (
                Plan(steps=[step("a", "vendor.get", {"path": "n/${item}"}, for_each=one)]) for one in parts
            )
            runs = [await client.start(plan) for plan in plans]
            assert [(await run.result()).error for run in runs] == [None] * 4

    times, workers, paths = zip(
        *((one.at, one.headers["Worker"], one.path) for one in server.seen), strict=True
    )
    assert len(set(paths)) == 200 and set(workers) == {"a", "b"}
    assert most_within(times, 1) <= 5
