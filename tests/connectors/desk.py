"""Starting the test MCP server, and reading what it was asked."""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from sagaplan import Toolbox
from sagaplan.connectors import mcp_tools
from sagaplan.tools.toolbox import lifespans_of

SCRIPT = Path(__file__).with_name("desk_server.py")


class Desk:
    def __init__(self, folder: Path, over_http: bool) -> None:
        self.ledger = folder / "ledger"
        self.ledger.touch()
        self.args = ["-IS", str(SCRIPT), str(self.ledger)]
        self.port = 0
        self._process: subprocess.Popen[bytes] | None = None
        self.settings: dict[str, Any] = {"command": sys.executable, "args": self.args}
        if over_http:
            self.serve()
            self.settings = {"url": f"http://127.0.0.1:{self.port}/mcp"}

    def serve(self, token: str = "none") -> None:
        command = [sys.executable, *self.args, str(self.port)]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, env={**os.environ, "TOKEN": token})
        assert self._process.stdout
        with self._process.stdout as output:
            self.port = int(output.readline())

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def tools(self, **settings: Any) -> Toolbox:
        return mcp_tools("desk", **self.settings, **settings)

    def calls(self, tool: str) -> list[dict[str, Any]]:
        lines = self.ledger.read_text().split("\n")[:-1]
        return [call for call in map(json.loads, lines) if call["tool"] == tool]

    def release(self) -> None:
        self.ledger.with_name("release").touch()


def children_naming(word: object) -> list[psutil.Process]:
    found = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if str(word) in " ".join(child.cmdline()):
                found.append(child)
    return found


def is_running(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


async def until(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


@asynccontextmanager
async def working(tools: Toolbox) -> AsyncIterator[Toolbox]:
    """Hold what a worker would hold."""
    async with AsyncExitStack() as stack:
        for lifespan in lifespans_of(tools):
            await stack.enter_async_context(lifespan())
        yield tools
