"""Large values that differ only in places share their bytes, and each still opens and is pruned by itself."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from sqlalchemy import func, select

from sagaplan.engine.values import handle_of
from sagaplan.errors import NotFound
from sagaplan.plan.jsondata import encode
from sagaplan.store import blobs, pieces, pruning, tables
from sagaplan.store.database import transaction
from tests.support.fixtures import step
from tests.telemetry.records import DAY, record, store

__all__ = ["store"]

TEXT = random.Random(1).randbytes(500_000).hex()
LARGE = {
    "text": TEXT,
    "rows": [{"id": n, "status": "open", "city": "Zürich"} for n in range(22_000)],
    "numbers": list(range(150_000)),
    "one letter": "x" * 1_000_000,
}


def stored_bytes(store):
    return store.now(lambda db: db.scalar(select(func.sum(func.length(tables.blobs.c.data)))), write=False)


def opened(store, value):
    return store.now(lambda db: blobs.opened(db, value), write=False)


def prune(store, **options):
    return pruning.prune(store, time.time() - 30 * DAY, **options)


@pytest.mark.parametrize("kind", LARGE)
def test_a_value_is_cut_alike_whatever_is_around_it(kind):
    copies = [encode({"note": "n" * 97 * n, "value": LARGE[kind], "item": n}) for n in range(20)]
    listings = [pieces.cut(one) for one in copies]

    assert b"".join(part for _, part in pieces.contents(copies[7], listings[7])) == copies[7]
    assert sum(size for _, size in set().union(*listings)) < len(copies[0]) + 20 * 150_000


@pytest.mark.slow
async def test_a_result_that_many_approved_writes_get_is_stored_once(store, tools, start):
    got = []
    tools.read(name="text")(lambda: TEXT)

    @tools.write(approval=True)
    def send(number: int, text: str, copies: int = 1) -> None:
        got.append((number, text == TEXT))

    each = step("each", "send", {"number": "${item}", "text": "${text}"}, for_each=list(range(6)))
    run = await start([step("text", "text"), each])
    async for event in run.events():
        if event.type == "approval_requested":
            await run.approve(event.request, by="ana")

    assert sorted(got) == [(number, True) for number in range(6)]
    assert stored_bytes(store) < 2.5 * len(TEXT)


def test_a_prune_takes_only_the_pieces_that_no_other_value_needs(store):
    with transaction(store.engine) as db:
        _, gone = record(db, "old", days_ago=40, values=[[1, TEXT], [2, TEXT]])
        same, similar = record(db, "new", values=[[1, TEXT], [3, TEXT]])

    foretold = prune(store, dry_run=True)
    assert prune(store) == foretold
    assert foretold.values == 1
    assert (opened(store, same), opened(store, similar)) == ([1, TEXT], [3, TEXT])
    with pytest.raises(NotFound):
        opened(store, gone)

    assert pruning.prune(store, time.time() + 1).values == 2
    assert stored_bytes(store) is None


def test_what_a_live_run_only_names_stays_whole_with_all_that_it_names(store):
    with transaction(store.engine) as db:
        files = record(db, "maker", days_ago=40, values=range(50))
        # Nearly every cut goes through a name.
        (listed,) = record(db, "lister", days_ago=40, values=[[one.handle for one in files] * 60])
        record(db, "live", status=None, inputs={"file": listed.handle})

    assert prune(store) == pruning.Pruned(runs=2)
    assert len(opened(store, listed)) == 3_000


def test_a_value_that_was_stored_whole_stays_so(store):
    data = encode(TEXT)
    with transaction(store.engine) as db:
        db.execute(tables.blobs.insert(), {"digest": handle_of(data), "data": data})
        (value,) = record(db, "new", values=[TEXT])

    assert (opened(store, value), stored_bytes(store)) == (TEXT, len(data))


def test_a_value_that_lost_a_piece_is_not_found_until_it_is_stored_again(store):
    with transaction(store.engine) as db:
        (value,) = record(db, "old", values=[TEXT])
        piece = blobs.pieces_of(db, value.handle)[3]
        with pytest.raises(NotFound):
            blobs.fetch(db, piece, "old")
        db.execute(tables.runs.delete())
        db.execute(tables.blobs.delete().where(tables.blobs.c.digest == piece))
    with pytest.raises(NotFound):
        opened(store, value)

    store.now(partial(record, run="new", values=[TEXT]), write=True)
    assert opened(store, value) == TEXT


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_workers_can_store_the_same_pieces_at_once(store):
    store.now(partial(record, run="live", status=None), write=True)

    def keep(number):
        return store.now(lambda db: blobs.keep(db, "live", [number // 2, TEXT]), write=True)

    with ThreadPoolExecutor(8) as threads:
        values = list(threads.map(keep, range(8)))

    assert [opened(store, value) for value in values] == [[number // 2, TEXT] for number in range(8)]
