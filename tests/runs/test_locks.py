"""Steps that lock a name, on a real server and in both kinds of store."""

import asyncio
from collections import defaultdict

import pytest

from sagaplan import Context, ToolError
from sagaplan.settings import Settings
from tests.support.fixtures import history, step, until
from tests.support.rig import Rig, eventually
from tests.support.world import call


@pytest.fixture
def settings(settings, database_url, monkeypatch):
    monkeypatch.setenv("SAGAPLAN_DATABASE_URL", database_url)
    return Settings.load()


class Host:
    """Its writes last until the test lets them end, if their name starts with `slow`."""

    def __init__(self, tools):
        self.log, self.finish = [], defaultdict(asyncio.Event)

        @tools.write
        async def patch(name: str) -> None:
            self.log.append(f"begin {name}")
            await (self.finish[name].wait() if name.startswith("slow") else asyncio.sleep(0.02))
            self.log.append(f"end {name}")

        @patch.compensate
        async def revert(ctx: Context, result: None) -> None:
            self.log.append(f"revert {ctx.args['name']}")

        @tools.read
        async def verify() -> None:
            await self.finish["verify"].wait()
            raise ToolError("It does not answer.")

    def patch(self, name, **more):
        return step("patch", "patch", {"name": name}, **{"lock": "host:a"} | more)

    async def begun(self, name):
        await eventually(lambda: f"begin {name}" in self.log)


@pytest.fixture
def host(tools):
    return Host(tools)


def one_after_another(*names):
    return [f"{what} {name}" for name in names for what in ("begin", "end")]


async def terminate(client, run):
    await (await client._session.handle(run.id)).terminate()


async def was_woken(client, run):
    (events,) = await history(client, run)
    return any(event.HasField("workflow_execution_signaled_event_attributes") for event in events)


async def test_runs_take_a_lock_in_the_order_of_asking_and_a_cancelled_one_leaves_the_line(
    host, start, client
):
    holder = await start([host.patch("slow")])
    await host.begun("slow")
    line = []
    for name in ("second", "cancelled", "third"):
        line.append(await start([host.patch(name)]))
        awaited = await until(line[-1], "lock_awaited")
        assert awaited.data["reason"] == f"Step 'patch' of run {holder.id!r} holds the lock 'host:a'."

    await line[1].cancel()
    assert (await line[1].result()).status == "cancelled"
    await (await start([host.patch("elsewhere", lock="host:b")])).result()
    host.finish["slow"].set()

    assert (await line[2].result()).status == "completed"
    assert host.log == [
        "begin slow",
        *one_after_another("elsewhere"),
        "end slow",
        *one_after_another("second", "third"),
    ]
    assert await was_woken(client, line[2])


async def test_the_items_of_one_run_exclude_each_other(host, start):
    run = await start([host.patch("${item}", for_each=list("wxyz"), lock=["host:a", "rack:${item}"])])

    assert (await run.result()).status == "completed"
    assert host.log == one_after_another(*"wxyz")


async def test_a_compensation_takes_the_lock_again(host, start):
    failing = await start([host.patch("first"), step("verify", "verify", after=["patch"])])
    await until(failing, "step_done", "patch")
    await start([host.patch("slow")])
    await host.begun("slow")

    host.finish["verify"].set()
    await until(failing, "lock_awaited")
    host.finish["slow"].set()

    assert (await failing.result()).status == "failed"
    assert host.log == [*one_after_another("first", "slow"), "revert first"]


async def test_terminated_runs_that_nobody_reads_free_their_locks(host, start, client):
    holder = await start([host.patch("unapproved", approval=True)])
    await until(holder, "approval_requested")
    waiter = await start([host.patch("waiter")])
    await until(waiter, "lock_awaited")
    await terminate(client, waiter)
    await terminate(client, holder)

    last = await start([host.patch("last")])

    assert (await last.result()).status == "completed"
    assert host.log == one_after_another("last")
    assert "lock_awaited" not in [event.type async for event in last.events()]


async def test_nobody_overtakes_the_running_write_of_a_terminated_run(host, start, client):
    holder = await start([host.patch("slow")])
    await host.begun("slow")
    await terminate(client, holder)
    assert (await holder.status()).error.code == "TERMINATED"

    waiter = await start([host.patch("next")])
    await until(waiter, "lock_awaited")
    host.finish["slow"].set()

    assert (await waiter.result()).status == "completed"
    assert host.log == one_after_another("slow", "next")


@pytest.mark.slow
@pytest.mark.parametrize("terminated", [False, True])
async def test_a_lock_outlives_the_worker_of_its_holder(tmp_path, temporal_address, database_url, terminated):
    async with Rig(tmp_path, temporal_address, database_url) as rig:
        first, second = rig.worker(), rig.worker()
        await first.start()
        holder = await rig.start("holder", [call("a", "reserve", hold="write") | {"lock": "stock"}])
        await rig.until(holder, "effect", "a")
        waiter = await rig.start("waiter", [call("b", "reserve") | {"lock": "stock"}])
        await until(waiter, "lock_awaited")

        first.kill()
        rig.world.release(holder.id)
        if terminated:
            await terminate(rig.client, holder)
        await second.start()

        assert (await waiter.result()).status == "completed"
        acts = [(act.what, act.step) for act in rig.world.acts() if act.what in ("begin", "return")]
        repeated = [] if terminated else [("begin", "a"), ("return", "a")]
        assert acts == [("begin", "a"), *repeated, ("begin", "b"), ("return", "b")]
