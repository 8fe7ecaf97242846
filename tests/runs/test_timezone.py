"""The time zone in which a run reads the clock."""

import pytest

from sagaplan import Client, Plan, SagaplanError, Worker
from sagaplan.settings import Settings
from tests.support.fixtures import step


async def test_a_run_and_its_retry_keep_the_time_zone_of_the_first_start(client, tools, ledger):
    steps = [step("book", "book", {"what": "${now()}"}), step("end", "refuse", after=["book"])]
    plan = Plan.model_validate({"steps": steps})
    async with await Client.connect(tools, settings=Settings.load(timezone="Asia/Kathmandu")) as nepal:
        await nepal.start(plan, id=tools.name)
    run = await client.start(plan, id=tools.name)
    async with Worker(tools, grace=0):
        await run.result()
        retry = await run.retry()
        await retry.result()

    assert [effect[-6:] for effect in ledger] == ["+05:45"] * 4


@pytest.mark.parametrize("name", ["Mars/Olympus", "../UTC", "Europe"])
def test_an_unknown_time_zone_is_a_clear_error(monkeypatch, name):
    monkeypatch.setenv("SAGAPLAN_TIMEZONE", name)

    with pytest.raises(SagaplanError, match=r"SAGAPLAN_TIMEZONE: .* such as Europe/Oslo"):
        Settings.load()
