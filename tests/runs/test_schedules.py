"""Schedules on a real Temporal server."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from pydantic import SecretStr

from sagaplan import Client, Context, Plan, ToolError, Worker
from sagaplan.store import schedules
from tests.support.fixtures import refused, step
from tests.support.rig import seen
from tests.support.servers import TemporalServer

NEVER_SOON = "0 0 29 2 *"


@pytest.fixture
def effects(tools):
    made = []

    @tools.write(approval=False)
    def sweep(ctx: Context, password: SecretStr | None = None) -> str:
        made.append((ctx.idempotency_key, ctx.actor.name, password and password.get_secret_value()))
        return "swept"

    @tools.write(approval=True)
    def gated() -> None:
        raise ToolError("No.")

    return made


def plan(tool="sweep", args=None, **more):
    return Plan.model_validate({"goal": "Tidy up", "steps": [step("it", tool, args)], **more})


@pytest.fixture
async def worked(client, tools, effects):
    async with Worker(tools, grace=0):
        yield client
        for view in await client.schedules():
            await client.schedule(view.name).remove()


@pytest.mark.slow
async def test_it_fires_skips_an_overlap_and_survives_a_restart(tools, effects, monkeypatch, database_url):
    monkeypatch.setenv("SAGAPLAN_DATABASE_URL", database_url)
    with TemporalServer() as server:
        monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
        async with await Client.connect(tools) as client:
            async with Worker(tools, grace=0):
                schedule = await client.add_schedule("nightly", plan("gated"), cron="@every 1s", actor="ana")
                first = (await seen(schedule.status, lambda view: view.skipped >= 2)).last_run
                assert [(run.id, run.schedule, run.actor) for run in await client.runs()] == [
                    (first.id, "nightly", "ana")
                ]
            server.kill()
            server.start()
        async with await Client.connect(tools) as client, Worker(tools, grace=0):
            await client.run(first.id).wait()
            await client.run(first.id).reject("it")
            schedule = client.schedule("nightly")
            view = await seen(schedule.status, lambda view: view.last_run.id != first.id)
            assert (await client.run(view.last_run.id).wait()).approvals[0].requester == "ana"
            await schedule.remove()


async def test_each_run_has_its_own_keys_and_the_secret(worked, effects, settings):
    secret = plan(args={"password": "${inputs.password}"}, inputs={"password": {"secret": True}})
    schedule = await worked.add_schedule(
        "sweep", secret, cron=NEVER_SOON, actor="ana", inputs={"password": "open sesame"}
    )
    for _ in range(2):
        assert (await (await schedule.trigger()).result()).status == "completed"
    assert [made[1:] for made in effects] == [("ana", "open sesame")] * 2
    assert effects[0][0] != effects[1][0]
    assert not any(b"open sesame" in file.read_bytes() for file in settings.home.glob("*.db*"))


async def test_a_retry_of_its_run_counts_as_open(worked):
    schedule = await worked.add_schedule("one", plan("gated"), cron=NEVER_SOON)
    first = await schedule.trigger()
    assert await refused(schedule.trigger()) == "STILL_OPEN"
    await first.cancel()
    await first.result()
    again = await first.retry()
    assert await refused(schedule.trigger()) == "STILL_OPEN"
    await (await worked._session.handle(again.id)).terminate()
    assert (await (await schedule.trigger()).status()).schedule == "one"


@pytest.mark.slow
async def test_a_firing_that_waits_for_a_worker_is_dropped_by_a_pause(client, tools, effects):
    schedule = await client.add_schedule("often", plan(), cron="@every 1s")
    assert "No worker" in (await schedule.status()).notes[0]
    temporal = (await client._session.temporal()).client
    row = await client._session.store.read(schedules.get, "often")
    handle = temporal.get_schedule_handle(f"often-{row.template.salt[:8]}")
    waiting = (await seen(handle.describe, lambda described: described.info.running_actions)).info
    await schedule.pause()
    firing = await temporal.get_workflow_handle(waiting.running_actions[0].workflow_id).describe()
    assert (firing.status.name, (await schedule.status()).state) == ("TERMINATED", "paused")
    await handle.delete()
    assert "resume often" in (await seen(schedule.status, lambda view: view.state == "unknown")).notes[0]
    async with Worker(tools, grace=0):
        assert await client.runs() == []
        await schedule.resume()
        await seen(schedule.status, lambda _: effects)
        await schedule.remove()


async def test_times_are_those_of_cron_in_the_zone(worked):
    schedule = await worked.add_schedule("either", plan(), cron="30 9 13 * fri", timezone="Asia/Kolkata")
    times = [time.astimezone(ZoneInfo("Asia/Kolkata")) for time in (await schedule.status()).next_times]
    assert {(time.hour, time.minute) for time in times} == {(9, 30)}
    assert all(time.day == 13 or time.weekday() == 4 for time in times)
    assert (times[2] - datetime.now(times[2].tzinfo)).days <= 21


@pytest.mark.parametrize(
    "cron",
    [
        "",
        "daily",
        "0 0 2 * * *",
        "61 * * * *",
        "0 0 30 2 *",
        "CRON_TZ=UTC 0 2 * *",
        "@sometimes",
        "@every 1.5s",
        "*/90 * * * *",
    ],
)
async def test_a_bad_time_leaves_nothing_behind(client, effects, cron):
    assert await refused(client.add_schedule("bad", plan(), cron=cron)) == "BAD_CRON"
    assert await client.schedules() == []


async def test_adding_is_checked_and_safe_to_repeat(client, effects):
    def add(name="one", what=None, **options):
        return client.add_schedule(name, what or plan(), **{"cron": NEVER_SOON, **options})

    await add(), await add()
    assert await refused(add(cron="@daily")) == "SCHEDULE_EXISTS"
    assert await refused(add("two", plan("swep"))) == "INVALID_PLAN"
    for bad in (add("a/b"), add("two", timezone="Mars/Base"), add("two", id="x")):
        assert await refused(bad) == "BAD_INPUT"
    assert [(view.name, view.cron) for view in await client.schedules()] == [("one", NEVER_SOON)]
    await client.schedule("one").remove()
    assert await refused(client.schedule("one").pause()) == "UNKNOWN_SCHEDULE"
