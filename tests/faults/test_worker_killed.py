"""One `kill -9` of a worker, with a run of every kind caught in the middle of a step."""

import asyncio

import pytest

from tests.support.fixtures import until
from tests.support.rig import Rig, eventually
from tests.support.world import call, chain

TWO_WRITES = chain(
    call("first", "charge"), call("second", "charge", hold="undo"), {"id": "idle", "wait": "1h"}
)
WAYS_TO_STOP = {"cancel": "CANCELLED", "temporal_cancel": "CANCELLED", "deadline": "DEADLINE"}


async def inside_a_write(rig, tool):
    steps = chain(call("before", "charge"), call("write", tool, hold="write"), call("later", "reserve"))
    run = await rig.start(tool, steps)
    await rig.until(run, "effect", "write")
    return run


async def inside_a_read(rig):
    run = await rig.start("read", chain(call("read", "look", hold=True), call("later", "charge")))
    await rig.until(run, "look", "read")
    return run


async def inside_a_cancel(rig, name):
    run = await rig.start(name, TWO_WRITES)
    cancel = run.cancel if name == "cancel" else rig.temporal.get_workflow_handle(run.id).cancel
    await until(run, "step_started", "idle")
    await cancel()
    await rig.until(run, "begin_undo", "second")
    await cancel()
    return run


async def past_a_deadline(rig):
    # On a slow machine the deadline may pass before the writes are made.
    for timeout in (3, 9, 27):
        run = await rig.start("deadline", TWO_WRITES, timeout=timeout)
        async for event in run.events():
            if (event.type, event.step) == ("compensation_started", "second"):
                await rig.until(run, "begin_undo", "second")
                await run.cancel()
                return run
    raise AssertionError("The writes were never made in time.")


async def waiting_for_approval(rig):
    run = await rig.start("approval", [call("pay", "pay_out", cents=500)])
    await run.wait()
    return run


async def play(rig):
    async with rig:
        doomed, heir = rig.worker(), rig.worker()
        await doomed.start()
        waiting, *runs = await asyncio.gather(
            waiting_for_approval(rig),
            *(inside_a_write(rig, tool) for tool in ("reserve", "charge", "ship")),
            inside_a_read(rig),
            inside_a_cancel(rig, "cancel"),
            inside_a_cancel(rig, "temporal_cancel"),
            past_a_deadline(rig),
        )
        doomed.kill()
        for run in runs:
            rig.world.release(run.id)
        await waiting.approve("pay", by="dana")
        await heir.start()
        await eventually(lambda: rig.world.acts(waiting.id, "return"))
        return await rig.stories()


@pytest.fixture(scope="module")
def stories(tmp_path_factory, temporal_address):
    return asyncio.run(play(Rig(tmp_path_factory.mktemp("killed"), temporal_address)))


def test_a_step_with_a_ten_minute_timeout_is_taken_up_by_another_worker(stories):
    story = stories["read"]

    assert story.ending == ("completed", None)
    assert len({act.pid for act in story.of("look")}) == 2
    assert story.steps("effect") == ["later"]


def test_an_idempotent_write_is_retried_under_the_same_key(stories):
    story = stories["reserve"]

    assert story.ending == ("completed", None)
    assert story.steps("begin") == ["before", "write", "write", "later"]
    assert len({act.key for act in story.of("begin") if act.step == "write"}) == 1
    assert [attempt.code for attempt in story.view.step("write").failed_attempts] == ["WORKER_LOST"]


def test_a_write_that_is_not_idempotent_is_compensated_with_none_and_not_repeated(stories):
    story = stories["charge"]

    assert story.ending == ("failed", "WORKER_LOST")
    assert story.steps("begin") == ["before", "write"]
    assert [(act.step, act.data["result"]) for act in story.of("undo")] == [
        ("write", None),
        ("before", "receipt for before"),
    ]
    assert story.of("undo")[0].key == story.of("effect")[1].key
    assert story.view.standing == []


def test_a_write_that_can_be_neither_repeated_nor_undone_is_put_before_a_person(stories):
    story = stories["ship"]

    assert (story.view.status, story.view.attention) == ("needs_attention", ["write"])
    assert story.statuses == {"before": "done", "write": "unknown", "later": "pending"}
    assert story.steps("begin") == story.view.standing == ["before", "write"]
    assert story.of("begin_undo") == []


@pytest.mark.parametrize("way", WAYS_TO_STOP)
def test_a_rollback_outlives_a_second_cancel_and_its_worker(stories, way):
    story = stories[way]

    assert story.ending == ("failed" if way == "deadline" else "cancelled", WAYS_TO_STOP[way])
    assert story.steps("effect") == ["first", "second"]
    assert story.steps("undo") == ["second", "first"]
    assert story.steps("begin_undo") == ["second", "second", "first"]
    assert story.view.standing == []


def test_an_approval_sent_while_no_worker_lives_is_acted_on_by_the_next(stories):
    story = stories["approval"]

    assert story.ending == ("completed", None)
    assert [act.data["cents"] for act in story.of("begin")] == [500]


def test_no_event_is_lost_or_logged_twice(stories):
    assert [fault for story in stories.values() if story.view.ended for fault in story.log_faults()] == []
