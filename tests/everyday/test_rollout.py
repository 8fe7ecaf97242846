"""Hosts are patched in batches. A bad batch is undone, and the batches before it stand."""

import asyncio
from pathlib import Path

import pytest

from sagaplan import Client, Plan, Worker
from tests.everyday.company import Company, toolbox
from tests.replay.live import replay
from tests.support.fixtures import history

PLAN = Path(__file__).with_name("rollout.yaml")
HOSTS = [f"web-{number:02}" for number in range(17)]


@pytest.fixture
def company():
    return Company()


@pytest.fixture
async def roll_out(settings, tools, company):
    with company.serving() as url:
        box = toolbox(tools.name, url)
        async with Worker(box, grace=0), await Client.connect(box) as client:
            yield lambda hosts: client.start(Plan.load(PLAN), inputs={"hosts": hosts})


def patched(company):
    return sorted(name for _, name in company.things.values())


async def test_a_bad_batch_is_undone_and_a_retry_finishes_the_rest(roll_out, company):
    assert len(PLAN.read_text().splitlines()) < 30
    company.refused = {("probe", "web-12")}

    run = await roll_out(HOSTS)
    view = await run.wait()

    assert (view.status, view.error.step) == ("failed", "rollout[2].host[2].probe")
    assert (patched(company), len(view.standing)) == (HOSTS[:10], 10)
    assert {name for _, _, name, _ in company.log}.isdisjoint(HOSTS[15:])
    assert ("patch", "web-12") in company.did("removed")

    company.refused, company.log = set(), []
    retried = await (await run.retry()).result()

    assert (retried.status, patched(company)) == ("completed", HOSTS)
    assert sorted({name for _, _, name, _ in company.log}) == HOSTS[10:]


@pytest.mark.slow
async def test_two_rollouts_never_hold_one_host_together(roll_out, company, client):
    runs = await asyncio.gather(*map(roll_out, [HOSTS, HOSTS[2:] + HOSTS[:2], HOSTS[::-1]]))
    await asyncio.gather(*(run.result() for run in runs))

    for host in HOSTS:
        visits = [(what, run) for what, _, name, run in company.log if name == host]
        assert [what for what, _ in visits] == ["made", "looked"] * 3
        assert all(visits[at][1] == visits[at + 1][1] for at in (0, 2, 4))
    assert "lock_awaited" in [event.type for run in runs async for event in run.events()]
    for run in runs:
        await replay(run, *await history(client, run))
