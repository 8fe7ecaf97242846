"""Turns and the line for them, in real databases. Time passes by moving what is stored into the past."""

import asyncio

import pytest

from sagaplan.plan.rates import Rate
from sagaplan.settings import Settings
from sagaplan.store import rates, runs
from sagaplan.store.core import Store
from sagaplan.store.tables import rate_turns, rate_waits

HOUR = 3600


@pytest.fixture
async def store(database_url, monkeypatch):
    for name in ("SOON_SECONDS", "LEASE_SECONDS", "_PLACE_SECONDS"):
        monkeypatch.setattr(rates, name, 600)
    store = await Store.open(Settings.load(database_url=database_url))
    await store.write(runs.create, runs.RunRow(id="run", salt="s", queue="q", fingerprint="f"))
    yield store
    store.close()


def request(call, rate="1/h", toolbox="shop", tool="pay"):
    return rates.TurnRequest(toolbox, tool, Rate.parse(rate), "run", call, holder=call)


async def gets_turn(store, *args, **kwargs):
    return await store.write(rates.ask, request(*args, **kwargs)) == 0


def let_pass(connection, seconds):
    connection.execute(rate_turns.update().values(free_at=rate_turns.c.free_at - seconds))
    times = {name: rate_waits.c[name] - seconds for name in ("since", "due_at")}
    connection.execute(rate_waits.update().values(times))


async def test_calls_at_once_get_only_the_turns_of_their_own_tool(store):
    assert sum(await asyncio.gather(*(gets_turn(store, f"c{n}", "3/h") for n in range(20)))) == 3
    assert await gets_turn(store, "x", tool="refund") and await gets_turn(store, "x", toolbox="bank")


async def test_a_turn_comes_free_a_period_after_it_is_counted_or_its_lease_ends(store):
    assert await gets_turn(store, "a") and await gets_turn(store, "a")
    await store.write(let_pass, HOUR)
    assert not await gets_turn(store, "b")
    await store.write(rates.count, request("a"))
    await store.write(let_pass, HOUR - 300)
    assert not await gets_turn(store, "b")
    await store.write(let_pass, 301)
    assert await gets_turn(store, "b")

    await store.write(let_pass, HOUR)
    assert await store.write(rates.renew, request("b"))
    await store.write(let_pass, HOUR)
    assert not await gets_turn(store, "c")
    await store.write(let_pass, HOUR)
    assert await gets_turn(store, "c") and not await store.write(rates.renew, request("b"))

    await store.write(rates.give_back, request("c"))
    assert await gets_turn(store, "d")


@pytest.mark.parametrize("comes_back", [True, False])
async def test_a_free_turn_is_kept_for_the_first_in_line_unless_it_has_left(store, comes_back):
    await gets_turn(store, "a")
    await store.write(rates.count, request("a"))
    assert [await gets_turn(store, call) for call in ("first", "second")] == [False, False]
    assert list(await store.read(rates.waits_of, "run")) == ["first", "second"]

    await store.write(let_pass, HOUR + 1)
    assert not await gets_turn(store, "second")
    if comes_back:
        assert await gets_turn(store, "first")
    else:
        await store.write(let_pass, 600)
        assert await gets_turn(store, "second")
