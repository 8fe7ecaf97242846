import runpy
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from sagaplan import Client, Context, ToolError, Worker
from sagaplan.errors import Refused
from sagaplan.planner.playbooks import Playbooks, read_slots
from tests.examples.copies import imported


@pytest.fixture
def plant(tmp_path):
    with imported("equipment", tmp_path) as module:
        yield module


@pytest.fixture
def on_each_database(plant, database_url, monkeypatch):
    monkeypatch.setenv("EQUIPMENT_DATABASE_URL", database_url)
    runpy.run_path("plant.py", run_name="__main__")["make_sample"](plant.database())


def statuses(plant, codes):
    return [found.status for found in plant.find_equipment(codes)]


def edit(plant, sql):
    with plant.database().begin() as db:
        db.exec_driver_sql(sql)


def previewed(plant, *codes, status="stopped", key="key"):
    args = {"codes": list(codes), "status": status, "hall": None}
    ctx = Context(run_id="run", step_id="change", idempotency_key=key, args=args)
    return replace(ctx, prepared=plant.preview(ctx))


def write(plant, ctx):
    return plant.change_equipment(ctx, **ctx.args)


def refusal(function, *args, **keywords):
    with pytest.raises(ToolError) as caught:
        function(*args, **keywords)
    return caught.value.code


def test_the_readme_stops_the_machine_that_the_run_before_showed(reader):
    project = reader.init("equipment")
    reader.follow(project / "README.md")

    with closing(sqlite3.connect(project / "data/plant.db")) as db:
        assert db.execute("SELECT code FROM equipment WHERE status = 'stopped'").fetchall() == [("EQ-0003",)]


def test_english_and_chinese_goals_find_their_playbook_and_qualified_ones_find_none(plant):
    def matched(goal):
        found = ((one.name, read_slots(one.plan, slots)) for one, slots in playbooks.matching(goal))
        return next(((name, *slots.values()) for name, slots in found if slots is not None), None)

    playbooks = Playbooks(Path("playbooks"))
    for goal, expected in {
        "Which procedures use PT-0001?": ("show", "PT-0001"),
        "查询A车间的所有设备": ("show", "A"),
        "Stop EQ-0004 and EQ-0005": ("stop", "EQ-0004 and EQ-0005"),
        "停用设备 EQ-0003。": ("stop", "EQ-0003"),
        "Start all machines in hall B": ("start", "B"),
        "报废EQ-0004、EQ-0005": ("scrap", "EQ-0004、EQ-0005"),
        "把它停掉": ("stop-it",),
        "Stop EQ-0003 unless it is busy": None,
        "Stop all machines in hall B except EQ-0004": None,
        "不要停用EQ-0003": None,
    }.items():
        assert matched(goal) == expected, goal


async def test_a_batch_shows_old_and_new_and_only_its_requester_confirms_it(plant, settings):
    async with (
        await Client.connect(plant.tools) as client,
        Worker(plant.tools, playbooks="playbooks", grace=0),
    ):
        run = await client.start("停用B车间的所有设备", actor="operator")
        (asked,) = (await run.wait()).approvals
        shown = [(one["code"], one["old"]["status"], one["new"]["status"]) for one in asked.prepared]
        assert shown == [("EQ-0004", "active", "stopped"), ("EQ-0005", "active", "stopped")]
        assert round((asked.expires_at - asked.opened_at) / timedelta(minutes=1)) == 10

        with pytest.raises(Refused):
            await run.approve(asked.request, by="colleague", roles=["requester"])
        assert statuses(plant, "EQ-0004 EQ-0005") == ["active", "active"]
        await run.approve(asked.request, by="operator")

        assert (await run.result()).status == "completed"
        assert statuses(plant, "EQ-0004 EQ-0005 PT-0002") == ["stopped", "stopped", "active"]
        unclear = await (await client.start("Now stop it", follows=run.id)).result()
        assert unclear.error.code == "UNCLEAR" and "EQ-0004, EQ-0005" in unclear.error.message


def test_a_models_change_of_unknown_outcome_is_undone(plant, saga):
    find = {"id": "found", "tool": "find_equipment", "args": {"name": "磨床"}}
    move = {"id": "move", "tool": "change_equipment", "args": {"codes": "${found[*].code}", "hall": "C"}}
    saga.model.add({"steps": [find, move], "result": "${move}"})
    saga.lose_reply("change_equipment")

    run = saga.run(
        "把磨床搬到C车间", plant.tools, playbooks="playbooks", approve=True, on_failure="compensate"
    )

    assert (run.status, run.standing) == ("failed", [])
    assert saga.calls[1:] == [*["change_equipment"] * 3, "change_back"]
    assert plant.find_equipment("EQ-0004")[0].hall == "B"


def test_what_is_used_scrapped_missing_or_already_so_is_refused_before_anyone_is_asked(plant):
    assert refusal(previewed, plant, "EQ-0003", "EQ-0002") == "IN_USE"
    assert refusal(previewed, plant, "PT-0001", status="scrapped") == "IN_USE"
    assert refusal(previewed, plant, "EQ-0006", status="active") == "SCRAPPED"
    assert refusal(previewed, plant, "EQ-0003", "EQ-9999") == "NOT_FOUND"
    assert refusal(previewed, plant, "EQ-0003", status="active") == "NO_CHANGE"


def test_a_batch_changes_nothing_if_one_record_changed_or_came_into_use_meanwhile(plant, on_each_database):
    moved, used = previewed(plant, "EQ-0003", "EQ-0004"), previewed(plant, "EQ-0003", "EQ-0005", key="other")
    edit(plant, "UPDATE equipment SET hall = 'C' WHERE code = 'EQ-0004'")
    edit(plant, "INSERT INTO uses VALUES ('Saw the bar', 'EQ-0005')")

    assert (refusal(write, plant, moved), refusal(write, plant, used)) == ("CONFLICT", "IN_USE")
    assert statuses(plant, "EQ-0003 EQ-0004 EQ-0005") == ["active"] * 3


def test_a_repeat_and_an_undo_both_leave_a_later_change_alone(plant):
    write(plant, ctx := previewed(plant, "EQ-0003"))
    edit(plant, "UPDATE equipment SET status = 'scrapped' WHERE code = 'EQ-0003'")

    assert write(plant, ctx) == ctx.prepared
    assert refusal(plant.change_back, ctx) == "CONFLICT"
    assert statuses(plant, "EQ-0003") == ["scrapped"]


def test_an_undo_wins_over_an_attempt_that_is_late_or_under_way(plant, on_each_database):
    plant.change_back(ctx := previewed(plant, "EQ-0003"))
    assert refusal(write, plant, ctx) == "UNDONE"

    with ThreadPoolExecutor(2) as threads:
        for key in "abcde":
            ctx = previewed(plant, "EQ-0003", key=key)
            attempt, undo = threads.submit(write, plant, ctx), threads.submit(plant.change_back, ctx)
            undo.result()
            assert attempt.exception() is None or attempt.exception().code == "UNDONE"
            assert statuses(plant, "EQ-0003") == ["active"]
