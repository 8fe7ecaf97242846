"""The embedded server is shared, mends itself, and stops only when it is told to."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from datetime import timedelta
from pathlib import Path

import psutil
import pytest
from temporalio import workflow
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from sagaplan.cli.app import main
from sagaplan.errors import SetupError
from sagaplan.settings import Settings
from sagaplan.temporal import server as server_module
from sagaplan.temporal.connection import Connection, connect, is_running
from sagaplan.temporal.ports import HOST, Claim, free_port, is_free
from sagaplan.temporal.programs import temporal_program
from sagaplan.temporal.server import EmbeddedServer, ServerProcess

COMMAND = """
import asyncio, sys
from sagaplan.temporal import server
from sagaplan.temporal.connection import connect
from sagaplan.settings import Settings

server._PORT, server._UI_PORT = map(int, sys.argv[1:])
print("loaded", flush=True)
input()
print(asyncio.run(connect(Settings.load())).address)
"""


@workflow.defn
class Waits:
    answer: str | None = None

    @workflow.run
    async def run(self) -> str | None:
        await workflow.wait_condition(lambda: self.answer is not None)
        return self.answer

    @workflow.signal
    def tell(self, answer: str) -> None:
        self.answer = answer


@pytest.fixture(autouse=True)
def usual(monkeypatch: pytest.MonkeyPatch) -> tuple[int, int]:
    """Stand-ins for the usual ports, which belong to whoever runs the tests."""
    ports = free_port(), free_port()
    monkeypatch.setattr(server_module, "_PORT", ports[0])
    monkeypatch.setattr(server_module, "_UI_PORT", ports[1])
    return ports


@pytest.fixture
def server() -> Iterator[EmbeddedServer]:
    server = EmbeddedServer(Settings.load())
    yield server
    kill(server.find())


@pytest.fixture
def neighbour(tmp_path: Path) -> Iterator[EmbeddedServer]:
    server = EmbeddedServer(Settings.load(home=tmp_path / "an odd? #name"))
    yield server
    kill(server.find())


@pytest.fixture
async def connection(server: EmbeddedServer) -> AsyncIterator[Connection]:
    connection = await connect(Settings.load())
    yield connection
    await connection.close()


def kill(running: ServerProcess | None) -> None:
    if running:
        running.process.kill()
        running.process.wait(timeout=30)


async def until(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.05)


async def until_ready(server: EmbeddedServer) -> None:
    """An open port is not enough, since the server listens before it serves."""
    await until(lambda: (running := server.find()) and server._is_ready(running))


def launcher(folder: Path, script: str) -> Settings:
    """Settings whose Temporal program runs `script`, with the real one in $real, for each start."""
    program = folder / "launcher"
    program.write_text(
        f'#!/bin/sh\nreal="{temporal_program(Settings.load())}"\n'
        f'[ "$3" = --help ] && exec "$real" "$@"\n{script}\n'
    )
    program.chmod(0o755)
    return Settings.load(temporal_bin=program)


async def test_the_first_connection_starts_a_private_detached_server(
    connection: Connection, server: EmbeddedServer, usual: tuple[int, int]
) -> None:
    running = server.find()
    assert running
    described = await connection.client.workflow_service.describe_namespace(
        DescribeNamespaceRequest(namespace=connection.namespace)
    )

    assert connection.embedded
    assert connection.address == f"{HOST}:{usual[0]}"
    assert connection.link("a b") == f"http://{HOST}:{usual[1]}/namespaces/default/workflows/a%20b"
    assert described.config.workflow_execution_retention_ttl.ToTimedelta() == timedelta(days=30)
    assert {each.laddr.ip for each in running.process.net_connections() if not each.raddr} == {HOST}
    assert os.getsid(running.process.pid) != os.getsid(0)
    for path in (server.home, server.log, server.home / "temporal.db"):
        assert path.stat().st_mode & 0o077 == 0


def test_commands_that_start_at_once_share_one_server(server: EmbeddedServer, usual: tuple[int, int]) -> None:
    command = [sys.executable, "-c", COMMAND, *map(str, usual)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    commands = [subprocess.Popen(command, bufsize=0, **pipes) for _ in range(3)]
    for each in commands:
        assert each.stdout.readline() == b"loaded\n"
    for each in commands:
        each.stdin.write(b"\n")

    # This returns only if the server holds none of their pipes.
    printed = {each.communicate(timeout=120)[0].decode().strip() for each in commands}

    running = server.find()
    assert running
    assert printed == {running.address}
    kill(running)
    assert server.find() is None


async def test_a_killed_server_comes_back_with_its_workflows(
    connection: Connection, server: EmbeddedServer, capfd: pytest.CaptureFixture[str]
) -> None:
    client = connection.client
    runner = UnsandboxedWorkflowRunner()
    async with Worker(client, task_queue="q", workflows=[Waits], workflow_runner=runner):
        handle = await client.start_workflow(Waits.run, id="kept", task_queue="q")
        assert await handle.query("__stack_trace")
        first = server.find()

        kill(first)
        await until_ready(server)
        await handle.signal(Waits.tell, "still here")

        assert await handle.result() == "still here"
    assert server.find().process.pid != first.process.pid
    assert capfd.readouterr().out == ""


async def test_down_stops_the_server_for_good_and_keeps_its_workflows(
    connection: Connection, server: EmbeddedServer, capsys: pytest.CaptureFixture[str]
) -> None:
    await connection.client.start_workflow(Waits.run, id="kept", task_queue="q")
    first = server.find()
    assert is_running(Settings.load())

    for stopped in (True, False):
        with pytest.raises(SystemExit, match="0"):
            main(["down", "--json"])
        assert json.loads(capsys.readouterr().out) == {"stopped": stopped, "home": str(server.home)}

    assert server.restart(first) is None
    assert not is_running(Settings.load())
    await (await connect(Settings.load())).close()
    assert (await connection.client.get_workflow_handle("kept").describe()).id == "kept"


def test_down_makes_no_home(server: EmbeddedServer, capsys: pytest.CaptureFixture[str]) -> None:
    with pytest.raises(SystemExit, match="0"):
        main(["down"])

    assert "No embedded Temporal server is running" in capsys.readouterr().out
    assert not server.home.exists()


def test_stale_files_never_point_at_another_process(
    server: EmbeddedServer, neighbour: EmbeddedServer
) -> None:
    theirs = neighbour.ensure()
    Settings.load().make_home()
    shutil.copy(neighbour.home / "temporal.json", server.home)
    (server.home / "temporal.lock").write_text(str(theirs.process.pid))

    assert not is_running(Settings.load())
    ours = server.ensure()
    assert {ours.port, ours.ui_port}.isdisjoint({theirs.port, theirs.ui_port})

    (server.home / "temporal.json").write_bytes(b"\xff{")
    assert server.ensure() == ours

    kill(ours)
    shutil.copy(neighbour.home / "temporal.json", server.home)
    assert not server.stop()
    assert theirs.is_alive()


def test_a_port_lost_between_the_choice_and_the_start_is_replaced(
    server: EmbeddedServer, neighbour: EmbeddedServer, monkeypatch: pytest.MonkeyPatch
) -> None:
    theirs = neighbour.ensure()
    monkeypatch.setattr(server_module, "free_port", lambda preferred=None: preferred or free_port())

    ours = server.ensure()

    assert ours.port != theirs.port
    assert ours.port in {each.laddr.port for each in ours.process.net_connections()}


def test_the_port_of_an_open_connection_is_kept_for_its_home(
    server: EmbeddedServer, neighbour: EmbeddedServer, usual: tuple[int, int]
) -> None:
    claim = Claim(usual[0], server.home)

    assert neighbour.ensure().port != usual[0]
    assert server.ensure().port == usual[0]
    claim.release()


async def test_revival_waits_for_a_port_that_was_taken(
    server: EmbeddedServer, usual: tuple[int, int], caplog: pytest.LogCaptureFixture
) -> None:
    connection = await connect(Settings.load())
    try:
        with server._lock():
            kill(server.find())
            await until(lambda: is_free(usual[0]))
            taken = socket.create_server((HOST, usual[0]))
        with taken:
            await until(lambda: f"taken port {usual[0]}" in caplog.text)
        await until_ready(server)

        async with asyncio.timeout(60):
            while not await connection.client.service_client.check_health(retry=True):
                await asyncio.sleep(0.05)
        assert server.find().port == usual[0]
    finally:
        await connection.close()


def test_a_server_whose_home_was_deleted_is_replaced(server: EmbeddedServer) -> None:
    old = server.ensure()
    shutil.rmtree(server.home)

    assert server.restart(old) is None
    assert server.ensure().is_alive()
    assert not old.is_alive()
    assert (server.home / "temporal.db").exists()


def test_a_first_start_that_dies_half_way_is_made_again(server: EmbeddedServer, tmp_path: Path) -> None:
    dies_once = '[ -e died ] && exec "$real" "$@"\ntouch died\necho half > temporal.db'

    assert EmbeddedServer(launcher(tmp_path, dies_once)).ensure().is_alive()


def test_a_launcher_script_is_not_taken_for_the_server(server: EmbeddedServer, tmp_path: Path) -> None:
    running = EmbeddedServer(launcher(tmp_path, '"$real" "$@"\nexit')).ensure()
    family = [running.process, *running.process.children()]

    assert server.stop()
    assert psutil.wait_procs(family, timeout=30)[1] == []


def test_a_damaged_database_is_reported_and_kept(server: EmbeddedServer) -> None:
    database = Settings.load().make_home() / "temporal.db"
    database.write_text("not a database" * 100)

    with pytest.raises(SetupError, match=r"not a database(.|\n)*temporal\.log") as caught:
        server.ensure()

    assert caught.value.code == "TEMPORAL_START"
    assert database.read_text() == "not a database" * 100
