"""What grows with the size of the work, measured on a worker in a process of its own."""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import asynccontextmanager

import psutil
from sqlalchemy import text

from benchmarks.speed import graphs
from benchmarks.speed.ours import Sagaplan, toolbox
from benchmarks.speed.report import figure, peak_mib, show
from sagaplan import Client, Plan, Worker
from sagaplan.settings import Settings
from tests.support.fixtures import history

MIB = 1 << 20


@asynccontextmanager
async def _worker(queue, settings):
    command = (sys.executable, "-m", __name__, queue, settings.model_dump_json())
    child = await asyncio.create_subprocess_exec(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    await child.stdout.readline()
    try:
        async with await Client.connect(toolbox(queue), settings=settings) as client:
            yield Sagaplan("sagaplan", client), psutil.Process(child.pid)
    finally:
        child.kill()
        await child.wait()


async def scale(rig):
    steps = [{"id": "each", "tool": "write", "for_each": "${inputs.all}"}]
    plan, each = Plan(inputs={"all": {"type": "array"}}, steps=steps), {}
    async with _worker("scale", rig.settings["sagaplan"]) as (ours, worker):
        for count in (100, 1000, 10_000, 1000):
            began = time.perf_counter()
            outcome = await ours.finish(plan, inputs={"all": list(range(count))})
            assert len(outcome.standing) == count
            each.setdefault(f"{count:,} items", []).append((time.perf_counter() - began) / count)
        peak = peak_mib(worker)
    took = show("A for_each of writes, for each item", each)
    figure("an item of 10,000 over one of 1,000", took["10,000 items"] / took["1,000 items"])
    figure("the worker's peak memory, MiB", peak)


async def check(rig):
    tools, each = toolbox("check"), {}
    for count in (100, 1000) * 7:
        steps = [
            {"id": node.id, "tool": "read", "args": {"seconds": f"${{{node.needs[0]}}}" if node.needs else 0}}
            for node in graphs.chain(count)
        ]
        began = time.perf_counter()
        assert tools.check({"steps": steps}).ok
        each.setdefault(f"{count:,} steps", []).append((time.perf_counter() - began) / count)
    took = show("The check, for each step", each, "us", 1e6)
    figure("a step of 1,000 over one of 100", took["1,000 steps"] / took["100 steps"])


async def idle(rig):
    plan = Plan(steps=[{"id": "a", "tool": "gated_clock"}])
    print("\nRuns that wait for approval")
    async with _worker("idle", rig.settings["sagaplan"]) as (ours, worker):

        async def park():
            await (await ours.client.start(plan)).wait()

        for batch in range(1, 31):
            await asyncio.gather(*(park() for _ in range(50)))
            if batch in (1, 20, 30):
                print(f"  {batch * 50:,} waiting: the worker has {worker.memory_info().rss / MIB:.0f} MiB")
            if batch == 20:
                worker.cpu_percent()
                await asyncio.sleep(60)
                figure("with 1,000 waiting, % of a core over a minute", worker.cpu_percent())


async def footprint(rig):
    """A step's share is the difference between runs of 25 steps and of 5. The rest is the run's own."""
    ours, sizes = rig.ours[1], {}
    store = ours.client._session.store
    stored = text("SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables")
    for tool, length in ((tool, length) for tool in ("read", "write") for length in (5, 25)):
        run = ours.using(tool).compile(graphs.chain(length))
        before = await store.read(lambda connection: connection.scalar(stored))
        outcomes = [await run() for _ in range(50)]
        grown = float(await store.read(lambda connection: connection.scalar(stored)) - before) / 50
        (events,) = await history(ours.client, outcomes[-1])
        sizes[tool, length] = (
            len(events),
            sum(one.ByteSize() for one in events),
            outcomes[-1].last_event,
            grown,
        )
    print("\nFootprint: Temporal events, history bytes, store events, PostgreSQL bytes with indexes")
    for tool in ("read", "write"):
        step = [(long - short) / 20 for short, long in zip(sizes[tool, 5], sizes[tool, 25], strict=True)]
        own = [short - 5 * share for short, share in zip(sizes[tool, 5], step, strict=True)]
        print(f"  a {tool}: {[round(one, 1) for one in step]}; its run: {[round(one, 1) for one in own]}")


async def _work(queue, settings):
    async with Worker(toolbox(queue), settings=Settings.load(**json.loads(settings))):
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_work(*sys.argv[1:]))
