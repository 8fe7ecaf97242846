"""Temporal or PostgreSQL goes away in the middle of runs, while two workers live on."""

import asyncio
import itertools
from contextlib import suppress

import pytest
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from sagaplan.activities.services import WAIT_SECONDS
from sagaplan.messages import HEARTBEAT_TIMEOUT_SECONDS
from sagaplan.store.liveness import DEAD_SECONDS
from tests.support.fixtures import until
from tests.support.rig import Rig, eventually
from tests.support.servers import PostgresServer, TemporalServer
from tests.support.world import call, chain

pytestmark = pytest.mark.slow

TOOLS = ("reserve", "charge", "ship")


async def inside_a_write(rig, name, tool, *more):
    steps = chain(call("before", "charge"), call("write", tool, hold="write"), call("later", "charge"), *more)
    run = await rig.start(name, steps)
    await rig.until(run, "effect", "write")
    return run


async def inside_an_undo(rig):
    steps = chain(call("first", "charge"), call("second", "charge", hold="undo"), call("check", "verify"))
    run = await rig.start("undo", steps)
    await rig.until(run, "begin_undo", "second")
    return run


async def asked_again(rig, run):
    """Wait until Temporal has given the running attempt up, and a worker has taken the activity anew."""
    for look in itertools.count(1):
        described = await rig.temporal.get_workflow_handle(run.id).describe()
        pending = described.raw_description.pending_activities
        started = [one for one in pending if one.HasField("last_started_time")]
        if any(one.attempt > 1 for one in started):
            return
        # A restarted server may hear a heartbeat before it notices the silence, and then never gives up.
        for one in started if look % 15 == 0 else ():
            handle = rig.temporal.get_async_activity_handle(
                workflow_id=run.id, run_id=None, activity_id=one.activity_id
            )
            with suppress(RPCError):
                await handle.fail(ApplicationError("Given up."))
        await asyncio.sleep(0.2)


async def lose_temporal(folder):
    with TemporalServer() as server:
        async with Rig(folder, server.address) as rig:
            first, second = rig.worker(), rig.worker()
            await first.start()
            *held, ends_meanwhile, cancelled = await asyncio.gather(
                inside_an_undo(rig),
                *(inside_a_write(rig, tool, tool) for tool in TOOLS),
                inside_a_write(rig, "ends_meanwhile", "ship"),
                inside_a_write(rig, "cancelled", "charge"),
            )
            await second.start()
            await cancelled.cancel()
            await asyncio.to_thread(server.kill)
            rig.world.release(ends_meanwhile.id)
            await asyncio.sleep(HEARTBEAT_TIMEOUT_SECONDS + 1)
            await asyncio.to_thread(server.start)
            await asyncio.wait_for(asyncio.gather(*(asked_again(rig, run) for run in held)), 90)
            # Long enough for the new attempts to take the old ones for dead, if they were going to.
            await asyncio.sleep(DEAD_SECONDS + 2)
            for run in (*held, cancelled):
                rig.world.release(run.id)
            return await rig.stories()


async def lose_postgres(folder, temporal_address):
    with await asyncio.to_thread(PostgresServer(durable=False).__enter__) as postgres:
        async with Rig(folder, temporal_address, postgres.new_database()) as rig:
            await asyncio.gather(rig.worker().start(), rig.worker().start())
            gated = await rig.start("gated", [call("pay", "pay_out")])
            request = (await until(gated, "approval_requested")).request
            reading = await rig.start("read", chain(call("read", "look", hold=True), call("write", "ship")))
            *runs, _ = await asyncio.gather(
                inside_an_undo(rig),
                *(inside_a_write(rig, tool, tool) for tool in TOOLS),
                inside_a_write(rig, "cancelled", "charge", {"id": "idle", "wait": "1h"}),
                rig.until(reading, "look", "read"),
            )
            follower = asyncio.create_task(follow(runs[1]))
            await asyncio.to_thread(postgres.kill)
            before = len(rig.world.acts(what="begin"))
            for run in (*runs, reading):
                rig.world.release(run.id)
            await rig.temporal.get_workflow_handle(runs[-1].id).cancel()
            decision = {"request": request, "verdict": "approve", "by": "dana"}
            await rig.temporal.get_workflow_handle(gated.id).signal("decide", decision)
            await asyncio.sleep(WAIT_SECONDS + 3)
            begun_meanwhile = rig.world.acts(what="begin")[before:]
            await asyncio.to_thread(postgres.start)
            await eventually(lambda: rig.world.acts(gated.id, "return"))
            await gated.result()
            return await rig.stories(), begun_meanwhile, await asyncio.wait_for(follower, 90)


async def follow(run):
    return [event async for event in run.events()]


@pytest.fixture(scope="module")
def outages(tmp_path_factory, temporal_address):
    """Side by side, on servers of their own, since both consist mostly of waiting."""

    async def play():
        return await asyncio.gather(
            lose_temporal(tmp_path_factory.mktemp("no-temporal")),
            lose_postgres(tmp_path_factory.mktemp("no-postgres"), temporal_address),
        )

    temporal, (postgres, begun_meanwhile, followed) = asyncio.run(play())
    return {"temporal": temporal, "postgres": postgres, "begun": begun_meanwhile, "followed": followed}


@pytest.fixture(params=["temporal", "postgres"])
def stories(outages, request):
    return outages[request.param]


@pytest.mark.parametrize("tool", TOOLS)
def test_a_write_that_runs_on_is_neither_repeated_nor_given_up(stories, tool):
    story = stories[tool]

    assert story.ending == ("completed", None)
    assert story.steps("begin") == ["before", "write", "later"]
    assert story.view.step("write").result == "receipt for write"
    assert story.view.step("write").failed_attempts == []


def test_a_write_that_runs_on_is_not_overtaken_by_its_compensation(stories):
    story = stories["cancelled"]

    assert story.ending == ("cancelled", "CANCELLED")
    assert [act.what for act in story.acts if act.step == "write"] == [
        "begin",
        "effect",
        "return",
        "begin_undo",
        "undo",
    ]
    assert [act.data["result"] for act in story.of("undo")] == ["receipt for write", "receipt for before"]
    assert story.view.standing == []


def test_a_compensation_that_runs_on_is_not_repeated(stories):
    story = stories["undo"]

    assert story.ending == ("failed", "TOOL_FAILED")
    assert story.steps("begin_undo") == story.steps("undo") == ["second", "first"]


def test_the_event_log_has_no_gap_and_no_duplicate(stories):
    assert [fault for story in stories.values() for fault in story.log_faults()] == []


def test_a_write_that_ends_while_temporal_is_away_keeps_its_result(outages):
    story = outages["temporal"]["ends_meanwhile"]

    assert story.ending == ("completed", None)
    assert story.steps("begin") == ["before", "write", "later"]
    assert story.view.step("write").result == "receipt for write"


def test_no_write_begins_while_the_store_is_away(outages):
    assert outages["begun"] == []


@pytest.mark.parametrize("name", ["read", "gated"])
def test_a_write_that_waited_for_the_store_spends_no_attempt(outages, name):
    story = outages["postgres"][name]

    assert story.ending == ("completed", None)
    assert len(story.of("begin")) == story.view.steps[-1].attempts == 1


def test_a_follower_hears_every_event_once_across_an_outage_of_the_store(outages):
    assert outages["followed"] == outages["postgres"]["reserve"].events
