"""Runs whose embeddings endpoint is away for a while. Temporal and the store are real."""

import pytest

from sagaplan import Plan, Worker
from sagaplan.connectors.knowledge import KnowledgeConfig, knowledge_tools
from tests.planner.desk import Desk, step
from tests.support.fixtures import until
from tests.support.rig import seen

FIX = step("fix", "set_config", key="pool", value=40)
FIND = step("find", "search_knowledge", query="drips") | {"retry": 1}
STEPS, RESULT = [FIX, FIND | {"after": ["fix"]}], "${find[0].text}"
BUSY = (429, '{"error": {"message": "Rate limit reached"}}')


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
def tools(desk, endpoint, open_base, write, tmp_path):
    config = {"embeddings": "small", "embeddings_url": endpoint.url}
    open_base(**config).add([write("a.txt", "leak")])
    endpoint.sizes.clear()
    return desk.tools.include(knowledge_tools(KnowledgeConfig(**config), root=tmp_path))


async def noted(run):
    return await seen(run.status, lambda view: any("waits for the model" in note for note in view.notes))


@pytest.mark.slow
async def test_a_search_waits_out_a_fault_and_a_restart(client, tools, desk, endpoint):
    endpoint.reply = BUSY
    run = await client.start(Plan(steps=[FIX, STEPS[1] | {"retry": 3}], result=RESULT))
    async with Worker(tools):
        await noted(run)
    endpoint.reply = None
    async with Worker(tools):
        outcome = await run.result()

    assert (outcome.result, outcome.notes, desk.writes) == ("leak", [], ["set pool=40"])


async def test_the_wait_is_as_long_as_the_endpoint_asks_and_ends_with_a_cancel(start, desk, endpoint):
    endpoint.reply, endpoint.wait_ms = BUSY, 600_000
    run = await start(STEPS)

    assert "Rate limit reached" in " ".join((await noted(run)).notes)
    await run.cancel(by="dana")

    assert ((await run.result()).status, endpoint.sizes) == ("cancelled", [1])
    assert desk.writes == ["set pool=40", "reset pool"]


@pytest.mark.slow
async def test_once_the_wait_is_used_up_a_run_with_writes_asks_for_a_person(
    start, desk, endpoint, monkeypatch
):
    monkeypatch.setenv("SAGAPLAN_MODEL_WAIT", "1s")
    endpoint.reply = (503, "Loading")
    run = await start(STEPS, plan={"result": RESULT})

    await until(run, "attention_needed", "find")
    endpoint.reply = None
    await run.resolve("find", "retry", by="dana")

    assert ((await run.result()).result, desk.writes, endpoint.sizes) == ("leak", ["set pool=40"], [1, 1, 1])


@pytest.mark.parametrize(
    ("steps", "reply"),
    [
        ([FIND], '[{"error": {"details": [{"retryDelay": "7200s"}]}}]'),
        (STEPS, '{"error": {"code": "insufficient_quota"}}'),
    ],
)
async def test_too_long_a_wait_with_no_writes_or_a_spent_quota_fails(start, endpoint, steps, reply):
    endpoint.reply, endpoint.wait_ms = (429, reply), 0
    outcome = await (await start(steps)).result()
    assert (outcome.status, outcome.error.code) == ("failed", "KNOWLEDGE_UNAVAILABLE")
