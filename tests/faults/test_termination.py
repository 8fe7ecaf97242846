"""A workflow that is terminated in Temporal, while its writes and events are on their way."""

import asyncio
import threading

import pytest

from sagaplan import Worker
from sagaplan.activities import writes
from sagaplan.activities.event_writer import EventWriter
from sagaplan.errors import Refused
from sagaplan.store import liveness
from tests.support.rig import Rig, eventually
from tests.support.world import call, chain


@pytest.fixture
async def idle_rig(tmp_path, temporal_address, database_url):
    async with Rig(tmp_path, temporal_address, database_url) as rig:
        yield rig


@pytest.fixture
async def rig(idle_rig):
    async with Worker(idle_rig.tools, settings=idle_rig.settings, grace=0):
        yield idle_rig


async def test_a_terminated_run_reads_failed_with_its_writes_standing(rig):
    steps = chain(call("first", "charge"), call("second", "charge", hold="write"), call("third", "charge"))
    run = await rig.start("terminated", steps)
    await rig.until(run, "effect", "second")

    await rig.temporal.get_workflow_handle(run.id).terminate()

    story = await rig.closed(run)
    assert story.ending == ("failed", "TERMINATED")
    assert story.view.standing == ["first", "second"]
    assert story.statuses == {"first": "done", "second": "unknown", "third": "skipped"}
    assert story.of("begin_undo") == story.log_faults() == []
    with pytest.raises(Refused, match="'second' is unknown"):
        await run.retry()
    rig.world.release(run.id)


@pytest.mark.parametrize("items", [None, [1]], ids=["step", "item"])
async def test_a_terminated_run_s_log_is_whole_although_its_last_events_come_late(rig, monkeypatch, items):
    record, may_arrive, arrived = EventWriter.record, threading.Event(), threading.Event()
    late = "second[0]" if items else "second"

    async def record_late(self, run, events):
        if is_late := any(event.step == late for _, event in events):
            await eventually(may_arrive.is_set)
        await record(self, run, events)
        if is_late:
            arrived.set()

    monkeypatch.setattr(EventWriter, "record", record_late)
    second = call("second", "charge", cents=7, hold="write") | ({"for_each": items} if items else {})
    run = await rig.start("terminated", chain(call("first", "charge"), second))
    await rig.until(run, "effect", late)

    await rig.temporal.get_workflow_handle(run.id).terminate()

    story = await rig.closed(run)
    assert (story.view.standing, story.log_faults()) == (["first", late], [])
    assert (story.view.step(late).status, story.view.step(late).args["cents"]) == ("unknown", 7)
    assert story.statuses["second"] == ("failed" if items else "unknown")
    may_arrive.set()
    await eventually(arrived.is_set)
    assert (await rig.story(run)).events == story.events
    rig.world.release(run.id)


async def test_no_write_begins_once_its_run_has_been_recorded_as_terminated(rig, monkeypatch):
    write, on_its_way, may_go_on = writes.write, threading.Event(), threading.Event()
    outcomes = []

    async def write_late(*arguments):
        on_its_way.set()
        await eventually(may_go_on.is_set)
        outcomes.append(await write(*arguments))
        return outcomes[0]

    monkeypatch.setattr(writes, "write", lambda *arguments: asyncio.shield(write_late(*arguments)))
    run = await rig.start("terminated", [call("only", "charge")])
    await eventually(on_its_way.is_set)
    await rig.temporal.get_workflow_handle(run.id).terminate()
    assert (await rig.closed(run)).view.standing == []

    may_go_on.set()

    await eventually(lambda: outcomes)
    assert (outcomes[0].status, rig.world.acts(run.id)) == ("stopped", [])


async def test_a_terminated_run_s_write_cannot_be_resolved_while_it_runs(rig):
    run = await rig.start("terminated", [call("only", "charge", hold="write")])
    await rig.until(run, "effect", "only")
    await rig.temporal.get_workflow_handle(run.id).terminate()
    await rig.closed(run)

    with pytest.raises(Refused, match="still running 'only'"):
        await run.resolve("only", "fail")

    rig.world.release(run.id)
    while await rig.client._session.store.read(liveness.running_attempts, run.id):
        await asyncio.sleep(0.05)
    assert (await (await run.retry()).result()).status == "completed"
    assert len(rig.world.acts(what="begin")) == 1


@pytest.mark.slow
async def test_a_terminated_run_s_write_can_be_resolved_once_its_worker_is_dead(idle_rig):
    rig, worker = idle_rig, idle_rig.worker()
    await worker.start()
    run = await rig.start("terminated", [call("only", "charge", hold="write")])
    await rig.until(run, "effect", "only")
    await rig.temporal.get_workflow_handle(run.id).terminate()
    worker.kill()
    await rig.closed(run)

    assert (await run.resolve("only", "done")).outcome == "accepted"
    assert (await run.status()).step("only").status == "done"
