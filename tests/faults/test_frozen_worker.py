"""A worker that stands still for so long that it is taken for dead, and then wakes."""

import asyncio

import pytest

from sagaplan.store import ledger
from sagaplan.store.core import Store
from tests.support.fixtures import until
from tests.support.rig import PATIENCE_SECONDS, Rig
from tests.support.world import call, chain


async def finished(store, key):
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not await store.read(ledger.finished, key):
            await asyncio.sleep(0.1)


async def play(rig):
    async with rig:
        sleeper, other = rig.worker(), rig.worker()
        await sleeper.start()
        runs = ship, charge = [
            await rig.start(tool, chain(call("write", tool, hold="write"), call("later", "reserve")))
            for tool in ("ship", "charge")
        ]
        for run in runs:
            await rig.until(run, "effect", "write")
        store = await Store.open(rig.settings)
        # While the store's write lock is taken, the sleeper cannot be frozen with it in hand.
        await store.write(lambda _: sleeper.freeze())
        await other.start()
        await until(ship, "attention_needed")
        await charge.result()
        for run in runs:
            rig.world.release(run.id)
        sleeper.thaw()
        for run in runs:
            await finished(store, rig.world.acts(run.id, "begin")[0].key)
        store.close()
        await ship.resolve("write", "retry")
        await until(ship, "step_started", "later")
        return await rig.stories()


@pytest.fixture(scope="module")
def stories(tmp_path_factory, temporal_address):
    return asyncio.run(play(Rig(tmp_path_factory.mktemp("frozen"), temporal_address)))


def test_a_write_that_finishes_late_is_not_run_again_even_on_a_persons_order(stories):
    story = stories["ship"]

    assert story.ending == ("completed", None)
    assert story.steps("begin") == ["write", "later"]
    assert story.view.step("write").result == "receipt for write"


def test_a_write_that_finishes_after_its_compensation_does_not_revive_the_run(stories):
    story = stories["charge"]

    assert story.ending == ("failed", "WORKER_LOST")
    assert [(act.step, act.data["result"]) for act in story.of("undo")] == [("write", None)]
    assert (story.steps("begin"), story.view.standing) == (["write"], [])
