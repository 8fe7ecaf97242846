"""Resets in Temporal, and set-ups that lose track of a run."""

import asyncio
from contextlib import suppress

import pytest
from temporalio.client import WorkflowExecutionStatus

import sagaplan.starter
from sagaplan import Plan, Worker
from sagaplan.client import reconciliation
from sagaplan.errors import Refused
from sagaplan.settings import Settings
from tests.support.fixtures import until
from tests.support.rig import Rig, seen
from tests.support.world import call, chain

TWO_WRITES = [call("first", "charge"), call("second", "reserve")]


@pytest.fixture
async def idle_rig(tmp_path, temporal_address):
    async with Rig(tmp_path, temporal_address) as rig:
        yield rig


@pytest.fixture
async def rig(idle_rig):
    async with Worker(idle_rig.tools, settings=idle_rig.settings, grace=0):
        yield idle_rig


async def after_each_reset(rig, run):
    await rig.closed(run)
    points = await rig.reset_points(run)
    assert len(points) > 1
    stories = []
    for point in points:
        await rig.reset(run, point)
        stories.append(await rig.closed(run))
    return stories


async def test_no_reset_of_a_completed_run_repeats_a_write(rig):
    run = await rig.start("done", chain(*TWO_WRITES, call("third", "ship")), result="${third}")

    for story in await after_each_reset(rig, run):
        assert story.steps("begin") == story.view.standing == ["first", "second", "third"]
        assert (story.view.status, story.view.result) == ("completed", "receipt for third")
        assert set(story.statuses.values()) == {"done"}
        assert [event.number for event in story.events] == list(range(1, story.view.last_event + 1))


async def keep_approving(run):
    """A reset sends the old approval again, which is refused if it comes before its request."""
    while True:
        await seen(run.status, lambda view: view.approvals)
        with suppress(Refused):
            await run.approve("pay", by="dana", args={"cents": 300})


async def test_no_reset_of_an_approved_run_repeats_its_write(rig):
    run = await rig.start("approved", [call("pay", "pay_out", cents=500)])
    approver = asyncio.create_task(keep_approving(run))

    stories = await after_each_reset(rig, run)

    approver.cancel()
    for story in stories:
        assert [act.data["cents"] for act in story.of("begin")] == [300]
        assert (story.view.status, story.view.approvals) == ("completed", [])
        assert story.view.step("pay").args["cents"] == 300


async def test_no_reset_of_a_compensated_run_repeats_a_write_or_a_compensation(rig):
    run = await rig.start("undone", chain(*TWO_WRITES, call("third", "ship", trouble="refuse")))

    for story in await after_each_reset(rig, run):
        assert story.steps("begin") == ["first", "second", "third"]
        assert story.steps("begin_undo") == ["second", "first"]
        assert (story.view.status, story.view.standing) == ("failed", [])
        assert "done" not in story.statuses.values()


async def test_a_reset_builds_nothing_on_writes_that_are_undone(rig):
    run = await rig.start("undone", chain(*TWO_WRITES, call("check", "verify"), call("last", "ship")))
    await run.result()
    rig.world.release(run.id)

    for story in await after_each_reset(rig, run):
        assert story.steps("begin") == ["first", "second"]
        assert (story.view.status, story.view.standing) == ("failed", [])


async def test_a_reset_cannot_complete_a_run_whose_writes_are_undone(rig):
    run = await rig.start("undone", chain(*TWO_WRITES, call("check", "verify")))
    await run.result()
    rig.world.release(run.id)

    for story in await after_each_reset(rig, run):
        assert (story.view.status, story.view.standing) == ("failed", [])
        assert "done" not in (story.statuses["first"], story.statuses["second"])


async def test_a_reset_of_a_retried_run_leaves_the_writes_to_the_retry(rig):
    steps = chain(call("first", "charge"), call("check", "verify"), call("last", "ship"))
    run = await rig.start("retried", steps, on_failure="continue")
    await run.result()
    retry = await run.retry()
    for one in (run, retry):
        rig.world.release(one.id)
    await retry.result()

    for story in await after_each_reset(rig, run):
        assert story.view.status == "failed"
        assert story.steps("begin") == ["first"]


async def test_a_reset_does_not_repeat_a_write_whose_outcome_is_unknown(rig):
    run = await rig.start("unknown", [call("write", "ship", trouble="crash")], on_failure="continue")

    for story in await after_each_reset(rig, run):
        assert story.steps("begin") == story.view.standing == ["write"]
        assert story.statuses == {"write": "unknown"}


async def test_a_reset_does_not_order_a_persons_retry_a_second_time(rig):
    run = await rig.start("ordered", [call("write", "ship", trouble="refuse")], on_failure="pause")
    attention = await until(run, "attention_needed")
    point = (await rig.reset_points(run))[-1]
    await run.resolve("write", "retry")
    again = await until(run, "attention_needed", after=attention.number)

    await rig.reset(run, point)

    await until(run, "attention_needed", after=again.number)
    assert len(rig.world.acts(run.id, "begin")) == 2


async def test_a_reset_in_the_middle_of_a_write_waits_for_that_attempt(rig):
    run = await rig.start("running", [call("write", "ship", hold="write")])
    await rig.until(run, "effect", "write")
    started = await until(run, "step_started")

    await rig.reset(run, (await rig.reset_points(run))[0])
    await until(run, "step_started", after=started.number)
    rig.world.release(run.id)

    story = await rig.closed(run)
    assert (story.view.status, story.view.step("write").result) == ("completed", "receipt for write")
    assert story.steps("begin") == ["write"]


@pytest.fixture
async def orphan(rig, monkeypatch):
    """The plan of the run `rig.queue`, whose client died between the row and the workflow."""

    async def die(*_):
        raise ConnectionAbortedError

    plan = Plan.model_validate({"steps": TWO_WRITES[:1]})
    with monkeypatch.context() as patch, pytest.raises(ConnectionAbortedError):
        patch.setattr(sagaplan.starter, "launch", die)
        await rig.client.start(plan, id=rig.queue)
    return plan


async def test_starting_again_launches_the_run_of_a_client_that_died(rig, orphan):
    runs = await asyncio.gather(*(rig.client.start(orphan, id=rig.queue) for _ in range(3)))

    story = await rig.closed(runs[0])
    assert (story.view.status, story.steps("begin")) == ("completed", ["first"])


async def test_a_reader_launches_the_run_of_a_client_that_died(rig, orphan, monkeypatch):
    monkeypatch.setattr(reconciliation, "_LAUNCH_SECONDS", 0)

    view = await seen(rig.client.run(rig.queue).status, lambda view: view.ended)

    assert view.status == "completed"
    assert len(rig.world.acts(rig.queue, "begin")) == 1


async def test_a_worker_on_another_store_runs_nothing_and_the_status_says_why(idle_rig, tmp_path):
    rig = idle_rig
    elsewhere = Settings.load(home=tmp_path / "elsewhere", temporal_address=rig.settings.temporal_address)
    run = await rig.start("astray", TWO_WRITES[:1])

    async with Worker(rig.tools, settings=elsewhere, grace=0):
        await seen(run.status, lambda view: any("another store" in note for note in view.notes))
    assert rig.world.acts() == []
    assert (
        await rig.temporal.get_workflow_handle(run.id).describe()
    ).status is WorkflowExecutionStatus.RUNNING

    async with Worker(rig.tools, settings=rig.settings, grace=0):
        assert (await run.result()).status == "completed"
    assert len(rig.world.acts(run.id, "begin")) == 1
