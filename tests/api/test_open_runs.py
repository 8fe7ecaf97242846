"""The limit on a token's open runs."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from sagaplan.api.server import serving
from tests.api.desk import ECHO, MAIL, refusal

BODY = {"plan": {"steps": [ECHO]}}
FULL = (429, "TOO_MANY_RUNS")


@pytest.fixture(autouse=True)
def limit(monkeypatch):
    monkeypatch.setenv("SAGAPLAN_MAX_OPEN_RUNS", "2")


async def test_starts_at_once_on_two_servers_stop_at_the_limit_and_others_go_on(bare):
    await bare.hire()
    async with AsyncExitStack() as stack:
        urls = [bare.url, await stack.enter_async_context(serving(bare.settings, bare.tools))]
        starts = (
            bare.http.post(f"{url}/v1/runs", json=BODY, headers=bare.headers("root")) for url in urls * 5
        )
        replies = await asyncio.gather(*starts)
    refused = [reply for reply in replies if reply.status_code != 201]
    assert [(refusal(reply), reply.headers["retry-after"]) for reply in refused] == [(FULL, "5")] * 8
    assert len((await bare.get("root", "/v1/runs")).json()) == 2
    await bare.start("requester", ECHO)


async def test_every_way_to_start_is_limited_until_a_run_ends_but_a_repeated_start_is_answered(desk):
    failed = await desk.start("requester", {"id": "books", "tool": "books"})
    await failed.result()
    first, _ = [await desk.start("requester", MAIL, id=f"{desk.tools.name}-{n}") for n in range(2)]
    await desk.hire({"requester": ["clerk"]})
    chat = {"model": desk.tools.name, "messages": [{"role": "user", "content": "Say hello."}]}
    retry = f"/v1/runs/{failed.id}/retry"

    for path, body in (("/v1/runs", BODY), ("/v1/chat/completions", chat), (retry, {})):
        assert refusal(await desk.post("requester", path, body)) == FULL
    assert (await desk.start("requester", MAIL, id=first.id)).id == first.id

    await first.cancel()
    await first.result()
    assert (await desk.post("requester", retry, {})).status_code == 201


async def test_there_is_no_limit_without_tokens_or_at_zero(bare, monkeypatch):
    for _ in range(3):
        await bare.start(None, ECHO)
    monkeypatch.setenv("SAGAPLAN_MAX_OPEN_RUNS", "0")
    await bare.serve()
    await bare.hire()
    for _ in range(3):
        await bare.start("root", ECHO)
    assert len((await bare.get("root", "/v1/runs")).json()) == 6
