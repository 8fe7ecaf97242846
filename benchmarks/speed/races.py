"""The same graphs on every engine."""

import asyncio

from benchmarks.speed import graphs
from benchmarks.speed.report import counting, figure, interleaved, show, timed

TUNED, STOCK = "tuned Temporal", "stock Temporal"


async def _race(title, engines, graph, rounds):
    runs = {engine.name: engine.compile(graph) for engine in engines}
    return show(title, await interleaved(runs, len(graph), rounds))


async def chain(rig):
    ours = [one.using(tool) for one in rig.ours for tool in ("read", "write", "inline")]
    took = await _race("Chain of 50 no-op steps", [*ours, *rig.others], graphs.chain(50), rig.rounds)
    for one in rig.ours:
        for tool, other in (("read", TUNED), ("write", TUNED), ("inline", "LangGraph")):
            figure(f"{one.name}, {tool}, over {other}", took[f"{one.name}, {tool}"] / took[other])


async def fan(rig):
    ours = [one.using(tool) for one in rig.ours for tool in ("read", "inline")]
    took = await _race("Fan of 100 no-op steps", [*ours, *rig.others], graphs.fan(100), rig.rounds)
    figure("inline reads over LangGraph", took["sagaplan, inline"] / took["LangGraph"])


async def throughput(rig):
    def hundred(run):
        return lambda: asyncio.gather(*(run() for _ in range(100)))

    engines = [*rig.ours, *(one for one in rig.others if one.name != STOCK)]
    runs = {engine.name: hundred(engine.compile(graphs.chain(5))) for engine in engines}
    samples = await interleaved(runs, 500, min(rig.rounds, 3))
    rates = {name: [500 / seconds for seconds in values] for name, values in samples.items()}
    rate = show("100 concurrent runs of 5 steps", rates, "steps/s", 1)
    for one in rig.ours:
        figure(f"{one.name} over {TUNED}", rate[one.name] / rate[TUNED])


async def uneven(rig):
    engines = [rig.ours[0], *(one for one in rig.others if one.name != STOCK)]
    stretch = {engine.name: [] for engine in engines}
    for seed in range(20):
        graph = graphs.uneven(seed)
        # The steps mostly sleep, so the engines run each graph at the same time.
        runs = [timed(engine.compile(graph)) for engine in engines]
        with counting(len(graph) * len(engines)):
            for engine, seconds in zip(engines, await asyncio.gather(*runs), strict=True):
                stretch[engine.name].append(seconds / graphs.critical_path(graph))
    show("20 uneven graphs of 30 steps, time over the critical path", stretch, "x", 1)
    figure("the worst graph over its critical path", max(stretch["sagaplan"]))
    ahead = sum(ours < theirs for ours, theirs in zip(stretch["sagaplan"], stretch["LangGraph"], strict=True))
    figure("graphs on which sagaplan is ahead of LangGraph", ahead)
