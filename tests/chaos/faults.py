"""Killing or freezing workers, killing servers and stalling connections, at random moments."""

import asyncio
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from tests.chaos.evidence import LOST
from tests.support.proxy import Proxy
from tests.support.rig import Rig
from tests.support.servers import PostgresServer, TemporalServer
from tests.support.world import Act

KINDS = ("worker", "temporal", "postgres", "freeze", "stall")
_FREEZE_FACTOR = 3
"""By default a freeze may then outlast a heartbeat, a claim and the store's patience with a lock."""
_WAKING_SECONDS = 2
"""An attempt that begins this soon after a thaw may have been claimed before the freeze."""
_STARTS = 10


@dataclass(frozen=True)
class Fault:
    kind: str
    at: float
    mended: float
    struck: list[Act]
    """The attempts of writes and compensations that were in flight, and for a worker only its own."""


def in_flight(acts: list[Act]) -> list[Act]:
    running: dict[tuple[int, str], Act] = {}
    for act in acts:
        if act.what in ("begin", "begin_undo"):
            running[act.pid, act.key] = act
        elif act.what in ("return", "raise", "undo", "raise_undo"):
            running.pop((act.pid, act.key), None)
        elif act.what in LOST:
            running = {key: one for key, one in running.items() if one.pid != act.pid}
    return list(running.values())


class Saboteur:
    """Faults of different kinds may overlap."""

    def __init__(
        self, rig: Rig, temporal: TemporalServer, postgres: PostgresServer, proxy: Proxy, seed: int
    ) -> None:
        self._rig, self._proxy = rig, proxy
        self._servers: dict[str, TemporalServer | PostgresServer] = {
            "temporal": temporal,
            "postgres": postgres,
        }
        self._rng = random.Random(seed)
        self._workers = [rig.worker(), rig.worker()]
        self._spare = rig.worker()
        self._mending: dict[str, asyncio.Task[None]] = {}
        self.faults: list[Fault] = []

    async def start_workers(self) -> None:
        await asyncio.gather(*(worker.start() for worker in self._workers))

    async def strike(
        self, *, most: int | None, pause: float, outage: float, until: asyncio.Future[object]
    ) -> None:
        """`pause` is the mean time between faults, and `outage` the longest that a server stays away."""
        for kind in islice(self._kinds(), most):
            wait, away, victim = (self._rng.uniform(0, top) for top in (2 * pause, outage, 2))
            await asyncio.wait([until], timeout=wait)
            if kind in self._mending:
                await self._mending[kind]
            # A fault on an idle system would prove little.
            while not (until.done() or in_flight(self._rig.world.acts())):
                await asyncio.sleep(0.1)
            if until.done():
                break
            if kind == "worker":
                work = self._replace_worker(int(victim))
            elif kind == "freeze":
                work = self._freeze(int(victim), _FREEZE_FACTOR * away)
            elif kind == "stall":
                work = self._stall(away, new=bool(int(victim)))
            else:
                work = self._restart(kind, away)
            self._mending[kind] = asyncio.create_task(work)
        await asyncio.gather(*self._mending.values())

    def _kinds(self) -> Iterator[str]:
        yield from KINDS
        while True:
            yield self._rng.choice([*KINDS, "worker"])

    def _aim(self, index: int) -> tuple[int, list[Act]]:
        """That worker, or the other if it has nothing in flight, with its attempts."""
        flying = in_flight(self._rig.world.acts())
        if not any(act.pid == self._workers[index].pid for act in flying):
            index = 1 - index
        return index, [act for act in flying if act.pid == self._workers[index].pid]

    async def _freeze(self, index: int, seconds: float) -> None:
        world, at = self._rig.world, time.time()
        with world.undisturbed():
            index, struck = self._aim(index)
            (victim := self._workers[index]).freeze()
            world.add(Act("frozen", victim.pid))
        await asyncio.sleep(seconds)
        world.hang_up(victim.pid, time.time() + _WAKING_SECONDS)
        victim.thaw()
        self.faults.append(Fault("freeze", at, time.time(), struck))

    async def _stall(self, seconds: float, *, new: bool) -> None:
        """Hang every open connection to the store for good, and with `new` the next ones too."""
        at, struck = time.time(), in_flight(self._rig.world.acts())
        self._proxy.hang(new=new)
        self._rig.world.add(Act("stalled", 0))
        await asyncio.sleep(seconds)
        self._proxy.mend()
        self.faults.append(Fault("stall", at, time.time(), struck))

    async def _replace_worker(self, index: int) -> None:
        index, struck = self._aim(index)
        victim, at = self._workers[index], time.time()
        victim.kill()
        for tries_left in reversed(range(_STARTS)):
            self._workers[index], self._spare = self._spare, self._rig.worker()
            try:
                await self._workers[index].start()
                break
            except RuntimeError:
                # A worker refuses to start while a server is away. A supervisor would try again.
                if not tries_left:
                    raise
                await asyncio.gather(*(task for kind, task in self._mending.items() if kind != "worker"))
        self.faults.append(Fault("worker", at, time.time(), struck))

    async def _restart(self, kind: str, away: float) -> None:
        at, struck = time.time(), in_flight(self._rig.world.acts())
        await asyncio.to_thread(self._servers[kind].kill)
        await asyncio.sleep(away)
        await asyncio.to_thread(self._servers[kind].start)
        self.faults.append(Fault(kind, at, time.time(), struck))
