"""Two API processes and two workers on PostgreSQL: python -m benchmarks.api_load [RUNS] [SUBSCRIBERS]

Every run waits at a gate, with its subscribers connected. One API process is then killed and started again,
and four approvals with different edits race for each gate, two through each process.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import httpx2

from sagaplan import Client, Context, Toolbox
from sagaplan.settings import Settings
from sagaplan.store import tokens
from sagaplan.store.core import Store
from sagaplan.temporal.ports import free_port

RACERS = 4
AT_ONCE = 10
"""Runs on their way to the gate, and gates being raced for."""
PLAN = {
    "steps": [
        {"id": "left", "tool": "look"},
        {"id": "right", "tool": "look"},
        {"id": "pay", "tool": "pay", "args": {"cents": 0}, "after": ["left", "right"]},
        {"id": "verify", "tool": "look", "after": ["pay"]},
    ]
}

tools = Toolbox("api-load")


@tools.read
async def look() -> int:
    """Do nothing."""
    return 1


@tools.write
def pay(ctx: Context, cents: int) -> None:
    """Leave a line for each call."""
    with open(os.environ["CALLS_FILE"], "a") as calls:
        calls.write(f"{ctx.run_id} {cents}\n")


class Cluster:
    def __init__(
        self, http: httpx2.AsyncClient, environment: dict[str, str], folder: Path, stack: ExitStack
    ) -> None:
        self.http, self._environment, self._folder, self._stack = http, environment, folder, stack
        self.ports = [free_port(), free_port()]

    def spawn(self, *arguments: str) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-m", "sagaplan", *arguments, "--tools", __file__]
        process = subprocess.Popen(
            command, cwd=self._folder, env=self._environment, stdout=subprocess.DEVNULL
        )
        self._stack.callback(process.wait)
        self._stack.callback(process.terminate)
        return process

    async def serve(self, server: int) -> subprocess.Popen[bytes]:
        process = self.spawn("serve", "--no-worker", "--port", str(self.ports[server]))
        while process.poll() is None:
            with suppress(httpx2.TransportError):
                if (await self.http.get(self.url(server, "/readyz"))).is_success:
                    return process
            await asyncio.sleep(0.1)
        raise RuntimeError("A server ended before it was ready.")

    def url(self, server: int, path: str) -> str:
        return f"http://127.0.0.1:{self.ports[server % 2]}{path}"


class Subscriber:
    def __init__(self, run: str) -> None:
        self.run, self.connections, self.at_gate = run, 0, asyncio.Event()
        self.events: list[dict[str, Any]] = []

    async def listen(self, cluster: Cluster, server: int) -> None:
        url = cluster.url(server, f"/v1/runs/{self.run}/events")
        while not self.events or self.events[-1]["type"] != "run_ended":
            headers = {"Last-Event-ID": str(self.events[-1]["number"])} if self.events else {}
            try:
                async with cluster.http.stream("GET", url, headers=headers) as response:
                    response.raise_for_status()
                    self.connections += 1
                    async for line in response.aiter_lines():
                        if line.startswith("data: "):
                            self.events.append(json.loads(line[6:]))
                        if line == "event: approval_requested":
                            self.at_gate.set()
            except httpx2.TransportError:
                await asyncio.sleep(0.5)


async def race(cluster: Cluster, run: str, request: str, slots: asyncio.Semaphore) -> list[int]:
    """Returns the edits that were reported as accepted."""
    async with slots:
        replies = await asyncio.gather(
            *(
                cluster.http.post(
                    cluster.url(cents, f"/v1/runs/{run}/approve"),
                    json={"request": request, "args": {"cents": cents}},
                )
                for cents in range(1, RACERS + 1)
            )
        )
    if odd := [reply.text for reply in replies if reply.status_code not in (200, 409)]:
        raise RuntimeError(odd[0])
    return [cents for cents, reply in enumerate(replies, 1) if reply.json().get("outcome") == "accepted"]


async def drive(
    cluster: Cluster, client: Client, ids: list[str], listeners: list[Subscriber]
) -> tuple[list[list[int]], float]:
    """Returns each run's accepted edits, and the seconds taken without the restart."""
    for _ in range(2):
        cluster.spawn("worker")
    first, _ = await asyncio.gather(cluster.serve(0), cluster.serve(1))
    slots, began = asyncio.Semaphore(AT_ONCE), time.monotonic()

    async def start(index: int) -> str:
        async with slots:
            body = {"plan": PLAN, "id": ids[index]}
            (await cluster.http.post(cluster.url(index, "/v1/runs"), json=body)).raise_for_status()
            if index < len(listeners):
                group.create_task(listeners[index].listen(cluster, index + 1))
            view = await client.run(ids[index]).wait()
        if not view.approvals:
            raise RuntimeError(f"Run {view.id} never reached its gate: {view.error}")
        return view.approvals[0].request

    async with asyncio.TaskGroup() as group:
        requests = await asyncio.gather(*map(start, range(len(ids))))
        await asyncio.gather(*(listener.at_gate.wait() for listener in listeners))
        paused = time.monotonic()
        first.kill()
        first.wait()
        await cluster.serve(0)
        began += time.monotonic() - paused
        accepted = await asyncio.gather(
            *(race(cluster, *pair, slots) for pair in zip(ids, requests, strict=True))
        )
        for run in ids:
            await client.run(run).result()
    return accepted, time.monotonic() - began


