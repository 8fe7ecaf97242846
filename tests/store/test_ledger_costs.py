"""What a write costs in the ledger must not grow with the writes before it."""

import itertools

from sagaplan.settings import Settings
from sagaplan.store import ledger, runs
from sagaplan.store.core import Store


async def test_a_claim_costs_no_more_after_many_alike_items(tmp_path):
    store = await Store.open(Settings.load(database_url=f"sqlite:///{tmp_path / 'store.db'}"))

    def claim(connection, run, item):
        entry = ledger.Entry(key=f"{run}-{item}", phase="write", run=run, call=f"each[{item}]", tool="ping")
        entry.args_digest = entry.given_digest = "alike"
        request = ledger.ClaimRequest(entry, "me", execution="first", attempts=1, repeatable=False, order=0)
        assert isinstance(ledger.claim(connection, request, None, None), ledger.Granted)

    def instructions(connection, before):
        run, counted = f"run-{before}", itertools.count()
        runs.create(connection, runs.RunRow(id=run, salt=run, queue="q", fingerprint=run))
        for item in range(before):
            claim(connection, run, item)
        sqlite = connection.connection.driver_connection
        sqlite.set_progress_handler(lambda: next(counted) < 0, 1)
        claim(connection, run, before)
        sqlite.set_progress_handler(None, 1)
        return next(counted)

    assert await store.write(instructions, 5) * 1.2 > await store.write(instructions, 200)
    store.close()
