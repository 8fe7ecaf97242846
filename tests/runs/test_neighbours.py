"""One run's slow or blocking tools, and the runs beside it on the same worker."""

import asyncio
import contextvars
import threading
import time
from contextlib import asynccontextmanager

import pytest
from temporalio import activity

from sagaplan import Context, Plan, Worker, worker
from sagaplan.activities import reads
from sagaplan.errors import SetupError
from sagaplan.settings import Settings
from sagaplan.workflows import activity_calls
from tests.support.fixtures import history, step, until
from tests.support.rig import PATIENCE_SECONDS, eventually


async def scheduled(client, run):
    (events,) = await history(client, run)
    found = (event.activity_task_scheduled_event_attributes for event in events)
    return [one for one in found if one.activity_type.name]


@pytest.mark.parametrize("queue", [None, "-own"])
async def test_approvals_records_and_the_planner_go_on_while_tools_take_every_slot(
    start, tools, model, monkeypatch, queue
):
    monkeypatch.setattr(worker, "_SLOTS", 3)
    queue = queue and tools.name + queue
    begun, release, heard = [], asyncio.Event(), []

    @tools.write(approval=False, queue=queue)
    async def slow() -> None:
        begun.append(1)
        await release.wait()

    @tools.write(queue=queue)
    async def pay(cents: int) -> int:
        return cents

    @tools.on("approval_requested")
    def listen(event) -> None:
        heard.append(event.step)

    crowd = await start([step("all", "slow", for_each=list(range(6)))])
    await eventually(lambda: len(begun) == 3)

    model.add(Plan(steps=[step("pay", "pay", {"cents": 5})], result="Paid."))
    run = await start("Pay five cents.")
    await until(run, "approval_requested")
    await eventually(lambda: heard == ["pay"])
    assert (await run.approve("pay", args={"cents": 4}, by="dana")).outcome in ("accepted", "queued")
    await until(run, "request_closed")
    assert len(begun) == 3

    release.set()
    assert [(await one.result()).error for one in (crowd, run)] == [None, None]


async def test_async_tools_share_the_loop_and_the_context_of_the_program_and_its_lifespans(client, tools):
    tenant, seen, made = contextvars.ContextVar("tenant"), [], {}

    def note():
        seen.append((asyncio.get_running_loop(), tenant.get()))

    @tools.lifespan
    @asynccontextmanager
    async def connected():
        tenant.set("acme")
        made["reply"] = asyncio.get_running_loop().create_future()
        yield
        note()

    async def fetch() -> int:
        note()
        return await made["reply"]

    tools.read(fetch)
    tools.read(name="inlined", inline=True)(fetch)
    tools.read(name="wrapped")(lambda: fetch())

    @tools.on("run_started")
    async def listen(event) -> None:
        note()

    async with Worker(tools):
        run = await client.start(Plan(steps=[step(name, name) for name in ("fetch", "inlined", "wrapped")]))
        await eventually(lambda: seen)
        made["reply"].set_result(7)
        assert [one.result for one in (await run.result()).steps] == [7, 7, 7]
    assert set(seen) == {(asyncio.get_running_loop(), "acme")} and len(seen) >= 5


@pytest.mark.slow
async def test_a_tool_that_blocks_the_loop_is_named_and_fails_no_other_run(start, tools, caplog, monkeypatch):
    monkeypatch.setattr(reads, "WAIT_SECONDS", 0.1)
    timeout = 6
    begun, unblocked, undone = set(), threading.Event(), []

    async def wait(name):
        begun.add(name)
        while not unblocked.is_set():
            await asyncio.sleep(0.01)

    @tools.read(retry=1, timeout=timeout)
    async def look() -> None:
        await wait("look")

    @tools.read(retry=1)
    async def impatient() -> None:
        async with asyncio.timeout(timeout):
            await wait("impatient")
            await asyncio.sleep(0.01)

    @tools.write(retry=1, timeout=timeout)
    async def pay() -> None:
        await wait("pay")

    @pay.compensate
    def refund() -> None:
        undone.append("pay")

    @tools.read(retry=1)
    def threaded() -> None:
        begun.add("threaded")
        unblocked.wait(PATIENCE_SECONDS)

    names = {"look", "impatient", "pay", "threaded"}

    @tools.read(timeout=PATIENCE_SECONDS)
    async def hog() -> None:
        begun.add("hog")
        while not names <= begun:
            await asyncio.sleep(0.01)
        time.sleep(activity_calls.HEARTBEAT_TIMEOUT.total_seconds() + 2)
        unblocked.set()

    runs = [await start([step("a", "hog")])]
    await eventually(lambda: "hog" in begun)
    runs.append(await start([step(name, name) for name in sorted(names)]))
    views = [await run.result() for run in runs]

    assert [(view.status, view.error) for view in views] == [("completed", None)] * 2 and not undone
    assert "blocked by the tool 'hog'" in caplog.text and f"{__file__}:" in caplog.text


async def test_a_worker_that_cannot_start_says_why_and_leaves_its_lifespans(settings, tools, monkeypatch):
    monkeypatch.setenv("SAGAPLAN_METRICS_PORT", "none")
    left = []

    @tools.lifespan
    @asynccontextmanager
    async def connected():
        try:
            yield
        finally:
            left.append(True)

    with pytest.raises(SetupError, match="SAGAPLAN_METRICS_PORT"):
        async with Worker(tools):
            pytest.fail("The worker started.")
    assert left


async def test_a_slow_inline_read_becomes_an_ordinary_activity_and_spends_no_attempt(
    start, client, tools, monkeypatch
):
    monkeypatch.setattr(reads, "LONGEST_SECONDS", 1.1)
    calls = []

    @tools.read(inline=True, retry=1)
    async def look(ctx: Context) -> None:
        calls.append((ctx.attempt, activity.info().is_local))
        if activity.info().is_local:
            await asyncio.Event().wait()

    for _ in range(2):
        assert (await (await start([step("a", "look")])).result()).status == "completed"
    assert calls == [(1, True), (1, False), (1, False)]


async def test_a_slower_heartbeat_lengthens_the_timeouts_to_match(client, tools, monkeypatch):
    beats = []
    monkeypatch.setattr(activity, "heartbeat", lambda: beats.append(1))

    @tools.read(timeout=600)
    async def look() -> None:
        await asyncio.sleep(1.2)

    tools.write(name="pay", approval=False, timeout=600)(lambda: None)
    monkeypatch.setenv("SAGAPLAN_HEARTBEAT_SECONDS", "30")
    async with Worker(tools):
        run = await client.start(Plan(steps=[step("look", "look"), step("pay", "pay")]))
        assert (await run.result()).status == "completed"
    timeouts = {one.activity_type.name: one.heartbeat_timeout.seconds for one in await scheduled(client, run)}
    assert timeouts == {"look": 300, "pay": 180, "sagaplan.record": 300} and not beats


@pytest.mark.parametrize("seconds", ["0", "nan", "301", "soon"])
def test_a_heartbeat_rate_out_of_range_is_refused(monkeypatch, seconds):
    monkeypatch.setenv("SAGAPLAN_HEARTBEAT_SECONDS", seconds)
    with pytest.raises(SetupError, match="SAGAPLAN_HEARTBEAT_SECONDS"):
        Settings.load()
