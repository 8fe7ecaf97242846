"""A Temporal reset to any point of a run with blocks repeats no write, and trusts none that was undone."""

import pytest

from sagaplan import Worker
from tests.faults.test_resets import after_each_reset
from tests.support.fixtures import until
from tests.support.rig import Rig
from tests.support.world import call, chain


@pytest.fixture
async def rig(tmp_path, temporal_address):
    async with Rig(tmp_path, temporal_address) as rig, Worker(rig.tools, settings=rig.settings, grace=0):
        yield rig


async def test_a_run_that_left_an_item_out_and_fell_back_still_completes(rig):
    pay = chain(call("pay", "charge"), call("send", "reserve", trouble="${item}"))
    items = {"id": "all", "for_each": ["refuse", "none"], "on_item_failure": "skip", "steps": pay}
    first_way = chain(call("hold", "charge"), call("no", "reserve", trouble="refuse"))
    either = {"id": "either", "steps": first_way, "fallback": {"steps": [call("other", "charge")]}}
    run = await rig.start("blocks", [items, either])

    for story in await after_each_reset(rig, run):
        standing = ["all[1].pay", "all[1].send", "either.other"]
        assert (story.view.status, sorted(story.view.standing)) == ("completed", standing)
        assert sorted(story.steps("undo")) == ["all[0].pay", "either.hold"]
        assert sorted(story.steps("effect")) == sorted([*standing, *story.steps("undo")])
        assert [item.id for item in story.view.failed_items] == ["all[0]"]


async def test_a_block_that_was_rolled_back_does_not_succeed_after_a_reset(rig):
    block = {"id": "all", "for_each": [1], "on_item_failure": "skip", "result": "${pay}"}
    block["steps"] = chain(call("pay", "charge"), call("check", "verify"))
    run = await rig.start("undone", [block], result="${all}")
    await rig.closed(run)
    rig.world.release(run.id)

    for story in await after_each_reset(rig, run):
        assert (story.view.status, story.view.result, story.view.standing) == ("completed", [], [])
        assert story.steps("effect") == story.steps("undo") == ["all[0].pay"]


@pytest.mark.slow
async def test_a_loop_a_callback_and_a_lock_come_through_and_the_lock_is_freed(rig):
    steps = chain(call("pay", "charge"), {"id": "heard", "receive": "A confirmation"})
    rounds = {"id": "rounds", "steps": steps, "result": "${heard}", "repeat_while": "${previous == 'more'}"}
    run = await rig.start("rounds", [rounds | {"lock": "till"}], result="${rounds}")
    for number, value in enumerate(["more", "enough"]):
        await until(run, "callback_awaited", f"rounds[{number}].heard")
        await run.send(f"rounds[{number}].heard", value)

    for story in await after_each_reset(rig, run):
        assert (story.view.status, story.view.result) == ("completed", ["more", "enough"])
        assert story.steps("begin") == ["rounds[0].pay", "rounds[1].pay"]
    after = await rig.start("after", [call("pay", "charge") | {"lock": "till"}])
    assert (await rig.closed(after)).view.status == "completed"
