"""A `for_each` of 10,000 writes, and another whose last item fails while an approval is open.

Run from the checkout: python -m benchmarks.many_writes [COUNT]
"""

import asyncio
import resource
import sys
import tempfile
import time
from collections import Counter

from sagaplan import Client, Plan, Toolbox, ToolError, Worker
from sagaplan.settings import Settings
from tests.support.fixtures import history, step
from tests.support.servers import TemporalServer

tools = Toolbox("many-writes")
made, undone = Counter(), Counter()


@tools.write
async def put(n: int, bad: int) -> int:
    if n == bad:
        raise ToolError("The last one fails.")
    made[n] += 1
    return n


@put.compensate
async def take(result: int) -> None:
    undone[result] += 1


async def measure(client: Client, count: int, *, failing: bool) -> bool:
    made.clear()
    undone.clear()
    steps = [
        step("each", "put", {"n": "${item}", "bad": count - 1 if failing else -1}, for_each="${inputs.all}")
    ]
    if failing:
        steps.append(step("open", "put", {"n": -2, "bad": -1}, approval=True))
    began = time.perf_counter()
    plan = Plan(inputs={"all": {"type": "array"}}, steps=steps, result="${each}")
    run = await client.start(plan, inputs={"all": list(range(count))})
    outcome = await run.result()
    seconds = time.perf_counter() - began
    executions = await history(client, run)
    print(
        f"{outcome.status}: {made.total():,} writes and {undone.total():,} compensations in {seconds:.0f} s; "
        f"{len(outcome.standing):,} standing; {len(executions)} executions, the longest of "
        f"{max(map(len, executions)):,} events, the largest of "
        f"{max(sum(event.ByteSize() for event in events) for events in executions) / 2**20:.1f} MiB",
        flush=True,
    )
    if not failing:
        return outcome.result == list(range(count)) and made == Counter(range(count))
    asked = [event.type async for event in run.events() if event.step == "open"]
    held = asked == ["approval_requested", "request_closed", "step_skipped"]
    return held and made == undone == Counter(range(count - 1)) and not outcome.standing


async def main(count: int) -> bool:
    with TemporalServer() as temporal, tempfile.TemporaryDirectory() as home:
        settings = Settings.load(home=home, temporal_address=temporal.address)
        async with await Client.connect(tools, settings=settings) as client, Worker(tools, settings=settings):
            right = [await measure(client, count, failing=failing) for failing in (False, True)]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"Each call made once, and undone once where due: {all(right)}. Peak memory: {peak:.0f} MiB.")
    return all(right)


if __name__ == "__main__":
    sys.exit(not asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 10_000)))
