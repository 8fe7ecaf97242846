"""Bad requests, and what the server says while the things that it needs are away."""

import asyncio

import httpx2
import pytest

from sagaplan.api.server import serving
from sagaplan.errors import SetupError
from sagaplan.store.core import Store
from sagaplan.temporal.ports import free_port
from tests.api.desk import ECHO, refusal
from tests.support.proxy import Proxy
from tests.support.troubles import read_only

JSON = {"Content-Type": "application/json"}
NOT_SOUND = [
    b"{",
    b"\xff\xfe\xfd",
    rb'{"goal": "a\u0000b"}',
    rb'{"goal": "\ud800"}',
    rb'{"goal": "a", "inputs": {"\udfff": 1}}',
    b'{"goal": "a", "inputs": {"n": NaN}}',
    b'{"goal": "a", "inputs": {"n": 1e999}}',
    b'{"goal": "a", "inputs": {"n": %s}}' % (b"9" * 30),
    b'{"goal": "a", "inputs": {"n": %s}}' % (b"9" * 5000),
    b'{"goal": "a", "inputs": {"n": %s}}' % (b"[" * 200 + b"]" * 200),
    b"[" * 100_000,
]
NOT_VALID = [
    [],
    {},
    {"goal": " "},
    {"goal": "a", "plan": {}},
    {"goal": "a", "actor": "root"},
    {"goal": "a", "id": "a/b"},
    {"goal": "a", "budget": {"time": "soon"}},
    {"plan": "steps: ["},
    {"plan": {"steps": [ECHO]}, "inputs": {"stray": 1}},
]


async def test_bad_requests_get_a_problem_and_start_nothing(bare):
    async def chunks():
        for _ in range(40):
            yield b" " * 65_536

    for body in NOT_SOUND:
        assert refusal(await bare.post(None, "/v1/runs", headers=JSON, content=body)) == (400, "BAD_JSON")
    for body in NOT_VALID:
        assert refusal(await bare.post(None, "/v1/runs", body))[0] == 422, body
    for body in (b" " * (3 << 20), chunks()):
        assert refusal(await bare.post(None, "/v1/runs", headers=JSON, content=body)) == (
            413,
            "BODY_TOO_LARGE",
        )
    assert refusal(await bare.post(None, "/v1/runs", data={"goal": "a"})) == (415, "UNSUPPORTED_MEDIA_TYPE")
    for path in ("runs/%00", "runs?queue=%00", "runs?limit=0", f"runs/a/events?after={2**40}"):
        assert refusal(await bare.get(None, f"/v1/{path}")) == (422, "BAD_INPUT"), path
    for path in ("/v1/runs/%ed%a0%80", "/v2", "/static/..%2Fpage.py"):
        assert refusal(await bare.get(None, path))[0] == 404, path
    assert refusal(await bare.call(None, "DELETE", "/v1/me")) == (405, "METHOD_NOT_ALLOWED")
    assert (await bare.get(None, "/v1/runs")).json() == []


async def test_without_temporal_runs_are_read_but_not_started(bare):
    run = await bare.start(None, ECHO)
    assert (await bare.get(None, "/readyz")).status_code == 200
    bare.settings = bare.settings.model_copy(update={"temporal_address": f"127.0.0.1:{free_port()}"})
    await bare.serve()

    assert refusal(await bare.get(None, "/readyz")) == (503, "TEMPORAL_UNREACHABLE")
    assert refusal(await bare.post(None, "/v1/runs", {"goal": "a"})) == (503, "TEMPORAL_UNREACHABLE")
    assert [one["id"] for one in (await bare.get(None, "/v1/runs")).json()] == [run.id]
    assert "may be behind" in (await bare.get(None, f"/v1/runs/{run.id}")).json()["notes"][0]


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_without_the_store_the_server_says_so_and_recovers(bare, postgres):
    postgres.stop()
    try:
        for path in ("/readyz", "/v1/runs"):
            response = await bare.get(None, path)
            assert refusal(response) == (503, "STORE_UNREACHABLE")
            assert str(postgres.port) not in response.text
        assert (await bare.get(None, "/healthz")).status_code == 200
    finally:
        postgres.start()
    assert (await bare.get(None, "/readyz")).status_code == 200


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_a_server_whose_store_takes_no_writes_is_not_ready(bare, database_url):
    with read_only(database_url):
        response = await bare.get(None, "/readyz")

        assert refusal(response) == (503, "STORE_UNREACHABLE")
        assert "which is read-only" in response.text
        assert (await bare.get(None, "/v1/runs")).json() == []
    while (await bare.get(None, "/readyz")).status_code != 200:
        pass


@pytest.mark.slow
@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_a_server_whose_store_hangs_is_not_ready(bare, database_url):
    with Proxy(database_url) as proxy:
        settings = bare.settings.model_copy(update={"database_url": proxy.url})
        async with serving(settings, None) as url, httpx2.AsyncClient(trust_env=False, timeout=90) as http:
            proxy.hang(new=True)
            assert refusal(await http.get(f"{url}/readyz")) == (503, "STORE_UNREACHABLE")
            proxy.mend()
            while (await http.get(f"{url}/readyz")).status_code != 200:
                pass


@pytest.mark.slow
async def test_a_request_that_outlasts_the_server_is_told_so(settings, monkeypatch, caplog):
    asked = asyncio.Event()

    async def hang(*_):
        asked.set()
        await asyncio.Event().wait()

    async with httpx2.AsyncClient(trust_env=False, timeout=90) as http:
        async with serving(settings, None) as url:
            monkeypatch.setattr(Store, "read", hang)
            response = asyncio.create_task(http.get(f"{url}/v1/runs"))
            await asked.wait()

        assert refusal(await response) == (503, "SERVER_STOPPING")
    assert "Traceback" not in caplog.text


async def test_a_server_with_no_tools_says_so_and_a_taken_port_is_named(settings):
    async with serving(settings, None) as url, httpx2.AsyncClient(base_url=url, trust_env=False) as http:
        assert refusal(await http.post("/v1/runs", json={"goal": "a"})) == (409, "NO_TOOLS")
        assert (await http.get("/v1/tools")).json() == []
        with pytest.raises(SetupError, match="already in use"):
            await serving(settings, None, port=http.base_url.port).__aenter__()
