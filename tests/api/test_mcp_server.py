"""sagaplan as an MCP server, through the official client."""

import json
import os
import sys
from contextlib import asynccontextmanager
from urllib.parse import quote
from uuid import uuid4

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

import sagaplan
from sagaplan import SetupError
from sagaplan.api.server import serving
from sagaplan.store import tokens
from tests.api.desk import ECHO, PAY, refusal
from tests.cli.shell import CHARGE, SHIP, TOOLS


@pytest.fixture
async def mcp_url(desk, tmp_path):
    (playbooks := tmp_path / "playbooks").mkdir()
    greet = {"inputs": {"name": {"type": "string"}}, "steps": [ECHO | {"args": {"text": "${inputs.name}"}}]}
    (playbooks / "greet.json").write_text(json.dumps(greet | {"result": "${echo}"}))
    async with serving(desk.settings, desk.tools, playbooks=playbooks, only_mcp=True) as url:
        yield url


@pytest.fixture
def agent(desk, mcp_url):
    @asynccontextmanager
    async def connected(who):
        async with (
            httpx2.AsyncClient(headers=desk.headers(who), timeout=60, trust_env=False) as http,
            Client(streamable_http_client(f"{mcp_url}/mcp", http_client=http)) as client,
        ):
            yield client

    return connected


async def call(client, name, **arguments):
    result = await client.call_tool(name, arguments)
    assert json.loads(result.content[0].text) == result.structured_content
    assert result.is_error == ("code" in result.structured_content)
    return result.structured_content


async def test_an_agent_starts_a_gated_run_and_cannot_decide_it(desk, agent):
    async with agent("approver") as client:
        run = f"pay-{uuid4().hex}"
        start = {"plan": {"steps": [PAY], "result": "${pay}"}, "id": run, "wait_seconds": 50}
        waiting = await call(client, "start_run", **start)
        (request,) = (await desk.run(run).status()).approvals
        assert waiting["waiting_for"][0]["link"].endswith(
            f"/#/inbox?run={run}&request={quote(request.request)}"
        )
        assert (await call(client, "start_run", **start))["id"] == run
        offered = [tool.name for tool in (await client.list_tools()).tools]
        assert offered == ["list_tools", "list_playbooks", "check_plan", "start_run", "get_run", "cancel_run"]
        with pytest.raises(MCPError, match="Unknown tool"):
            await client.call_tool("approve", {"run": run})
        assert desk.effects == []

        await desk.post("approver", f"/v1/runs/{run}/approve", {"request": request.request})
        ended = await call(client, "get_run", run=run, wait_seconds=50, step="pay")
    assert (ended["status"], ended["result"], ended["standing_writes"]) == ("completed", "Acme", ["pay"])
    assert (ended["step"]["args"], desk.effects) == (PAY["args"], [("pay", "Acme", 9000)])


async def test_it_acts_with_the_roles_of_its_token(desk, agent):
    books = {"steps": [{"id": "it", "tool": "books"}]}
    async with agent("requester") as clerk, agent("outsider") as outsider:
        assert (
            "books(" in (listed := await call(clerk, "list_tools"))["tools"]
            and "for_each" in listed["plan_format"]
        )
        assert "books(" not in (await call(outsider, "list_tools"))["tools"]
        assert (await call(clerk, "list_tools", search="SAY back"))["total"] == 1
        assert [(await call(one, "check_plan", plan=books))["ok"] for one in (clerk, outsider)] == [
            True,
            False,
        ]
        assert (await call(outsider, "start_run", plan=books))["code"] == "INVALID_PLAN"

        run = (await call(clerk, "start_run", plan={"steps": [PAY]}, wait_seconds=0))["id"]
        for name in ("get_run", "cancel_run"):
            assert (await call(outsider, name, run=run))["code"] == "UNKNOWN_RUN"
        await call(clerk, "cancel_run", run=run)
    assert ((await desk.run(run).result()).status, desk.effects) == ("cancelled", [])


async def test_a_playbook_starts_by_name_and_bad_arguments_are_explained(agent):
    async with agent("requester") as client:
        assert [one["name"] for one in (await call(client, "list_playbooks"))["playbooks"]] == ["greet"]
        ended = await call(client, "start_run", playbook="greet", inputs={"name": "Ana"}, wait_seconds=50)
        assert ended["result"] == "Ana"
        for arguments, said in [
            ({"playbook": "gret"}, "greet"),
            ({"playbook": "greet"}, "name"),
            ({"playbook": "greet", "goal": "Greet"}, "just one of"),
            ({"goal": "Greet", "actor": "root"}, "actor"),
            ({"goal": "a\0b"}, "NUL"),
        ]:
            assert said in (await call(client, "start_run", **arguments))["message"]


async def test_over_http_it_needs_a_token_and_serves_nothing_else(desk, mcp_url):
    async def post(who, path):
        return await desk.http.post(mcp_url + path, headers=desk.headers(who), json={})

    assert refusal(await post(None, "/mcp")) == (401, "UNAUTHENTICATED")
    assert refusal(await post("root", "/v1/runs/x/approve"))[0] == 404
    await desk.store.write(tokens.revoke, "root")
    assert refusal(await post("root", "/mcp")) == (401, "UNAUTHENTICATED")


async def test_it_does_not_listen_before_there_is_a_token(bare):
    with pytest.raises(SetupError, match="token add"):
        await bare.serve(only_mcp=True)


@pytest.mark.slow
async def test_the_command_serves_a_project_on_standard_streams(settings, tools, tmp_path):
    (tmp_path / "sagaplan.toml").write_text('tools = "tools.py"')
    (tmp_path / "tools.py").write_text(TOOLS % tools.name)
    arguments = ["-m", "sagaplan", "mcp", "--project", str(tmp_path), "--actor", "agent"]
    plan = {"steps": [{"id": "noisy", "tool": "noisy"}, CHARGE, SHIP], "result": "${charge}"}
    server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    async with Client(server) as client, await sagaplan.Client.connect() as people:
        waiting = await call(client, "start_run", plan=plan, wait_seconds=50)
        assert [one["step"] for one in waiting["waiting_for"]] == ["ship"]
        await people.run(waiting["id"]).approve("ship")
        assert (await people.run(waiting["id"]).result()).actor == "agent"
        assert (await call(client, "get_run", run=waiting["id"]))["result"] == 5
    assert (tmp_path / "ledger").read_text().splitlines() == ["charge 5", "ship 'home' 1 None"]
