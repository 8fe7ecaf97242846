"""The store, the knowledge index and the SQL connector behind a real PgBouncer in transaction mode."""

import asyncio
from contextlib import closing

import psycopg
import pytest

from sagaplan.connectors import sql_tools
from sagaplan.knowledge.base import KnowledgeBase
from sagaplan.settings import Settings
from sagaplan.store import ledger, runs
from sagaplan.store.core import Store
from sagaplan.store.ledger import ClaimRequest, Entry
from tests.connectors.calling import call
from tests.support.servers import PgBouncer

LEFT_BEHIND = """
    SELECT name FROM pg_prepared_statements
    UNION ALL SELECT name FROM pg_settings WHERE source = 'session' AND setting <> reset_val
    UNION ALL SELECT 'an advisory lock' FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""


@pytest.fixture
def pooled(postgres):
    """The URL of an empty database. Its one session must be as new after the test."""
    postgres.start()
    with PgBouncer(postgres, sessions=1) as pooler:
        yield (url := pooler.before(postgres.new_database()))
        with psycopg.connect(url.replace("+psycopg", "")) as connection:
            assert connection.execute(LEFT_BEHIND).fetchall() == []


async def test_stores_that_share_a_session_migrate_and_keep_their_statements_apart(pooled):
    async def use(name):
        with closing(await Store.open(Settings.load(database_url=pooled))) as store:
            await store.write(runs.create, runs.RunRow(id=name, salt="s", queue="q", fingerprint=""))
            for number in range(8):
                wanted = Entry(key=f"{name}{number}", phase="write", run=name, call=f"s{number}")
                request = ClaimRequest(wanted, name, execution="one", attempts=1, repeatable=False, order=0)
                await store.write(ledger.claim, request, None, None)
                await store.write(ledger.succeed, request, None, {})
            return store.id, {entry.key for entry in await store.read(ledger.standing, [name])}

    identities, written = zip(*await asyncio.gather(*map(use, "abc")), strict=True)

    assert len(set(identities)) == 1
    assert list(written) == [{f"{name}{number}" for number in range(8)} for name in "abc"]


def test_the_knowledge_index_is_made_and_searched(pooled, tmp_path):
    for word in ("valve", "gasket"):
        (tmp_path / f"{word}.txt").write_text(f"A {word}.")
        with KnowledgeBase(root=tmp_path, database_url=pooled) as base:
            base.add([f"{word}.txt"])

            assert {hit.source for _ in range(8) for hit in base.search(word)} == {f"{word}.txt"}


async def test_a_query_leaves_nothing_in_the_session_that_it_borrowed(pooled):
    tools = sql_tools("shop", url=pooled, allow_superuser=True)
    meddling = "SELECT set_config('work_mem', '77MB', false), pg_try_advisory_lock(1)"

    assert len((await call(tools, "shop.query", sql=meddling))["rows"]) == 1
