import asyncio
import itertools
import logging
import os
import signal
import socket
import sys
import threading

import psutil
import pytest
import uvicorn
from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel

from sagaplan import SagaplanError, ToolError
from sagaplan.connectors import mcp_tools
from sagaplan.connectors.config import McpConfig
from sagaplan.connectors.mcp import probe, transports
from sagaplan.errors import SetupError
from tests.connectors.calling import Call, call
from tests.connectors.desk import Desk, children_naming, is_running, until, working

CLOSE = {"tool": "close_ticket", "args": {"id": "${result.id}"}}
SECRET = "s3cret/+token"


@pytest.fixture
def stdio(tmp_path):
    yield Desk(tmp_path, over_http=False)
    assert not children_naming(tmp_path)


@pytest.fixture
def http(tmp_path):
    desk = Desk(tmp_path, over_http=True)
    yield desk
    desk.stop()


@pytest.fixture(params=["stdio", "http"])
def desk(request):
    return request.getfixturevalue(request.param)


async def unknown(attempt):
    with pytest.raises(SagaplanError) as caught:
        await attempt
    assert not isinstance(caught.value, ToolError)
    return caught.value


def test_every_page_of_tools_arrives_as_gated_irreversible_writes(desk, caplog):
    specs = desk.tools().specs()

    assert len(specs) == 11 and "desk.login" in specs
    for spec in specs.values():
        policy = spec.policy
        assert policy.writes and policy.gate and not policy.undo and not policy.idempotent
    assert "'broken'" in caplog.text and "'slow_report'" in caplog.text


@pytest.mark.parametrize("era", ["early", "new"])
def test_programs_of_the_oldest_and_newest_protocols_connect(stdio, era):
    assert "desk.echo" in stdio.tools(env={"ERA": era}, required=True).specs()


def test_only_the_user_makes_a_tool_a_read(stdio):
    listed = stdio.tools(read=["pi*"], only=["echo", "pid"]).specs()
    trusted = stdio.tools(trust_annotations=True).specs()

    assert {name: spec.policy.effect for name, spec in listed.items()} == {
        "desk.echo": "write",
        "desk.pid": "read",
    }
    assert trusted["desk.echo"].policy.effect == "read"
    assert trusted["desk.close_ticket"].policy.idempotent and trusted["desk.close_ticket"].policy.gate
    assert trusted["desk.open_ticket"].policy.writes


def test_options_reach_the_policy_and_a_tools_own_table_beats_a_pattern(stdio):
    own = {
        "timeout": "2m",
        "retry": {"attempts": 5, "delay": "1s"},
        "approval": {"when": '${args.title} == "urgent"', "roles": "lead", "quorum": 2},
        "requires": "pid",
        "breaker": 2,
        "description": "Open one.",
    }
    tools = stdio.tools(tools={"open_ticket": own, "*": {"timeout": 5, "approval": False, "concurrency": 3}})

    tool = tools.get("desk.open_ticket")
    policy = tool.spec.policy
    assert (policy.attempt_policy.timeout, policy.attempt_policy.attempts, policy.requires) == (
        120,
        5,
        (("desk.pid",),),
    )
    assert (policy.gate.roles, policy.gate.quorum, tool.concurrency, tool.breaker.failures) == (
        ("lead",),
        2,
        3,
        2,
    )
    assert [tool.gate_job({"title": title})() for title in ("urgent", "later")] == [True, False]
    assert tool.spec.description == "Open one."
    assert tools.specs()["desk.echo"].policy.gate is None


async def test_arguments_of_any_name_reach_the_server_with_the_key(desk):
    args = {"ctx": 1, "_context": 2, "args": [3], "self": "四", "func": None}
    echo = Call(desk.tools(), "desk.echo", **args)

    assert await echo.run() == args
    assert desk.calls("echo")[0]["meta"]["sagaplan/idempotency-key"] == echo.ctx.idempotency_key


async def test_results_become_plain_values_and_never_none(stdio):
    async with working(stdio.tools(tools={"echo": {"parse_json": False}})) as tools:
        assert tools.specs()["desk.pid"].output_schema == {"type": "integer"}
        assert is_running(await call(tools, "desk.pid"))
        assert await call(tools, "desk.nothing") == {"result": None}
        assert await call(tools, "desk.echo", a=1) == '{"a": 1}'
        picture = await call(tools, "desk.picture")
        assert (picture["name"], picture["size"]) == ("image.png", 2)


