"""A tool's queue may change under an open run, and toolboxes may name the same queue."""

import asyncio
import socket
from functools import partial
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from temporalio import activity
from temporalio import worker as temporal

from sagaplan import Client, Context, Plan, Retry, Toolbox, ToolError, Worker
from sagaplan.cli import doctor
from sagaplan.client import stranded
from sagaplan.client.reconciliation import is_polled
from sagaplan.messages import RunRef
from sagaplan.workflows import router
from tests.replay.live import replay
from tests.support.fixtures import history, step, until

KEEP = {"id": "sure", "ask": "Keep it?", "after": ["pay"]}


@pytest.fixture
async def client(settings, tools):
    """It knows the toolbox only by name, since the tools change."""
    async with await Client.connect(tools.name) as connected:
        yield connected


@pytest.fixture
def effects():
    return []


@pytest.fixture
def shop(tools, effects):
    """Makes a version of the toolbox, whose tools all run on one queue and say where they ran."""

    def make(queue, *, name=tools.name, inline=False, failing=False):
        box, queue = Toolbox(name), queue and tools.name + queue.removeprefix("main")

        def note(what, ctx):
            where = activity.info().task_queue.partition(" ")[0].removeprefix(tools.name) or "main"
            effects.append(
                f"{what} {ctx.attempt} on {where}" + ("" if name == tools.name else " by stranger")
            )
            if failing:
                raise ToolError("Busy.", retry=True)

        @box.read(queue=queue, inline=inline, retry=Retry(attempts=10, delay=1))
        async def look(ctx: Context) -> None:
            note("look", ctx)

        @box.write(queue=queue, retry=Retry(attempts=10, delay=1))
        async def charge(ctx: Context) -> None:
            note("charge", ctx)

        @charge.compensate(retry=1)
        async def refund(ctx: Context) -> None:
            note("refund", ctx)

        @box.write(queue=queue, approval=False)
        async def mail(ctx: Context) -> None:
            note("mail", ctx)

        @mail.prepare
        async def draft(ctx: Context) -> None:
            note("draft", ctx)

        return box

    return make


@pytest.fixture(params=["timeout", "worker start"])
def way_out(request, monkeypatch):
    """Each of the two ways in which a call leaves an unused queue has to do so without the other."""
    if request.param == "timeout":
        request.getfixturevalue("short_wait")
        monkeypatch.setattr(stranded, "_open_runs", lambda *_: [])
    else:
        monkeypatch.setattr(router.Router, "start_timeout", lambda *_: None)
        monkeypatch.setattr(stranded, "_PAUSE_SECONDS", 0.1)


@pytest.fixture
def short_wait(monkeypatch):
    monkeypatch.setattr(router, "FIRST_WAIT_SECONDS", 0.3)


async def seen(look, wanted):
    """Temporal announces neither a timeout nor a new poller, so these tests have to keep looking."""
    async with asyncio.timeout(20):
        while not wanted(found := await look()):
            await asyncio.sleep(0.05)
    return found


async def until_note(run, text):
    await seen(run.status, lambda view: any(text in note for note in view.notes))


def timeouts(executions):
    return sum(event.HasField("activity_task_timed_out_event_attributes") for event in executions[-1])


@pytest.mark.parametrize(("old", "new"), [("-a", "-b"), ("-a", None), (None, "-b")])
async def test_later_calls_prepares_and_compensations_follow_a_moved_tool(
    client, shop, effects, short_wait, old, new
):
    steps = [
        step("pay", "charge"),
        KEEP,
        step("see", "look", after="sure"),
        step("tell", "mail", after="sure"),
    ]
    async with Worker(shop(old, inline=not old)):
        run = await client.start(
            Plan(steps=[*steps, {"id": "end", "ask": "Done?", "after": ["see", "tell"]}])
        )
        await run.wait()
    async with Worker(shop(new)):
        await run.answer("sure", "yes")
        await until(run, "answer_requested", "end")
        await run.cancel()
        assert (await run.result()).standing == ["tell"]
    assert sorted(effects[1:]) == [
        f"{what} 1 on {new or 'main'}" for what in ("draft", "look", "mail", "refund")
    ]


async def test_a_scheduled_call_follows_a_moved_tool(client, tools, shop, effects, way_out):
    async with Worker(shop("-a"), queues=[tools.name]):
        run = await client.start(
            Plan(steps=[step("pay", "charge"), step("see", "look"), step("tell", "mail")])
        )
        await until_note(run, f"No worker is polling the queue '{tools.name}-a'")
    async with Worker(shop("-b")):
        assert (await run.result()).status == "completed"
    assert sorted(effects) == [f"{what} 1 on -b" for what in ("charge", "draft", "look", "mail")]


async def test_a_call_between_two_attempts_follows_a_moved_tool_and_keeps_its_count(
    client, shop, effects, way_out
):
    async def count():
        return len(effects)

    async with Worker(shop("-a", failing=True)):
        run = await client.start(Plan(steps=[step("pay", "charge"), step("see", "look")]))
        await seen(count, lambda made: made >= 2)
    before = {what: sum(one.startswith(what) for one in effects) for what in ("charge", "look")}
    async with Worker(shop("-b")):
        assert [one.attempts for one in (await run.result()).steps] == [made + 1 for made in before.values()]
    assert sorted(effects[-2:]) == [f"{what} {made + 1} on -b" for what, made in before.items()]


