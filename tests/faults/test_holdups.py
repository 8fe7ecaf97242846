"""A run that the store holds up says why, and goes on once the store is well again."""

import asyncio
from dataclasses import replace

import pytest

from sagaplan import Worker
from sagaplan.store import ledger
from sagaplan.store.ledger import Granted, Running
from tests.support.proxy import Proxy
from tests.support.rig import Rig, eventually, seen
from tests.support.troubles import hanging, locked_file, locked_rows, read_only
from tests.support.world import call, chain

pytestmark = pytest.mark.slow


async def held_up(rig, trouble, saying):
    """A write ends during the trouble, and another must follow it."""
    run = await rig.start("held", chain(call("first", "ship", hold="write"), call("second", "ship")))
    await rig.until(run, "effect", "first")
    with trouble:
        rig.world.release(run.id)
        await seen(run.status, lambda view: any(saying in note for note in view.notes))
        log = rig.world.folder / "workers.log"
        await eventually(lambda: f"Run {run.id} waits for the store. Cannot use" in log.read_text())
    story = (await rig.stories())["held"]

    assert (story.ending, story.view.notes) == (("completed", None), [])
    assert story.steps("begin") == ["first", "second"]
    assert story.log_faults() == []


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
@pytest.mark.parametrize(
    ("trouble", "saying"),
    [(read_only, "It is read-only"), (locked_rows, "holds a lock"), (hanging, "Cannot use the store")],
)
async def test_a_run_says_what_ails_postgres(
    tmp_path, temporal_address, database_url, monkeypatch, trouble, saying
):
    with Proxy(database_url) as proxy:
        async with Rig(tmp_path, temporal_address, database_url) as rig:
            monkeypatch.setenv("SAGAPLAN_STORE_TIMEOUT", "6")
            await rig.worker(database_url=proxy.url).start()

            await held_up(rig, trouble(proxy if trouble is hanging else database_url), saying)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_a_run_says_that_its_file_is_locked(tmp_path, temporal_address, database_url, monkeypatch):
    async with Rig(tmp_path, temporal_address, database_url) as rig:
        monkeypatch.setenv("SAGAPLAN_STORE_TIMEOUT", "3")
        await rig.worker().start()

        await held_up(rig, locked_file(database_url), "holds a lock")


@pytest.mark.parametrize("given_up", [False, True])
async def test_a_worker_that_stalls_after_its_claim_writes_only_if_it_still_holds_it(
    tmp_path, temporal_address, monkeypatch, given_up
):
    claim = ledger.claim

    def claimed_long_ago(connection, request, refusal, dead):
        answer = claim(connection, request, refusal, dead)
        if not isinstance(answer, Granted):
            return answer
        if given_up:
            claim(connection, replace(request, holder="rival"), None, Running(request.holder, 0))
        return replace(answer, at=0)

    monkeypatch.setattr(ledger, "claim", claimed_long_ago)
    async with Rig(tmp_path, temporal_address) as rig, Worker(rig.tools, settings=rig.settings):
        await rig.start("stalled", [call("write", "ship")])
        story = (await rig.stories())["stalled"]

    expected = ("needs_attention", []) if given_up else ("completed", ["write"])
    assert (story.view.status, story.steps("begin")) == expected


@pytest.mark.timeout(400)
async def test_the_write_of_a_frozen_worker_is_not_repeated_when_it_wakes(
    tmp_path, temporal_address, postgres
):
    postgres.start()
    async with Rig(tmp_path, temporal_address, postgres.new_database()) as rig:
        frozen, other = rig.worker(), rig.worker()
        await frozen.start()
        run = await rig.start("frozen", chain(call("first", "ship", hold="write"), call("second", "ship")))
        await rig.until(run, "effect", "first")
        frozen.freeze()
        await other.start()
        # Its open polls swallow tasks for up to a minute.
        assert (await run.wait()).attention == ["first"]
        rig.world.release(run.id)
        frozen.thaw()
        key = rig.world.acts(run.id, "effect")[0].key
        while not await rig.client._session.store.read(ledger.finished, key):
            await asyncio.sleep(0.1)

        await run.resolve("first", "retry", by="dana")
        await run.result()

        assert (await rig.story(run)).steps("begin") == ["first", "second"]
