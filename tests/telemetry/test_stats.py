import asyncio
from pathlib import Path

import pytest

from sagaplan import Client, Worker
from sagaplan.project.loading import load_project
from sagaplan.settings import Settings
from sagaplan.store.database import transaction
from sagaplan.telemetry import durations, interceptor
from tests.support.fixtures import until
from tests.telemetry.records import record

DONE, FAILED = "step_done", "step_failed"
TOOLS = """
from sagaplan import Toolbox
tools = Toolbox("stats")

@tools.write
def restart() -> None: ...
"""
PLAYBOOK = "matches: [restart it]\nsteps: [{id: a, tool: restart}, {id: b, wait: 0.05, after: [a]}]"


def test_tools_that_keep_failing_or_have_slowed_are_flagged(store, sagaplan):
    with transaction(store.engine) as db:
        record(db, "too-old", days_ago=40, calls=[("steady", 1, FAILED)])
        record(db, "a", days_ago=1, calls=[("steady", 2, DONE), ("slowed", 1, DONE), ("broke", 1, DONE)] * 7)
        record(db, "b", days_ago=1, calls=[("mended", 1, FAILED)] * 5)
        record(db, "c", calls=[("slowed", 9, DONE), ("broke", 60, "step_unknown"), ("mended", 1, DONE)] * 3)

    status, report = sagaplan("stats", "--json")

    columns = ("name", "count", "failure_rate", "expected_seconds", "recent_seconds", "flags")
    assert (status, report["runs"]) == (0, 3)
    assert [tuple(tool[name] for name in columns) for tool in report["tools"]] == [
        ("broke", 10, 0.3, 1, 1, ["failing"]),
        ("slowed", 10, 0, 1, 9, ["slow"]),
        ("mended", 8, 0.625, 1, 1, []),
        ("steady", 7, 0, 2, 2, []),
    ]
    assert ["broke", "10", "30%", "0", "1s", "1s", "1s", "failing"] in map(
        str.split, sagaplan("stats")[1].split("\n")
    )
    assert durations.load(Settings.load()) == {"broke": 1, "slowed": 1, "mended": 1, "steady": 2}


def test_a_playbook_is_held_to_its_dry_run_which_workers_feed(settings, sagaplan, monkeypatch):
    monkeypatch.setattr(interceptor, "_REFRESH_TIMEOUT_SECONDS", 60)
    Path("sagaplan.toml").write_text('tools = "stats_tools.py"')
    Path("stats_tools.py").write_text(TOOLS)
    Path("playbooks").mkdir()
    Path("playbooks/restart.yaml").write_text(PLAYBOOK)

    async def approve_one_and_reject_one():
        project = load_project(None)
        async with (
            await Client.connect(project.tools) as client,
            Worker(project.tools, playbooks="playbooks"),
        ):
            for verdict in ("reject", "approve"):
                run = await client.start("restart it")
                await getattr(run, verdict)((await until(run, "approval_requested")).request, by="dana")
                view = await run.result()
            return (view.ended_at - view.created_at).total_seconds()

    assert "Expected time" not in sagaplan("check", "playbooks/restart.yaml")[1]
    whole = asyncio.run(approve_one_and_reject_one())
    assert "Expected time" in sagaplan("check", "playbooks/restart.yaml")[1]

    report = sagaplan("stats", "--json")[1]
    (tool,), (playbook,) = report["tools"], report["playbooks"]
    assert (playbook["name"], playbook["count"], playbook["failed"]) == ("restart", 1, 0)
    assert playbook["flags"] == []
    assert playbook["expected_seconds"] == pytest.approx(tool["expected_seconds"] + 0.05)
    assert 0.05 <= playbook["recent_seconds"] < whole


@pytest.mark.parametrize("content", [b"", b"\xff{", b"[1]", b'{"a": NaN, "b": -1, "c": "1", "d": true}'])
def test_a_spoilt_file_of_durations_is_ignored_and_replaced(content):
    settings = Settings.load()
    (settings.make_home() / "durations.json").write_bytes(content)

    assert durations.load(settings) == {}
    durations.update(settings, {"a": 1.5})
    assert durations.load(settings) == {"a": 1.5}