async def measure(
    temporal: str, database: str, folder: Path, *, runs: int, subscribers: int
) -> dict[str, float]:
    settings = Settings.load(temporal_address=temporal, database_url=database, home=folder)
    store = await Store.open(settings)
    _, secret = await store.write(tokens.add, "load", [])
    store.close()
    environment = os.environ | {"TEMPORAL_ADDRESS": temporal, "SAGAPLAN_DATABASE_URL": database}
    environment |= {"CALLS_FILE": str(folder / "calls"), "SAGAPLAN_LOG_LEVEL": "WARNING"}
    environment["SAGAPLAN_MAX_OPEN_RUNS"] = str(runs)
    ids = [f"load-{store.id[:8]}-{number}" for number in range(runs)]
    listeners = [Subscriber(run) for run in ids[:subscribers]]
    headers, limits = {"Authorization": f"Bearer {secret}"}, httpx2.Limits(max_keepalive_connections=0)
    async with (
        await Client.connect(settings=settings) as client,
        httpx2.AsyncClient(headers=headers, limits=limits, timeout=120, trust_env=False) as http,
    ):
        with ExitStack() as stack:
            accepted, seconds = await drive(Cluster(http, environment, folder, stack), client, ids, listeners)
        logs = {
            run: [event.model_dump(mode="json") async for event in client.run(run).events()] for run in ids
        }
    calls = defaultdict(list)
    for run, cents in map(str.split, (folder / "calls").read_text().splitlines()):
        calls[run].append(int(cents))
    return {
        "completed": sum(log[-1]["data"]["status"] == "completed" for log in logs.values()),
        "runs with exactly the approved call": sum(
            len(won) == 1 and calls[run] == won for run, won in zip(ids, accepted, strict=True)
        ),
        "subscribers with the exact log": sum(one.events == logs[one.run] for one in listeners),
        "subscribers that resumed": sum(one.connections > 1 for one in listeners),
        "events delivered": sum(len(one.events) for one in listeners),
        "seconds": round(seconds, 1),
    }


def main(runs: int = 200, subscribers: int = 100) -> None:
    from tests.support.servers import PostgresServer, TemporalServer

    with TemporalServer() as temporal, PostgresServer() as postgres, tempfile.TemporaryDirectory() as folder:
        work = measure(
            temporal.address, postgres.new_database(), Path(folder), runs=runs, subscribers=subscribers
        )
        found = asyncio.run(work)
    print(json.dumps(found, indent=2))
    sound = found["completed"] == found["runs with exactly the approved call"] == runs
    sys.exit(not sound or found["subscribers with the exact log"] != min(subscribers, runs))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
