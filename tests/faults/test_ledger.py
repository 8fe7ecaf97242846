"""Interleavings that no kill can be aimed at: rivals for one claim, lost commits, and the dead who wake."""

import asyncio
import itertools
import threading
from contextlib import contextmanager

import pytest
from sqlalchemy.exc import OperationalError

from sagaplan import Worker
from sagaplan.activities import leases
from sagaplan.engine.values import Failure, Value
from sagaplan.settings import Settings
from sagaplan.store import core, ledger, runs
from sagaplan.store.ledger import ClaimRequest, Entry, Granted, Running
from tests.support.rig import Rig
from tests.support.world import call, chain

RECEIPT = Value(data="receipt")


@pytest.fixture
async def store(database_url):
    store = await core.Store.open(Settings.load(database_url=database_url))
    await store.write(runs.create, runs.RunRow(id="run", salt="salt", queue="queue", fingerprint=""))
    yield store
    store.close()


def ticket(holder, phase="write", *, repeatable=False, order=0):
    wanted = Entry(key="key", phase=phase, run="run", call="charge")
    return ClaimRequest(wanted, holder, execution="one", attempts=3, repeatable=repeatable, order=order)


async def claim(store, bid, dead=None):
    return await store.write(ledger.claim, bid, None, dead)


async def bury(store, rival):
    """Let `frozen` begin a write, and a rival take it for dead."""
    await claim(store, ticket("frozen"))
    return await claim(store, rival, Running("frozen", 0))


async def test_of_many_rivals_one_is_granted_the_attempt(store):
    answers = await asyncio.gather(*(claim(store, ticket(f"rival-{number}")) for number in range(16)))

    assert sorted(type(answer).__name__ for answer in answers) == ["Granted"] + ["Running"] * 15


async def test_a_claim_that_beat_since_it_was_last_seen_is_not_taken_for_dead(store):
    await claim(store, ticket("slow"))
    seen = await claim(store, ticket("undoer", "undo"))
    await store.write(ledger.beat, [("key", "slow")])

    assert isinstance(await claim(store, ticket("undoer", "undo"), seen), Running)


async def test_a_write_that_finishes_late_is_not_run_again_even_on_a_persons_order(store):
    assert (await bury(store, ticket("rival"))).status == "unknown"

    await store.write(ledger.succeed, ticket("frozen"), RECEIPT, {})

    outcome = await claim(store, ticket("ordered", order=1))
    assert (outcome.status, outcome.value) == ("done", RECEIPT)


async def test_a_write_that_finishes_after_a_person_denied_it_is_listed_as_standing(store):
    await bury(store, ticket("rival"))
    await store.write(ledger.resolve, ticket("person").wanted, happened=False)
    assert await store.read(ledger.standing, ["run"]) == []

    await store.write(ledger.succeed, ticket("frozen"), RECEIPT, {})

    assert [entry.call for entry in await store.read(ledger.standing, ["run"])] == ["charge"]


async def test_a_write_that_finishes_late_leaves_no_doubt_and_its_retry_is_waited_for(store):
    retry = ticket("retry", repeatable=True)
    assert isinstance(await bury(store, retry), Granted)

    await store.write(ledger.succeed, ticket("frozen"), RECEIPT, {})

    assert await claim(store, ticket("undoer", "undo")) == Running("retry", 0)
    outcome = await store.write(
        ledger.fail, retry, Failure.of("TOOL_FAILED", "No."), outcome_unknown=True, final=False
    )
    assert (outcome.status, await store.read(ledger.unknown_outcomes, ["run"])) == ("done", [])


async def test_a_grant_is_renewed_only_until_its_attempt_is_taken_for_dead(store):
    granted = await claim(store, ticket("slow"))
    seen = await claim(store, ticket("rival"))
    assert await store.write(ledger.renew, ticket("slow"), granted) == granted
    seen = await claim(store, ticket("rival"), seen)
    assert isinstance(seen, Running)

    await claim(store, ticket("rival"), seen)

    assert await store.write(ledger.renew, ticket("slow"), granted) is None


@pytest.mark.parametrize("ending", ["success", "unknown", "refusal"])
async def test_a_compensation_is_doubted_if_its_write_may_have_landed_after_it(store, ending):
    await bury(store, undoer := ticket("undoer", "undo", repeatable=True))
    await store.write(ledger.succeed, undoer, None, {})

    if ending == "success":
        await store.write(ledger.succeed, ticket("frozen"), RECEIPT, {})
    else:
        error, unknown = Failure.of("TOOL_FAILED", "No."), ending == "unknown"
        await store.write(ledger.fail, ticket("frozen"), error, outcome_unknown=unknown, final=True)

    assert len(await store.read(ledger.standing, ["run"])) == (ending != "refusal")


async def test_a_compensation_during_which_its_write_ends_runs_again_with_the_result(store):
    await bury(store, undoer := ticket("undoer", "undo", repeatable=True))
    await store.write(ledger.succeed, ticket("frozen"), RECEIPT, {})

    assert await store.write(ledger.succeed, undoer, None, {}) is None

    assert (await claim(store, again := ticket("again", "undo", repeatable=True))).write.result == RECEIPT
    assert (await store.write(ledger.succeed, again, None, {})).status == "done"
    assert await store.read(ledger.standing, ["run"]) == []


async def test_a_record_that_is_only_sent_again_casts_no_doubt_on_the_compensation(store):
    for bid in (ticket("writer"), ticket("undoer", "undo")):
        await claim(store, bid)
        await store.write(ledger.succeed, bid, None, {})

    await store.write(ledger.succeed, ticket("writer"), None, {})

    assert await store.read(ledger.standing, ["run"]) == []


def test_claims_are_still_renewed_after_an_unforeseen_error(monkeypatch):
    tries, renewed = itertools.count(), threading.Event()

    class Demoted:
        def now(self, work, *, write):
            if next(tries) == 0:
                raise RuntimeError("cannot execute UPDATE in a read-only transaction")
            renewed.set()

    monkeypatch.setattr(leases, "BEAT_SECONDS", 0.01)
    with leases.Leases(Demoted()).holding("key", "holder"):
        assert renewed.wait(30)


async def test_commits_whose_answers_are_lost_repeat_no_write_and_no_event(
    tmp_path, temporal_address, monkeypatch
):
    real, commits = core.transaction, itertools.count()

    @contextmanager
    def losing_every_other_answer(engine, *, write):
        with real(engine, write=write) as connection:
            yield connection
        if write and next(commits) % 2:
            raise OperationalError("COMMIT", None, ConnectionResetError("The line dropped."))

    async with Rig(tmp_path, temporal_address) as rig:
        steps = chain(call("first", "charge", trouble="flaky"), call("second", "charge", trouble="crash"))
        run = await rig.start("lossy", steps)
        monkeypatch.setattr(core, "transaction", losing_every_other_answer)
        async with Worker(rig.tools, settings=rig.settings, grace=0):
            story = await rig.closed(run)

    assert story.steps("begin") == ["first", "first", "second"]
    assert story.steps("begin_undo") == ["second", "first"]
    assert (story.ending, story.view.standing, story.log_faults()) == (("failed", "TOOL_FAILED"), [], [])
