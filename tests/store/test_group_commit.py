"""Writes that share a transaction on SQLite are each all or nothing, and are answered only once committed."""

import asyncio
import threading

import pytest
from sqlalchemy import event, select

from sagaplan.settings import Settings
from sagaplan.store import group_commit
from sagaplan.store.core import Store, StoreUnavailable
from sagaplan.store.tables import identity


@pytest.fixture
async def store(tmp_path, monkeypatch):
    monkeypatch.setattr(group_commit, "_GROUP_SECONDS", 600)
    opened = await Store.open(Settings.load(home=tmp_path, database_url=f"sqlite:///{tmp_path}/store.db"))
    yield opened
    opened.close()


def adding(name, then=lambda connection: None):
    def work(connection):
        connection.execute(identity.insert().values(id=name))
        then(connection)
        return name

    return work


def refuse(_):
    raise KeyError("refused")


async def together(store, *works, cancel=None):
    """Queue all the writes before the first of them can end."""
    queued = threading.Event()
    first = adding("first", lambda _: queued.wait())
    tasks = [asyncio.create_task(store.write(work)) for work in (first, *works)]
    await asyncio.sleep(0)
    if cancel:
        tasks[cancel].cancel()
        await asyncio.wait([tasks[cancel]])
    queued.set()
    return await asyncio.gather(*tasks, return_exceptions=True)


async def stored(store):
    return await store.read(lambda connection: set(connection.scalars(select(identity.c.id)))) - {store.id}


async def test_a_write_that_fails_leaves_nothing_and_spares_the_rest_of_its_commit(store):
    commits = []
    event.listen(store.engine, "commit", commits.append)

    ended = await together(store, adding("a"), adding("b", refuse), adding("c", refuse), adding("d"))

    assert len(commits) == 1
    assert [one if isinstance(one, str) else type(one) for one in ended] == [
        *("first", "a", KeyError, KeyError, "d")
    ]
    assert await stored(store) == {"first", "a", "d"}


async def test_no_write_is_reported_done_if_its_transaction_is_lost(store):
    def fill_the_disk(connection):
        connection.exec_driver_sql("PRAGMA max_page_count=1")
        connection.execute(identity.insert().values(id="x" * 1_000_000))

    ended = await together(store, adding("a"), fill_the_disk)

    assert [type(one) for one in ended] == [StoreUnavailable] * 3
    assert await stored(store) == set()


async def test_a_write_that_is_cancelled_while_it_waits_is_not_made(store):
    await together(store, adding("a"), adding("b"), cancel=1)

    assert await stored(store) == {"first", "b"}
