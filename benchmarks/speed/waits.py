"""How long people and models are kept waiting."""

import asyncio
import json
import sys
import time

from benchmarks.speed import graphs
from benchmarks.speed.report import Samples, figure, interleaved, show
from sagaplan import Client, Plan
from sagaplan.settings import Settings
from sagaplan.testing import tool_calls

MODEL_SECONDS, LOOKUP_SECONDS = 1.0, 0.3


async def model(rig):
    """The model is scripted and takes a fixed time, so this shows the shape of the two ways and no more."""
    ours, calls = rig.ours[0], {}
    args = [{"seconds": LOOKUP_SECONDS + at / 1e6} for at in range(8)]
    lookups = [{"id": f"s{at}", "tool": "read", "args": one} for at, one in enumerate(args)]
    answer = {"action": "respond", "answer": "Done.", "citations": ["s0"]}
    loop = Plan(steps=[{"id": "agent", "task": "Look up eight things.", "tools": ["read"]}])

    def way(name, goal, replies):
        def slowly(reply):
            return lambda request: time.sleep(MODEL_SECONDS) or reply

        async def run():
            rig.model.add(*map(slowly, replies))
            calls[name] = (await ours.finish(goal)).usage.model_calls

        return name, run

    ways = [
        way("one plan", "Look up eight things.", [{"steps": lookups}, answer]),
        way("one tool call a turn", loop, [*(tool_calls(("read", one)) for one in args), "Done."]),
    ]
    title = f"Simulated: 8 lookups of {LOOKUP_SECONDS} s, and a scripted model that takes {MODEL_SECONDS} s"
    took = show(title, await interleaved(dict(ways), 8, 3))
    print(f"  model calls: {calls}")
    figure("speed-up", took["one tool call a turn"] / took["one plan"])


async def latency(rig):
    bare = next(one for one in rig.others if one.name == "tuned Temporal").compile(graphs.chain(50))
    samples: Samples = {"one bare activity": [one / 50 for one in (await interleaved({"": bare}, 50, 5))[""]]}
    for ours in rig.ours:
        samples[f"{ours.name}: approval to tool"] = [await _approval(ours) for _ in range(20)]
        samples[f"{ours.name}: event, same process"] = [await _heard_here(ours) for _ in range(20)]
        samples[f"{ours.name}: event, another process"] = await _heard_elsewhere(
            ours, rig.settings[ours.name]
        )
    took = show("Latency", samples)
    for name in (name for name in took if name != "one bare activity"):
        figure(f"{name}, in activities", took[name] / took["one bare activity"])


async def _approval(ours):
    run = await ours.client.start(Plan(steps=[{"id": "a", "tool": "gated_clock"}], result="${a}"))
    (request,) = (await run.wait()).approvals
    sent = time.time()
    await run.approve(request.request)
    return (await run.result()).result - sent


def _ticking(count):
    steps = [{"id": "s0", "wait": 0.2}]
    for at in range(1, count + 1):
        steps += [{"id": f"t{at}", "tool": "clock", "after": f"s{at - 1}"}]
        steps += [{"id": f"s{at}", "tool": "read", "args": {"seconds": 0.3}, "after": f"t{at}"}]
    return Plan(steps=steps)


async def delays(run):
    """From the moment that a tool returned to the moment that its `step_done` was heard."""
    clocked = (event async for event in run.events() if event.type == "step_done" and event.tool == "clock")
    return [time.time() - event.data["result"] async for event in clocked]


async def _heard_here(ours):
    return (await delays(await ours.client.start(_ticking(1))))[0]


async def _heard_elsewhere(ours, settings):
    pipe = asyncio.subprocess.PIPE
    command = (sys.executable, "-m", __name__, settings.model_dump_json())
    listener = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
    await listener.stdout.readline()
    run = await ours.client.start(_ticking(20))
    heard, _ = await listener.communicate(run.id.encode())
    return json.loads(heard)


async def _listen(settings):
    async with await Client.connect(settings=Settings.load(**json.loads(settings))) as client:
        print("ready", flush=True)
        print(json.dumps(await delays(client.run(sys.stdin.read()))))


if __name__ == "__main__":
    asyncio.run(_listen(sys.argv[1]))
