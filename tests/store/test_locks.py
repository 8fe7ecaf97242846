"""The lines for locks, in real databases."""

import asyncio
import itertools
import random
from collections import Counter

import pytest
from sqlalchemy import func, select

from sagaplan.engine.commands import LockClaim, Outcome
from sagaplan.settings import Settings
from sagaplan.store import ledger, liveness, locks, pruning, runs, tables
from sagaplan.store.core import Store

NOTHING = frozenset()


class Lines:
    def __init__(self, store):
        self.store, self.clock = store, itertools.count(1)

    async def sync(self, run, *, at=None, **claims):
        await self.store.write(runs.create, runs.RunRow(id=run, salt=run, queue="q", fingerprint=run))
        listed = [LockClaim(id=name, call=name, names=list(names)) for name, names in claims.items()]
        return await self.store.write(locks.sync, run, listed, at or next(self.clock), "default")

    async def attempt(self, run, key, execution="first"):
        wanted = ledger.Entry(key=key, phase="write", run=run, call=key)
        request = ledger.ClaimRequest(wanted, key, execution, attempts=1, repeatable=False, order=0)
        return await self.store.write(ledger.claim, request, None, None)


@pytest.fixture
async def lines(database_url):
    store = await Store.open(Settings.load(database_url=database_url))
    yield Lines(store)
    store.close()


async def test_a_claim_gets_all_its_names_at_once_and_nobody_overtakes_it(lines):
    await lines.sync("r1", one="a")
    await lines.sync("r2", one="b")

    assert (await lines.sync("r3", both="ab")).waiting == {
        "both": "Step 'one' of run 'r1' holds the lock 'a'."
    }
    assert (await lines.sync("r1")).unblocked == set()
    late = await lines.sync("r4", late="a", free=["\0" + "c" * 4000])
    assert late.waiting == {"late": "Step 'both' of run 'r3' is next in line for the lock 'a'."}
    assert (await lines.sync("r2")).unblocked == {"r3"}
    assert list((await lines.sync("r3", both="ab", again="a")).waiting) == ["again"]
    assert (await lines.sync("r3", again="a")).unblocked == {"r4"}


async def test_a_late_word_does_not_undo_a_newer_one(lines):
    await lines.sync("r1", at=20, new="a")

    assert await lines.sync("r1", at=10) is None
    assert await lines.store.write(locks.release_ended, "r1", 10) == set()
    assert await lines.store.write(locks.evict, "r1", "before-the-reset", 10, NOTHING) is None
    assert (await lines.sync("r2", step="a")).blockers == {"r1"}

    assert await lines.store.write(locks.release_ended, "r1", 30) == {"r2"}
    assert await lines.sync("r1", at=30, new="b") is None


async def test_a_closed_run_keeps_its_locks_while_it_writes_and_begins_no_other_write(lines):
    await lines.sync("r1", step="a")
    await lines.sync("r2", step="a")
    await lines.attempt("r1", "running")
    watched = await lines.store.read(liveness.running_attempts, "r1")
    await lines.store.write(ledger.beat, [("running", "running")])

    await lines.store.write(locks.release_ended, "r1", 40)
    assert await lines.store.write(locks.evict, "r1", "first", 50, watched) is None
    assert (await lines.sync("r2", step="a")).waiting

    dead = await lines.store.read(liveness.running_attempts, "r1")
    assert await lines.store.write(locks.evict, "r1", "first", 50, dead) == {"r2"}
    assert await lines.attempt("r1", "on-its-way") == Outcome(status="stopped")
    assert isinstance(await lines.attempt("r1", "on-its-way", "after-a-reset"), ledger.Granted)


async def test_a_run_that_temporal_does_not_know_is_gone_unless_it_is_of_another_namespace(lines):
    await lines.sync("r1", step="a")

    assert await lines.store.read(locks.is_gone, "r1", "default")
    assert not await lines.store.read(locks.is_gone, "r1", "another")


async def test_a_prune_takes_a_terminated_runs_claims_with_it(lines):
    await lines.sync("r1", step="a")
    await lines.sync("r2", step="a")
    await lines.store.write(runs.amend, "r1", status="failed", ended_at=1)

    assert (await asyncio.to_thread(pruning.prune, lines.store, 2)).runs == 1
    assert (await lines.sync("r2", step="a")).waiting == {}


async def test_runs_that_race_never_share_a_name_and_every_wait_is_woken(lines):
    held, woken = Counter(), {f"r{number}": asyncio.Event() for number in range(8)}

    async def sync(run, **claims):
        synced = await lines.sync(run, **claims)
        for other in synced.unblocked:
            woken[other].set()
        return synced

    async def work(run):
        chance = random.Random(run)
        for _ in range(8):
            names = chance.sample("abcd", chance.randint(1, 3))
            while (await sync(run, step=names)).waiting:
                await woken[run].wait()
                woken[run].clear()
            held.update(names)
            assert not (await sync(run, step=names)).waiting
            assert max(held.values()) == 1
            held.subtract(names)
            await sync(run)

    await asyncio.wait_for(asyncio.gather(*map(work, woken)), 60)
    count = select(func.count()).select_from(tables.lock_claims)
    assert await lines.store.read(lambda connection: connection.scalar(count)) == 0


async def test_a_turn_costs_no_more_in_a_long_line(tmp_path):
    store = await Store.open(Settings.load(database_url=f"sqlite:///{tmp_path / 'store.db'}"))

    def instructions(connection, length):
        name, counted = f"line-{length}", itertools.count()
        claims = [LockClaim(id="step", call="step", names=[name])]
        for run in (f"{name}-{number}" for number in range(length)):
            runs.create(connection, runs.RunRow(id=run, salt=run, queue="q", fingerprint=run))
            locks.sync(connection, run, claims, 1, "default")
        sqlite = connection.connection.driver_connection
        sqlite.set_progress_handler(lambda: next(counted) < 0, 1)
        assert locks.sync(connection, f"{name}-0", [], 2, "default").unblocked == {f"{name}-1"}
        assert locks.sync(connection, f"{name}-{length - 1}", claims, 2, "default").waiting
        sqlite.set_progress_handler(None, 1)
        return next(counted)

    assert await store.write(instructions, 5) * 1.2 > await store.write(instructions, 200)
    store.close()