async def test_an_error_fails_a_read_and_leaves_a_write_unknown(stdio):
    with pytest.raises(ToolError, match="bad token"):
        await call(stdio.tools(read="fail"), "desk.fail")
    assert "bad token" in str(await unknown(call(stdio.tools(), "desk.fail")))


IMAGE = {"type": "image", "data": "aGk=", "mimeType": "image/png"}


def said(text):
    return {"type": "text", "text": text}


async def test_what_comes_beside_structured_content_is_kept_unless_it_repeats_it(stdio):
    async def result(tool, data, *content):
        return await call(tools, tool, result={"structuredContent": data, "content": content})

    async with working(stdio.tools()) as tools:
        assert await result("desk.echo", {"n": 3}, said('{ "n": 3 }'), said("3")) == {"n": 3}
        chart = await result("desk.echo", {"n": 3}, said("Rounded."), IMAGE)
        wrapped = await result("desk.pid", {"result": 3}, IMAGE)

    note, image = chart.pop("_content")
    assert (chart, note, image["media_type"]) == ({"n": 3}, "Rounded.", "image/png")
    assert wrapped == {"result": 3, "_content": [image]}


async def test_each_of_several_calls_is_judged_by_its_own_status(http):
    async with working(http.tools()) as tools:
        calls = [call(tools, "desk.echo", status=status) for status in (401, 403, 429, 500, 503)]
        errors = await asyncio.gather(*calls, return_exceptions=True)

    assert [(one.code, one.retry, one.retry_after) for one in errors if isinstance(one, ToolError)] == [
        ("HTTP_401", False, None),
        ("HTTP_403", False, None),
        ("HTTP_429", True, 7),
    ]


async def test_an_unknown_tool_or_a_refused_argument_means_that_nothing_ran(stdio):
    refusals = [{"error": {"code": code, "message": "No."}} for code in (-32601, -32602)]
    refusals += [{"result": {"isError": True, "content": [said("Unknown tool: echo")]}}]
    doubts = [{"error": {"code": -32603, "message": "No."}}]
    doubts += [{"error": {"code": -32602, "message": "Output validation error"}}]
    doubts += [{"result": {"isError": True, "content": [said("Saved. Unknown tool: hammer")]}}]

    async with working(stdio.tools()) as tools:
        for args in refusals:
            with pytest.raises(ToolError) as caught:
                await call(tools, "desk.echo", **args)
            assert (caught.value.code, caught.value.retry) == ("MCP_REFUSED", False)
        for args in doubts:
            await unknown(call(tools, "desk.echo", **args))


async def test_the_user_can_say_that_a_servers_errors_have_no_effect(stdio):
    tools = stdio.tools(errors_have_no_effect=True, tools={"open_ticket": {"errors_have_no_effect": False}})

    with pytest.raises(ToolError, match="bad token"):
        await call(tools, "desk.fail")
    await unknown(call(tools, "desk.open_ticket", title="fail"))
    await unknown(call(tools, "desk.die"))


async def test_a_server_that_dies_mid_write_is_reconnected_and_not_sent_it_again(desk):
    async with working(desk.tools()) as tools:
        first = await call(tools, "desk.pid")
        await unknown(call(tools, "desk.die"))
        if desk.port:
            desk.stop()
            desk.serve()

        assert await call(tools, "desk.pid") != first
    assert len(desk.calls("die")) == 1


async def test_a_program_that_died_while_idle_costs_no_write(stdio):
    async with working(stdio.tools()) as tools:
        pid = await call(tools, "desk.pid")
        tasks = len(asyncio.all_tasks())
        os.kill(pid, signal.SIGKILL)
        await until(lambda: not psutil.pid_exists(pid) and len(asyncio.all_tasks()) < tasks)

        assert await call(tools, "desk.open_ticket", title="x") == {"id": 7}
    assert len(stdio.calls("open_ticket")) == 1


