"""No call waits for ever on a store that hangs, is locked, full or read-only, and each error says which."""

import asyncio
import os
import sqlite3
from contextlib import AsyncExitStack, closing

import psycopg
import pytest
from sqlalchemy import event, make_url, select, text

from sagaplan.settings import Settings
from sagaplan.store import ledger, runs, tables
from sagaplan.store.core import Store, StoreUnavailable, try_writing
from sagaplan.store.database import transaction
from sagaplan.store.ledger import ClaimRequest, Entry, Granted, Running
from tests.support.proxy import Proxy
from tests.support.rig import PATIENCE_SECONDS

on_postgres = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
async def open_store(database_url, monkeypatch):
    """Opens a store that has one run. Only the calls under test get the short timeout."""
    async with AsyncExitStack() as stack:

        async def opened(url=database_url, timeout=1):
            monkeypatch.setenv("SAGAPLAN_STORE_TIMEOUT", str(timeout))
            store = await persist(lambda: Store.open(Settings.load(database_url=url)))
            stack.callback(store.close)
            return store

        row = runs.RunRow(id="run", salt="salt", queue="queue", fingerprint="")
        await (await opened(timeout=60)).write(runs.create, row)
        yield opened


async def persist(call):
    """A loaded machine may pass a short timeout by itself."""
    async with asyncio.timeout(PATIENCE_SECONDS):
        while True:
            try:
                return await call()
            except StoreUnavailable:
                await asyncio.sleep(0.05)


async def refusal(call, saying=""):
    async with asyncio.timeout(PATIENCE_SECONDS):
        while True:
            with pytest.raises(StoreUnavailable) as caught:
                await call()
            if saying in caught.value.message:
                return caught.value


def ticket(key, holder):
    wanted = Entry(key=key, phase="write", run="run", call=key)
    return ClaimRequest(wanted, holder, execution="one", attempts=3, repeatable=False, order=0)


def touch(connection):
    runs.amend(connection, "run", notified=1)


@on_postgres
async def test_connections_that_hang_while_idle_are_replaced(open_store, database_url, caplog):
    with Proxy(database_url) as proxy:
        store = await open_store(proxy.url)
        proxy.hang()

        assert (await persist(lambda: store.read(runs.get, "run"))).id == "run"
        assert "hangs (no answer in 1 s), and is being replaced" in caplog.text


@pytest.mark.slow
@on_postgres
async def test_a_call_whose_connection_hangs_fails_and_the_next_one_works(open_store, database_url):
    def hang_midway(connection):
        touch(connection)
        proxy.hang()
        touch(connection)

    with Proxy(database_url) as proxy:
        store = await open_store(proxy.url)

        error = await refusal(lambda: store.write(hang_midway), "no answer in 1 s")

        assert not error.maybe_committed
        await persist(lambda: store.write(touch))


@on_postgres
async def test_a_claim_whose_commit_gets_no_answer_is_granted_once(open_store, database_url):
    def claim_unanswered(connection):
        ledger.claim(connection, ticket("key", "me"), None, None)
        proxy.lose_answer_to(b"COMMIT")

    with Proxy(database_url) as proxy:
        store = await open_store(proxy.url)
        while not (await refusal(lambda: store.write(claim_unanswered))).maybe_committed:
            pass

        again = await persist(lambda: store.write(ledger.claim, ticket("key", "me"), None, None))
        rival = await persist(lambda: store.write(ledger.claim, ticket("key", "rival"), None, None))

    assert (type(again), again.number, type(rival), rival.holder) == (Granted, 1, Running, "me")


@pytest.mark.slow
@on_postgres
async def test_a_slow_transaction_may_outlast_the_timeout(open_store):
    def sleep(connection):
        return connection.scalar(text("SELECT 7 FROM pg_sleep(1.2)"))

    store = await open_store()

    await refusal(lambda: store.read(sleep))
    with transaction(store.engine, slow=True) as connection:
        assert sleep(connection) == 7


@pytest.mark.slow
@on_postgres
async def test_a_writer_that_is_frozen_in_a_batch_is_named_and_loses_its_locks(open_store):
    frozen, store = await open_store(timeout=600), await open_store()

    with pytest.raises(Exception, match=r"terminat|closed|lost"), transaction(frozen.engine) as connection:
        touch(connection)
        # Half a batch, after which PostgreSQL does not count the session as idle.
        wire = connection.connection.driver_connection.pgconn
        wire.enter_pipeline_mode()
        wire.send_query_params(b"SELECT 1", None)
        wire.send_flush_request()
        wire.flush()

        error = await refusal(lambda: store.write(touch), f"The process {os.getpid()}@")
        await persist(lambda: store.write(touch))

        while True:
            wire.consume_input()

    assert error.condition == "locked"


@pytest.mark.slow
@on_postgres
async def test_a_session_that_is_not_sagaplans_keeps_its_lock(open_store, database_url):
    store = await open_store()
    with psycopg.connect(database_url.replace("+psycopg", "")) as other:
        other.execute("SELECT 1 FROM runs FOR UPDATE")
        for _ in range(7):
            await refusal(lambda: store.write(touch), "Another process holds a lock")

        assert other.execute("SELECT 7").fetchone() == (7,)


@on_postgres
async def test_a_locked_claim_does_not_stop_the_beats_of_the_others(open_store):
    store = await open_store(timeout=600)
    for key in ("locked", "free"):
        await store.write(ledger.claim, ticket(key, key), None, None)

    with transaction(store.engine) as rival:
        ledger.claim(rival, ticket("locked", "rival"), None, None)
        await store.write(ledger.beat, [("locked", "locked"), ("free", "free")])

    beats = await store.read(lambda db: db.execute(select(tables.ledger.c.key, tables.ledger.c.beat)).all())
    assert dict(beats) == {"locked": 0, "free": 1}


@on_sqlite
async def test_calls_in_line_for_a_locked_file_do_not_each_wait_out_the_timeout(open_store, database_url):
    store = await open_store()
    with closing(sqlite3.connect(make_url(database_url).database, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")

        errors = await asyncio.gather(*(refusal(lambda: store.write(touch)) for _ in range(200)))

        assert sum(error.condition == "locked" for error in errors) < 10
        assert (await persist(lambda: store.read(runs.get, "run"))).id == "run"


@on_sqlite
async def test_a_full_store_says_so(open_store):
    store = await open_store(timeout=60)
    store.close()
    event.listen(store.engine, "connect", lambda driver, _: driver.execute("PRAGMA max_page_count = 1"))

    error = await refusal(lambda: store.write(try_writing))

    assert (error.condition, "free some space" in error.message) == ("full", True)


@on_postgres
async def test_a_read_only_store_says_so_and_is_used_again_once_it_takes_writes(open_store, database_url):
    alter = f"ALTER DATABASE {make_url(database_url).database} SET default_transaction_read_only ="
    with psycopg.connect(database_url.replace("+psycopg", ""), autocommit=True) as admin:
        admin.execute(f"{alter} on")
        store = await open_store(timeout=60)
        assert (await refusal(lambda: store.write(try_writing))).condition == "read-only"
        admin.execute(f"{alter} off")

    await store.write(try_writing)
    assert await store.read(lambda db: db.scalars(select(tables.identity.c.id)).all()) == [store.id]
