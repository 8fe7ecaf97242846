"""A workflow that is terminated in Temporal, while its writes and events are on their way."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from sagaplan import ToolError, Worker
from sagaplan.activities import writes
from sagaplan.activities.event_writer import EventWriter
from sagaplan.client import reconciliation
from sagaplan.errors import Refused
from sagaplan.store import liveness, queries, runs
from tests.support.fixtures import until
from tests.support.rig import Rig, eventually, seen
from tests.support.world import call, chain


@pytest.fixture
async def idle_rig(tmp_path, temporal_address, database_url):
    async with Rig(tmp_path, temporal_address, database_url) as rig:
        yield rig


@pytest.fixture
async def rig(idle_rig):
    async with Worker(idle_rig.tools, settings=idle_rig.settings, grace=0):
        yield idle_rig


@pytest.fixture
def late_events(monkeypatch):
    """Hold back each batch of events that tells of the call `about`, until `may_arrive` is set."""
    record = EventWriter.record
    late = SimpleNamespace(about=None, may_arrive=threading.Event(), arrived=threading.Event())

    async def record_late(self, run, events):
        if is_late := late.about and any(event.step == late.about for _, event in events):
            await eventually(late.may_arrive.is_set)
        await record(self, run, events)
        if is_late:
            late.arrived.set()

    monkeypatch.setattr(EventWriter, "record", record_late)
    return late


async def writes_have_ended(rig, run):
    async def running():
        return await rig.client._session.store.read(liveness.running_attempts, run.id)

    await seen(running, lambda attempts: not attempts)


async def test_a_terminated_run_reads_failed_with_its_writes_standing(rig):
    steps = chain(call("first", "charge"), call("second", "charge", hold="write"), call("third", "charge"))
    run = await rig.start("terminated", steps)
    await rig.until(run, "effect", "second")
    await until(run, "step_started", "second")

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
async def test_a_terminated_run_s_log_is_whole_although_its_last_events_come_late(rig, late_events, items):
    late = late_events.about = "second[0]" if items else "second"
    second = call("second", "charge", cents=7, hold="write") | ({"for_each": items} if items else {})
    run = await rig.start("terminated", chain(call("first", "charge"), second))
    await rig.until(run, "effect", late)
    await until(run, "step_started", "first")

    await rig.temporal.get_workflow_handle(run.id).terminate()

    story = await rig.closed(run)
    assert (story.view.standing, story.log_faults()) == (["first", late], [])
    assert (story.view.step(late).status, story.view.step(late).args["cents"]) == ("unknown", 7)
    assert story.statuses["second"] == ("failed" if items else "unknown")
    late_events.may_arrive.set()
    await eventually(late_events.arrived.is_set)
    assert (await rig.story(run)).events == story.events
    rig.world.release(run.id)


@pytest.mark.parametrize(
    ("steps", "late"),
    [
        ([call("pay", "charge", hold="write")], "pay"),
        (chain(call("see", "look"), call("pay", "charge", hold="write") | {"for_each": [1]}), "pay[0]"),
    ],
    ids=["its plan", "the list of its for_each"],
)
async def test_a_run_is_not_retried_if_its_termination_may_have_lost(rig, late_events, steps, late):
    late_events.about = late
    run = await rig.start("terminated", steps)
    await rig.until(run, "effect", late)
    await rig.temporal.get_workflow_handle(run.id).terminate()
    await rig.closed(run)
    late_events.may_arrive.set()
    rig.world.release(run.id)
    await writes_have_ended(rig, run)

    with pytest.raises(Refused, match="could repeat a write") as refusal:
        await run.retry()

    assert (refusal.value.code, (await run.status()).standing) == ("NOT_RETRYABLE", [late])


async def test_a_run_that_is_reset_while_its_termination_is_being_recorded_goes_on(rig, monkeypatch):
    run = await rig.start("reset", [call("see", "look", hold=True)])
    await until(run, "step_started", "see")
    point, handle = (await rig.reset_points(run))[0], rig.temporal.get_workflow_handle(run.id)
    logged = await rig.client._session.store.read(runs.progress, run.id)
    await handle.terminate()
    describe = reconciliation._describe

    async def describe_then_reset(session, name):
        monkeypatch.setattr(reconciliation, "_describe", describe)
        closed = await describe(session, name)
        await rig.reset(run, point)
        await seen(lambda: session.store.read(runs.progress, name), lambda now: now != logged)
        return closed

    monkeypatch.setattr(reconciliation, "_describe", describe_then_reset)

    status = (await run.status()).status

    rig.world.release(run.id)
    assert (status, (await rig.closed(run)).ending) == ("running", ("completed", None))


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
    await until(run, "step_started", "only")
    await rig.temporal.get_workflow_handle(run.id).terminate()
    await rig.closed(run)

    with pytest.raises(Refused, match="Wait if a worker is still running it"):
        await run.retry()
    with pytest.raises(Refused, match="still running 'only'"):
        await run.resolve("only", "fail")

    rig.world.release(run.id)
    await writes_have_ended(rig, run)
    assert (await (await run.retry()).result()).status == "completed"
    assert len(rig.world.acts(what="begin")) == 1


@pytest.mark.parametrize(
    ("trouble", "status", "result"), [("none", "done", "receipt for only"), ("crash", "unknown", None)]
)
async def test_a_write_that_ends_after_the_termination_shows_how(rig, trouble, status, result):
    run = await rig.start("terminated", [call("only", "charge", hold="write", trouble=trouble)])
    await rig.until(run, "effect", "only")
    await until(run, "step_started", "only")
    await rig.temporal.get_workflow_handle(run.id).terminate()
    assert (await rig.closed(run)).statuses == {"only": "unknown"}

    rig.world.release(run.id)
    await writes_have_ended(rig, run)

    view = await run.status()
    assert (view.step("only").status, view.step("only").result, view.standing) == (status, result, ["only"])
    assert await rig.client._session.store.read(queries.step_view, run.id, "only") == view.step("only")


async def test_a_write_that_is_refused_after_the_termination_shows_as_failed(start, client, tools):
    began, release = threading.Event(), threading.Event()

    @tools.write(approval=False)
    def charge() -> None:
        began.set()
        release.wait()
        raise ToolError("Declined.")

    run = await start([call("only", "charge")])
    await eventually(began.is_set)
    await until(run, "step_started", "only")
    await (await client._session.handle(run.id)).terminate()
    assert (await run.status()).step("only").status == "unknown"

    release.set()

    await seen(run.status, lambda view: not view.standing)
    only = (await run.status()).step("only")
    assert (only.status, only.error.message) == ("failed", "Declined.")


async def test_a_compensation_that_ends_after_the_termination_shows_as_done(rig):
    run = await rig.start("terminated", chain(call("pay", "charge", hold="undo"), call("check", "verify")))
    await rig.until(run, "begin_undo", "pay")
    await until(run, "compensation_started", "pay")
    await rig.temporal.get_workflow_handle(run.id).terminate()
    assert (await rig.closed(run)).statuses["pay"] == "compensation_failed"
    with pytest.raises(Refused, match=r"whether the compensation took effect \(done\)"):
        await run.retry()

    rig.world.release(run.id)
    await writes_have_ended(rig, run)

    view = await run.status()
    assert (view.step("pay").status, view.step("pay").error, view.standing) == ("compensated", None, [])


@pytest.mark.slow
async def test_a_terminated_run_s_write_can_be_resolved_once_its_worker_is_dead(idle_rig):
    rig, worker = idle_rig, idle_rig.worker()
    await worker.start()
    run = await rig.start("terminated", [call("only", "charge", hold="write")])
    await rig.until(run, "effect", "only")
    await until(run, "step_started", "only")
    await rig.temporal.get_workflow_handle(run.id).terminate()
    worker.kill()
    await rig.closed(run)

    answer = await run.resolve("only", "done")
    assert (answer.outcome, answer.message) == ("accepted", "Resolved 'only': done. The write took effect.")
    assert (await run.status()).step("only").status == "done"