async def test_the_compensation_of_a_removed_tool_needs_attention(client, tools, shop, short_wait):
    async with Worker(shop("-a")):
        run = await client.start(Plan(steps=[step("pay", "charge"), KEEP]))
        await run.wait()
    async with Worker(tools):
        await run.cancel()
        await until(run, "attention_needed", "pay")
        assert (await run.status()).step("pay").error.code == "TOOL_CHANGED"


async def test_calls_wait_for_a_queue_with_no_worker_ever_longer_and_can_be_cancelled(
    client, tools, shop, effects, short_wait
):
    box = shop("-a")
    async with Worker(box, queues=[tools.name]):
        kept, dropped = [
            await client.start(Plan(steps=[step("pay", "charge"), step("see", "look")])) for _ in "ab"
        ]
        for run in (kept, dropped):
            (events,) = await seen(lambda run=run: history(client, run), lambda found: timeouts(found) >= 4)
        await until_note(kept, f"No worker is polling the queue '{tools.name}-a'")
        await dropped.cancel()
        assert [one.status for one in (await dropped.result()).steps] == ["skipped", "skipped"]
        async with Worker(box, queues=[f"{tools.name}-a"]):
            assert [one.attempts for one in (await kept.result()).steps] == [1, 1]
    assert sorted(effects) == ["charge 1 on -a", "look 1 on -a"]
    scheduled = [event.activity_task_scheduled_event_attributes for event in events]
    waits = [
        one.schedule_to_start_timeout.ToTimedelta().total_seconds()
        for one in scheduled
        if one.activity_type.name == "charge" and one.task_queue.name != tools.name
    ]
    assert waits[:2] == pytest.approx([0.3, 0.9])
    await replay(dropped, *await history(client, dropped))


@pytest.fixture(params=["named", "unnamed"])
def jobs(request, monkeypatch):
    """The jobs of release 0.1.0 do not name their toolbox."""
    if request.param == "unnamed":
        monkeypatch.setattr(RunRef, "model_copy", lambda self, update: self)


async def test_a_worker_leaves_another_toolbox_its_calls_and_the_run_says_that_it_waits(
    client, tools, shop, effects, jobs
):
    box = shop("-a")
    async with Worker(shop("-a", name=f"{tools.name}-other")), Worker(box, queues=[tools.name]):
        run = await client.start(
            Plan(steps=[step("pay", "charge"), step("see", "look"), step("tell", "mail")])
        )
        await until_note(run, f"No worker is polling the queue '{tools.name}-a (toolbox {tools.name})'")
        async with Worker(box, queues=[f"{tools.name}-a"]):
            assert [one.attempts for one in (await run.result()).steps] == [1, 1, 1]
    assert sorted(effects) == [f"{what} 1 on -a" for what in ("charge", "draft", "look", "mail")]


async def test_a_queue_may_have_the_name_of_another_toolbox(client, tools, shop, effects, jobs, monkeypatch):
    # An eager activity goes straight to the run's own worker, and the other would never be offered one.
    monkeypatch.setattr(temporal, "Worker", partial(temporal.Worker, disable_eager_activity_execution=True))
    plan = Plan(
        steps=[step("pay", "charge", for_each=list(range(24))), step("see", "look", after="pay")],
        max_parallel=4,
    )
    async with Worker(shop("main", name=f"{tools.name}-other")), Worker(shop(None)):
        run = await client.start(plan)
        assert (await run.result()).status == "completed"
    assert effects == ["charge 1 on main"] * 24 + ["look 1 on main"]
    (events,) = await history(client, run)
    scheduled = [event.activity_task_scheduled_event_attributes for event in events]
    redirected = {one.activity_type.name for one in scheduled if "toolbox" in one.task_queue.name}
    assert "charge" in redirected
    await replay(run, events)


async def test_the_doctor_does_not_count_the_workers_of_another_toolbox(settings, tools, shop, monkeypatch):
    async def verdict():
        checks = {check.name: check async for check in doctor.run_checks(None)}
        return checks["workers"].message

    box = shop("-a")
    monkeypatch.setattr(doctor, "load_project", lambda *_, **__: SimpleNamespace(tools=box, playbooks=None))
    monkeypatch.setattr(doctor, "check_model", AsyncMock(return_value=("skipped", "")))
    async with Worker(shop("-a", name=f"{tools.name}-other")), Worker(box, queues=[tools.name]):
        await seen(verdict, lambda message: message.startswith(f"No worker polls '{tools.name}-a'."))
        async with Worker(box, queues=[f"{tools.name}-a"]):
            await seen(verdict, lambda message: message.startswith("A worker polls"))


async def test_a_run_has_no_worker_while_only_another_toolbox_takes_activities_from_its_queue(
    client, tools, shop, monkeypatch
):
    # A real worker stays listed for a minute after it stops, so the run's own one gets a dead one's name.
    gone = f"{2**22 + 1}@{socket.gethostname()}"
    with monkeypatch.context() as patch:
        patch.setattr(temporal, "Worker", partial(temporal.Worker, identity=gone))
        async with Worker(shop(None)):
            run = await client.start(Plan(steps=[step("pay", "charge"), KEEP]))
            await run.wait()
    async with Worker(shop("main", name=f"{tools.name}-other")):
        await seen(lambda: is_polled(client._session, tools.name), bool)
        assert (await run.status()).notes[0].startswith(f"No worker is polling the queue '{tools.name}'.")
        async with asyncio.timeout(10):
            assert (await run.answer("sure", "yes")).outcome == "queued"
