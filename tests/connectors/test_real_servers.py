"""Plans against published MCP servers, which are looked for in MCP_SERVERS_PATH and then PATH.

A test is skipped if its server is missing. Install `mcp-server-git` and `mcp-server-time` with pip, and
`@modelcontextprotocol/server-filesystem` with npm, and list the folders of their programs in that variable.
"""

import asyncio
import os
import shutil
import signal
import subprocess

import pytest

from sagaplan.connectors import mcp_tools
from tests.connectors.calling import call
from tests.connectors.desk import children_naming, working


def program(name):
    found = shutil.which(name, path=os.environ.get("MCP_SERVERS_PATH", "")) or shutil.which(name)
    return found or pytest.skip(f"{name} is in neither MCP_SERVERS_PATH nor PATH.")


@pytest.fixture(autouse=True)
def _no_process_is_left():
    yield
    assert not children_naming("mcp-server-")


@pytest.fixture
def repository(tmp_path):
    folder = tmp_path / "repository"
    folder.mkdir()
    (folder / "app.conf").write_text("pool = 5\n")
    for command in (
        "init -b main",
        "add .",
        "-c user.name=Test -c user.email=test@example.com commit -m First",
    ):
        git(folder, command)
    return folder


def git(folder, command):
    return subprocess.check_output(["git", *command.split()], cwd=folder, text=True)


def filesystem(folder, **settings):
    command = program("mcp-server-filesystem")
    return mcp_tools("fs", command=command, args=[folder], read="read_text_file", required=True, **settings)


async def test_a_plan_tells_the_time(tools, start):
    tools.include(mcp_tools("time", command=program("mcp-server-time"), read="*", required=True))
    zones = {"source_timezone": "${now.timezone}", "time": "12:00", "target_timezone": "Asia/Tokyo"}

    run = await start(
        [
            {"id": "now", "tool": "time.get_current_time", "args": {"timezone": "UTC"}},
            {"id": "tokyo", "tool": "time.convert_time", "args": zones},
        ],
        plan={"result": "${tokyo.target.datetime}"},
    )

    assert (await run.result()).result.endswith("T21:00:00+09:00")


async def test_a_rejected_commit_unstages_and_restores_the_file(tools, start, repository):
    here, file = {"repo_path": str(repository)}, {"path": str(repository / "app.conf")}
    path = {"path": "${args.path}"}
    restorable = {
        "prepare": {"tool": "read_text_file", "args": path},
        "compensate": {"tool": "write_file", "args": {**path, "content": "${prepared.content}"}},
    }
    unstage = {"compensate": {"tool": "git_reset", "args": {"repo_path": "${args.repo_path}"}}}
    tools.include(filesystem(repository, tools={"write_file": restorable}))
    tools.include(
        mcp_tools("git", command=program("mcp-server-git"), tools={"git_add": unstage}, required=True)
    )

    run = await start(
        [
            {"id": "edit", "tool": "fs.write_file", "args": {**file, "content": "pool = 50\n"}},
            {"id": "add", "tool": "git.git_add", "args": {**here, "files": ["app.conf"]}, "after": ["edit"]},
            {"id": "commit", "tool": "git.git_commit", "args": {**here, "message": "More"}, "after": ["add"]},
        ]
    )
    (request,) = (await run.wait()).approvals
    assert "+pool = 50" in git(repository, "diff --staged")
    await run.reject(request.request, by="dana")
    outcome = await run.result()

    assert [step.status for step in outcome.steps] == ["compensated", "compensated", "failed"]
    assert (git(repository, "status --short"), git(repository, "rev-list --count HEAD")) == ("", "1\n")


async def test_cancelling_half_of_twenty_calls_leaves_the_rest_to_finish(repository):
    async with working(filesystem(repository)) as tools:

        def read():
            return call(tools, "fs.read_text_file", path=str(repository / "app.conf"))

        await read()
        (server,) = children_naming("mcp-server-filesystem")
        # Paused, so that all twenty are in flight when half are cancelled.
        server.send_signal(signal.SIGSTOP)
        calls = [asyncio.create_task(read()) for _ in range(20)]
        done, _ = await asyncio.wait(calls, timeout=0.2)
        for task in calls[::2]:
            task.cancel()
        server.send_signal(signal.SIGCONT)
        await asyncio.wait(calls)

    assert not done and all(task.cancelled() for task in calls[::2])
    assert [task.result() for task in calls[1::2]] == [{"content": "pool = 5\n"}] * 10