async def test_a_restarted_endpoint_gets_the_write_once(http):
    async with working(http.tools()) as tools:
        await call(tools, "desk.pid")
        http.stop()
        http.serve()

        assert await call(tools, "desk.open_ticket", title="x") == {"id": 7}
    assert len(http.calls("open_ticket")) == 1


async def test_a_write_that_could_not_connect_had_no_effect(http):
    async with working(http.tools()) as tools:
        await call(tools, "desk.pid")
        http.stop()
        for _ in range(2):
            with pytest.raises(ToolError) as caught:
                await call(tools, "desk.open_ticket", title="x")
            assert (caught.value.code, caught.value.retry) == ("MCP_UNAVAILABLE", True)


async def test_cancelling_half_of_twenty_calls_leaves_the_rest_to_finish(desk):
    async with working(desk.tools()) as tools:
        calls = [asyncio.create_task(call(tools, "desk.hold", n=n)) for n in range(20)]
        await until(lambda: len(desk.calls("hold")) == 20)
        assert len(children_naming(desk.ledger)) == 1
        for task in calls[::2]:
            task.cancel()
        await asyncio.wait(calls[::2])
        desk.release()

        assert await asyncio.gather(*calls[1::2]) == [{"n": n} for n in range(1, 20, 2)]
        assert all(task.cancelled() for task in calls[::2])


@pytest.mark.parametrize("missed", [0, 1], ids=["found at once", "not found at its start"])
async def test_a_programs_own_children_end_with_it(stdio, monkeypatch, missed):
    tools, find, looks = stdio.tools(), transports._find_child, itertools.count()
    monkeypatch.setattr(transports, "_find_child", lambda one: None if next(looks) < missed else find(one))
    async with working(tools):
        pid = (await call(tools, "desk.spawn"))["pid"]
        assert is_running(pid)
    await until(lambda: not is_running(pid))


def test_one_toolbox_serves_one_event_loop_after_another(stdio):
    tools = stdio.tools()
    assert [asyncio.run(tools.get("desk.echo")(n=n)) for n in range(2)] == [{"n": 0}, {"n": 1}]


async def test_a_compensation_takes_its_arguments_from_the_call_the_result_and_prepare(stdio):
    own = {
        "prepare": {"tool": "echo", "args": {"old": "was ${args.title}"}},
        "compensate": {"tool": "desk.close_ticket", "args": {"id": "${result.id}/${prepared.old}"}},
    }
    tools = stdio.tools(read="echo", only="open_ticket", tools={"open_ticket": own})
    ticket = Call(tools, "desk.open_ticket", title="${x}")

    await ticket.undo(await ticket.run())

    assert stdio.calls("close_ticket")[0]["args"] == {"id": "7/was ${x}"}
    assert ticket.tool.spec.policy.undo.attempt_policy.attempts == 1


async def test_an_unknown_write_is_undone_only_if_the_user_vouches_for_it(stdio):
    by_title = {"tool": "close_ticket", "args": {"id": "${result.id ?? args.title}"}}
    careful, vouched = (
        Call(stdio.tools(tools={"open_ticket": {"compensate": undo}}), "desk.open_ticket", title="x")
        for undo in (by_title, {**by_title, "when_unknown": True})
    )

    with pytest.raises(ToolError, match="not known whether"):
        await careful.undo(None)
    assert not stdio.calls("close_ticket")
    await vouched.undo(None)
    assert stdio.calls("close_ticket")[0]["args"] == {"id": "x"}


async def test_a_compensation_that_fails_or_lacks_a_field_raises(stdio):
    tools = stdio.tools(
        tools={"echo": {"compensate": {"tool": "fail"}}, "open_ticket": {"compensate": CLOSE}}
    )

    await unknown(Call(tools, "desk.echo").undo({}))
    with pytest.raises(ToolError, match="does not exist"):
        await Call(tools, "desk.open_ticket", title="x").undo({"number": 7})


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"compensate": {"tool": "close_tiket"}}, "Did you mean 'close_ticket'"),
        ({"compensate": {"tool": "close_ticket"}}, "also needs id"),
        ({"compensate": {"tool": "close_ticket", "args": {"idd": 1}}}, "Did you mean 'id'"),
        ({"compensate": {"tool": "close_ticket", "args": {"id": "${id}"}}}, "Start with args or result"),
        ({"compensate": {**CLOSE, "when_unknown": True}}, "an unknown outcome has no"),
        ({"prepare": {"tool": "echo"}}, "must be listed in read"),
        ({"approval": {"when": "${title} > 1"}}, "Start with args"),
        ({"inline": True}, "no option 'inline'"),
    ],
)
def test_a_slip_in_a_tools_table_is_found_at_load(http, own, message):
    with pytest.raises(SetupError, match=message) as caught:
        http.tools(tools={"open_ticket": own})
    assert "mcp.desk.tools.open_ticket" in str(caught.value)


