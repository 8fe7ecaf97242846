"""sagaplan as shipped: every run is checked, and its events and writes are recorded in the store."""

import time
from contextlib import asynccontextmanager

from benchmarks.speed.graphs import Work
from sagaplan import Client, Plan, Toolbox, Worker
from sagaplan.settings import Settings


def toolbox(name: str) -> Toolbox:
    tools = Toolbox(name)

    async def step(seconds: float = 0) -> int:
        return await Work.step(seconds)

    async def clock() -> float:
        return time.time()

    tools.read(name="read")(step)
    tools.read(name="inline", inline=True)(step)
    tools.write(name="write", approval=False)(step)
    tools.read(name="clock")(clock)
    tools.write(name="gated_clock")(clock)
    return tools


class Sagaplan:
    def __init__(self, name: str, client: Client, tool: str = "read") -> None:
        self.name, self.client, self._tool = name, client, tool

    def using(self, tool: str) -> "Sagaplan":
        return Sagaplan(f"{self.name}, {tool}", self.client, tool)

    def compile(self, graph):
        steps = [
            {"id": node.id, "tool": self._tool, "after": node.needs, "args": {"seconds": node.seconds}}
            for node in graph
        ]
        plan = Plan(steps=steps, max_parallel=100)
        return lambda: self.finish(plan)

    async def finish(self, plan, **options):
        outcome = await (await self.client.start(plan, **options)).result()
        assert outcome.status == "completed", outcome.error
        return outcome


@asynccontextmanager
async def sagaplan(name: str, queue: str, settings: Settings):
    tools = toolbox(queue)
    async with await Client.connect(tools, settings=settings) as client, Worker(tools, settings=settings):
        yield Sagaplan(name, client)
