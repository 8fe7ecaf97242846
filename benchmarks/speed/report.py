"""Timing, and the lines that report it."""

import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from statistics import median

from benchmarks.speed.graphs import Work

Samples = dict[str, list[float]]


@contextmanager
def counting(steps: int) -> Iterator[None]:
    before = Work.done
    yield
    assert Work.done - before == steps, f"{Work.done - before} steps ran, not {steps}"


async def timed(run: Callable[[], Awaitable[object]]) -> float:
    began = time.perf_counter()
    await run()
    return time.perf_counter() - began


async def interleaved(
    runs: Mapping[str, Callable[[], Awaitable[object]]], steps: int, rounds: int
) -> Samples:
    """Each engine in turn, again and again, after one round that is not counted."""
    samples: Samples = {name: [] for name in runs}
    for _ in range(rounds + 1):
        for name, run in runs.items():
            with counting(steps):
                samples[name].append(await timed(run))
    return {name: seconds[1:] for name, seconds in samples.items()}


def show(title: str, samples: Samples, unit: str = "ms", scale: float = 1000) -> dict[str, float]:
    print(f"\n{title}: median (least to most)")
    for name, values in samples.items():
        middle, least, most = (
            f"{scale * pick(values):,.{2 if scale == 1 else 1}f}" for pick in (median, min, max)
        )
        print(f"  {name:<34}{middle:>10} {unit} ({least} to {most})", flush=True)
    return {name: median(values) for name, values in samples.items()}


def figure(what: str, value: float) -> None:
    print(f"  => {what}: {value:,.2f}", flush=True)


def peak_mib(process):
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024