def test_a_compensation_whose_values_do_not_fit_loads_with_a_warning(http, caplog):
    tools = http.tools(tools={"open_ticket": {"compensate": {**CLOSE, "args": {"id": "${args.titel}"}}}})
    assert tools.get("desk.open_ticket").spec.policy.undo
    assert "open_ticket.compensate.args.id" in caplog.text and "Did you mean 'title'" in caplog.text


def test_a_misspelt_tool_is_not_passed_over(stdio):
    with pytest.raises(SetupError, match="Did you mean 'open_ticket'"):
        stdio.tools(tools={"open_tickets": {"approval": True}})


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"command": "no-such-program -y"}, "put its arguments in args"),
        ({"command": sys.executable, "args": ["-ISc", "import sys; sys.exit('no licence')"]}, "no licence"),
        ({"command": "sh", "args": ["-c", "cat >/dev/null; :"], "connect_timeout": 0.2}, "within 200ms"),
    ],
)
def test_a_server_that_is_down_gives_a_warning_and_no_tools(settings, reason, caplog):
    assert not mcp_tools("desk", **settings).specs()
    assert reason in caplog.text and "Traceback" not in caplog.text
    with pytest.raises(SetupError, match=reason):
        probe("desk", McpConfig(**settings))


async def test_a_secret_reaches_the_program_and_nothing_else(stdio, monkeypatch, caplog):
    monkeypatch.setenv("DESK_TOKEN", SECRET)
    caplog.set_level(logging.DEBUG)
    tools = stdio.tools(env={"TOKEN": "${DESK_TOKEN}"})

    error = await unknown(call(tools, "desk.fail"))

    assert "bad token ${DESK_TOKEN}" in str(error) and "refusing ${DESK_TOKEN}" in caplog.text
    assert SECRET not in f"{error} {tools.specs()} {caplog.text}"


def test_a_secret_reaches_the_endpoint_and_nothing_else(http, monkeypatch, caplog):
    monkeypatch.setenv("DESK_TOKEN", SECRET)
    caplog.set_level(logging.INFO)
    http.stop()
    http.serve(SECRET)
    url = http.settings["url"] + "?key=${DESK_TOKEN}"

    assert "desk.login" in probe(
        "desk", McpConfig(url=url, headers={"Authorization": "Bearer ${DESK_TOKEN}"})
    )
    with pytest.raises(SetupError, match="HTTP 401") as caught:
        probe("desk", McpConfig(url=url))
    assert "s3cret" not in f"{caught.value} {caplog.text}"


class Order(BaseModel):
    cents: int


async def test_a_server_on_the_official_sdk_gives_typed_results():
    server = MCPServer("shop", log_level="WARNING")

    @server.tool()
    def orders(count: int) -> list[Order]:
        return [Order(cents=n) for n in range(count)]

    web = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        thread = threading.Thread(target=web.run, args=[[listener]])
        thread.start()
        try:
            tools = mcp_tools("shop", url=url, read="orders", required=True)
            assert await call(tools, "shop.orders", count=2) == [{"cents": 0}, {"cents": 1}]
        finally:
            web.should_exit = True
            thread.join()
    plan = {"steps": [{"id": "a", "tool": "shop.orders", "args": {"count": 1}}], "result": "${a[0].cent}"}
    assert "cents" in str(tools.check(plan).problems)


async def test_a_server_is_sent_only_what_the_plan_gave(stdio):
    async with working(stdio.tools()) as tools:
        login = Call(tools, "desk.login")
        await login.run()
    assert (list(login.ctx.args), stdio.calls("login")[0]["args"]) == (["token"], {})
