"""Processor time and peak memory of a worker and of a command, for jobs at one size and at ten times that.

Run from the checkout, on Linux: python -m benchmarks.growth [JOB ...]

Each job gets a new worker and an empty store. The command is `sagaplan status`, or `list` for ended runs.
Times leave out the imports. The small job is the median of three, and the large one runs once, so on a busy
machine a time can differ by 70% between runs. `status` leaves out a result of over 8 MiB, which is why the
larger argument costs it less.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from statistics import median

import psutil

from benchmarks.speed.report import peak_mib
from sagaplan import Client, Plan, Toolbox, Worker, cli
from tests.support.fixtures import step
from tests.support.servers import PostgresServer, TemporalServer

STATUS_MIB = 200


def toolbox(queue: str) -> Toolbox:
    tools = Toolbox(queue)
    tools.read(name="text")(lambda: "x" * 5_000_000)
    tools.read(name="padded")(lambda count: [{"id": n, "pad": "x" * 15_000} for n in range(count)])
    tools.read(name="records")(lambda count: [{"sku": f"S{n:06}", "count": n % 10} for n in range(count)])
    tools.read(name="length")(lambda value: len(value))
    tools.read(name="same")(lambda value: value)
    tools.write(name="gated", approval=True)(lambda value: value)
    return tools


async def complete(client: Client, *steps: dict) -> str:
    outcome = await (await client.start(Plan(steps=list(steps)))).result()
    assert outcome.status == "completed", outcome.error
    return outcome.id


async def argument(client: Client, scale: int) -> list[str]:
    made = step("all", "records", {"count": 40_000 * scale})
    return ["status", await complete(client, made, step("n", "length", {"value": "${all}"}))]


async def shared(client: Client, scale: int) -> list[str]:
    each = step("each", "length", {"value": "${text}"}, for_each=list(range(30 * scale)))
    return ["status", await complete(client, step("text", "text"), each)]


async def items(client: Client, scale: int) -> list[str]:
    each = step("each", "same", {"value": "${item.id}"}, for_each="${all}")
    return ["status", await complete(client, step("all", "padded", {"count": 200 * scale}), each)]


async def approvals(client: Client, scale: int) -> list[str]:
    each = step("each", "gated", {"value": "${item}"}, for_each=list(range(100 * scale)))
    run = await client.start(Plan(steps=[each]))
    assert len((await run.wait()).approvals) == 100 * scale
    return ["status", run.id]


async def ended(client: Client, scale: int) -> list[str]:
    for _ in range(3 * scale):
        await asyncio.gather(*(complete(client, step("one", "same", {"value": 1})) for _ in range(10)))
    return ["list"]


JOBS = {job.__name__: job for job in (argument, shared, items, approvals, ended)}


async def measure(job: str, scale: int, queue: str) -> list[float]:
    """The seconds and the MiB of a new worker that does the job, and then of the command that shows it."""
    this = [sys.executable, "-m", __spec__.name]
    worker = await asyncio.create_subprocess_exec(
        *this, "--worker", queue, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    try:
        await worker.stdout.readline()
        process = psutil.Process(worker.pid)
        before = sum(process.cpu_times()[:2])
        async with await Client.connect(toolbox(queue)) as client:
            command = await JOBS[job](client, scale)
        used = [sum(process.cpu_times()[:2]) - before, peak_mib(process)]
    finally:
        worker.kill()
        await worker.wait()
    printed = await asyncio.to_thread(subprocess.check_output, [*this, "--command", *command])
    return [*used, *map(float, printed.split())]


async def work(queue: str) -> None:
    async with Worker(toolbox(queue)):
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.read)


def run_command(words: list[str]) -> None:
    """The memory is that of the first time. The seconds are those of a second, which imports nothing."""
    sys.argv, peaks = ["sagaplan", *words], []
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        for _ in range(2):
            began = time.process_time()
            try:
                cli.main()
            except SystemExit as ending:
                assert ending.code in (None, 0, 3), ending.code
            peaks.append(peak_mib(psutil.Process()))
    print(time.process_time() - began, peaks[0])


def main(jobs: list[str]) -> bool:
    print("| Job | Store | Worker, s | Worker, MiB | Command, s | Command, MiB |", flush=True)
    holds = True
    with TemporalServer() as temporal, PostgresServer() as postgres, tempfile.TemporaryDirectory() as home:
        os.environ.update(TEMPORAL_ADDRESS=temporal.address, SAGAPLAN_HOME=home)
        for job, store in ((job, store) for job in jobs for store in ("SQLite", "PostgreSQL")):
            # The small job is over in a second, so one measurement of it is mostly noise.
            found = []
            for number, scale in enumerate((1, 1, 10, 1)):
                name = f"{job}-{store}-{number}".lower()
                url = f"sqlite:///{home}/{name}.db" if store == "SQLite" else postgres.new_database()
                os.environ["SAGAPLAN_DATABASE_URL"] = url
                found.append(asyncio.run(measure(job, scale, name)))
            pairs = [(median([*figures[:2], figures[3]]), figures[2]) for figures in zip(*found, strict=True)]
            cells = (
                f"{one:.{digits}f}, {ten:.{digits}f}"
                for (one, ten), digits in zip(pairs, (1, 0, 2, 0), strict=True)
            )
            print(f"| {job} | {store} | {' | '.join(cells)} |", flush=True)
            holds &= all(ten <= 12 * one for one, ten in pairs)
            holds &= job != "shared" or pairs[3][1] < STATUS_MIB
    print(
        f"Nothing grew over 12 times, and `status` of the shared value took under {STATUS_MIB} MiB: {holds}"
    )
    return holds


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--worker", queue]:
            asyncio.run(work(queue))
        case ["--command", *words]:
            run_command(words)
        case chosen:
            sys.exit(not main(chosen or list(JOBS)))
