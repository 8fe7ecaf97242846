import sys
from pathlib import Path

import pytest

from sagaplan import SagaplanError
from sagaplan.cli.model_check import check_model
from sagaplan.temporal.ports import free_port
from sagaplan.testing.model import Http, tool_calls

TOOLS = """
from sagaplan import Toolbox
tools = Toolbox("doctor")

@tools.read
def ping() -> None: ...
"""
SERVER = """
import json, sys
about = {"name": "desk", "version": "1"}
answers = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about},
    "tools/list": {"tools": [{"name": "look", "inputSchema": {"type": "object"}}]},
}
for message in map(json.loads, sys.stdin):
    if "id" in message:
        reply = {"jsonrpc": "2.0", "id": message["id"], "result": answers[message["method"]]}
        print(json.dumps(reply), flush=True)
"""
PLAN = {"steps": [{"id": "t", "tool": "get_temperature", "args": {"city": "Oslo"}}]}
CALL = tool_calls(("get_temperature", {"city": "Oslo"}))


def project(name, playbook, more=""):
    Path("sagaplan.toml").write_text(f'tools = "{name}.py"\n{more}')
    Path(f"{name}.py").write_text(TOOLS)
    Path("playbooks").mkdir()
    Path("playbooks/one.yaml").write_text(playbook)


def statuses(report):
    return {check["name"]: check["status"] for check in report["checks"]}


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_sound_set_up_passes(store, settings, model, sagaplan):
    Path("server.py").write_text(SERVER)
    project(
        "sound",
        "steps: [{id: a, tool: ping}]",
        f"[mcp.desk]\ncommand = '{sys.executable}'\nargs = ['server.py']",
    )
    model.add(PLAN, CALL, "4 degrees.")

    status, report = sagaplan("doctor", "--json")

    fine = dict.fromkeys(["store", "temporal", "model", "mcp.desk", "tools", "playbooks", "open runs"], "ok")
    assert statuses(report) == fine | {"workers": "warning", "traces": "skipped"}
    assert (status, report["ok"], len(model.requests)) == (0, True, 3)


async def test_each_model_is_asked_for_a_plan_and_a_tool_call(model, monkeypatch):
    monkeypatch.setenv("SAGAPLAN_FALLBACK_MODEL", "spare")
    model.add(PLAN, CALL, "4 degrees.")
    model.otherwise = "ok"

    status, message = await check_model()

    plan, call, result = model.requests[:3]
    assert plan["response_format"]["type"] == "json_schema"
    assert (call["tools"][0]["function"]["name"], result["messages"][-1]["role"]) == (
        "get_temperature",
        "tool",
    )
    assert status == "warning"
    assert "scripted wrote a plan and called a tool" in message
    assert "spare answers, but it wrote no valid plan" in message
    assert "no valid tool call" in message


@pytest.mark.parametrize(("good", "stage"), [(0, "a plan"), (1, "a tool call"), (2, "a tool call")])
async def test_a_request_that_the_server_refuses_is_named(model, good, stage):
    model.add(*[PLAN, CALL][:good], Http(400, {"error": {"message": "Not here."}}))
    with pytest.raises(SagaplanError, match=f"asked for {stage}: .*Not here"):
        await check_model()


def test_every_fault_is_reported_with_a_next_move_and_no_secret(model, sagaplan, monkeypatch):
    closed = f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("SAGAPLAN_DATABASE_URL", f"postgresql://me:hunter2@{closed}/db?sslpassword=hunter3")
    monkeypatch.setenv("TEMPORAL_ADDRESS", closed)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hunter4-hunter4")
    model.otherwise = Http(401, {"error": {"message": "Wrong key: sk-hunter4-hunter4"}})
    project("faulty", "steps: [{id: a, tool: pong}]", "[mcp.desk]\ncommand = './absent'\nrequired = false")

    status, report = sagaplan("doctor", "--json")

    messages = {check["name"]: check["message"] for check in report["checks"] if check["status"] == "failed"}
    moves = {
        "store": "SAGAPLAN_DATABASE_URL",
        "temporal": "TEMPORAL_ADDRESS",
        "model": "OPENAI_API_KEY",
        "playbooks": "sagaplan check playbooks/one.yaml",
    }
    assert (status, messages.keys()) == (2, moves.keys())
    assert all(move in messages[name] for name, move in moves.items())
    assert statuses(report)["mcp.desk"] == "warning"
    assert "hunter" not in str(report)


def test_a_tools_file_that_fails_is_reported_without_the_secret_that_it_quotes(
    settings, sagaplan, monkeypatch
):
    monkeypatch.setenv("SHOP_TOKEN", "hunter5-hunter5")
    Path("raising.py").write_text("import os\nraise ValueError(os.environ['SHOP_TOKEN'] + '\\x1b[2J')")

    status, text = sagaplan("doctor", "--tools", "raising.py")

    assert status == 2
    assert "failed   tools" in text
    assert "${SHOP_TOKEN}" in text
    assert "hunter" not in text
    assert "\x1b" not in text
