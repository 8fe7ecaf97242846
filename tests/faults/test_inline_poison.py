"""An inline read that kills each worker that runs it."""

import asyncio
import subprocess
import sys

import pytest

from sagaplan import Client, Plan
from tests.support.fixtures import step
from tests.support.workers import ROOT

pytestmark = pytest.mark.slow

WORKER = """
import asyncio, os, sys
from sagaplan import Retry, Toolbox, Worker

tools = Toolbox(sys.argv[1])
tools.read(name="healthy", inline=True, retry=1)(lambda: 1)
tools.read(name="ordinary")(lambda: 1)
tools.read(name="crash", inline=True, retry=Retry(attempts=2, delay=0.01))(lambda: os._exit(3))

async def work():
    async with Worker(tools):
        await asyncio.to_thread(sys.stdin.read)

asyncio.run(work())
"""
CHAIN = [step(f"s{n}", "healthy", after=[f"s{n - 1}"] if n else []) for n in range(5)]


@pytest.mark.parametrize(
    ("before", "most"),
    [([], 2), ([step("first", "ordinary")], 2), (CHAIN, 3)],
    ids=["in the first task", "in a sticky task", "behind healthy inline reads"],
)
async def test_it_stops_at_its_attempt_limit(settings, tools, before, most):
    def spawn():
        return subprocess.Popen([sys.executable, "-c", WORKER, tools.name], cwd=ROOT, stdin=subprocess.PIPE)

    steps = [*before, step("last", "crash", after=[one["id"] for one in before])]
    async with await Client.connect(tools.name) as client:
        ending = asyncio.create_task((await client.start(Plan(steps=steps))).result())
        process, killed = spawn(), 0
        try:
            while not ending.done() and killed <= most:
                if process.poll() is not None:
                    process.communicate()
                    process, killed = spawn(), killed + 1
                await asyncio.wait([ending], timeout=0.1)
        finally:
            process.kill()
            process.communicate()
            ending.cancel()
    assert 1 <= killed <= most
    view = ending.result()
    assert (view.status, view.error.code, view.error.step) == ("failed", "WORKER_LOST", "last")
