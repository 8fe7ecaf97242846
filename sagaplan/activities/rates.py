"""Getting an attempt its turn under its tool's `rate`. `store/rates.py` has the rules."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any
from uuid import uuid4

from temporalio import activity

from sagaplan.activities.services import Services, retry_store
from sagaplan.engine.commands import Outcome
from sagaplan.engine.values import Failure
from sagaplan.messages import RATE_WAIT, RunRef
from sagaplan.store import rates
from sagaplan.store.core import Store, StoreUnavailable
from sagaplan.store.rates import LEASE_SECONDS, SOON_SECONDS, TurnRequest
from sagaplan.tools.program_loop import AsyncCall, on_program_loop
from sagaplan.tools.tool import Tool

SENDING_SECONDS = 1.0
"""An attempt that has run for this long is taken to have sent its request."""
_WAIT_SECONDS = 5.0
"""The longest wait inside an activity. The workflow does the rest, where waiting takes no worker's slot."""
_TICK_SECONDS = 0.1


class Turn:
    """One attempt's leave to begin, or else the time until it is worth asking again."""

    def __init__(self, pause: float = 0.0) -> None:
        self._pause = pause
        self._held_until = -math.inf if pause else math.inf
        self._begun = asyncio.Event()

    @property
    def held(self) -> bool:
        return time.monotonic() < self._held_until

    def begin(self) -> None:
        self._begun.set()

    def wait_outcome(self, attempts: int) -> Outcome:
        """The answer of an activity that does not hold its turn."""
        reason = Failure.of(RATE_WAIT, "The call waits for its tool's rate.")
        return Outcome(status="again", error=reason, attempts=attempts, retry_after=self._pause or None)

    @asynccontextmanager
    async def kept(self, store: Store, request: TurnRequest) -> AsyncIterator[None]:
        self._extend()
        sent = asyncio.create_task(self._until_sent())
        keeping = asyncio.create_task(self._keep(store, request, sent))
        try:
            yield
        finally:
            sent.cancel()
            await asyncio.shield(keeping)

    def _extend(self) -> None:
        # The other half of the lease is for the attempt to begin and send its request.
        self._held_until = time.monotonic() + LEASE_SECONDS / 2

    async def _until_sent(self) -> None:
        await self._begun.wait()
        # Ticks are counted, so that time in which the tool could not run is left out.
        await on_program_loop(_ticks, AsyncCall("sagaplan"))

    async def _keep(self, store: Store, request: TurnRequest, sent: asyncio.Task[None]) -> None:
        """If the store is away, the turn comes free when its lease runs out."""
        while not (await asyncio.wait([sent], timeout=LEASE_SECONDS / 5))[0]:
            with suppress(StoreUnavailable):
                if await store.write(rates.renew, request):
                    self._extend()
        with suppress(StoreUnavailable):
            await store.write(rates.count if self._begun.is_set() else rates.give_back, request)


async def _ticks() -> None:
    for _ in range(round(SENDING_SECONDS / _TICK_SECONDS)):
        await asyncio.sleep(_TICK_SECONDS)


@asynccontextmanager
async def taking_turn(
    services: Services, run: RunRef, call: str, tool: Tool[..., Any]
) -> AsyncIterator[Turn]:
    """Make the attempt inside the block, and only if the turn is held."""
    if tool.rate is None:
        yield Turn()
        return
    request = TurnRequest(services.tools.name, tool.name, tool.rate, run.id, call, uuid4().hex)
    if pause := await _ask(services, request):
        yield Turn(pause)
        return
    turn = Turn()
    async with turn.kept(services.store, request):
        yield turn


async def _ask(services: Services, request: TurnRequest) -> float:
    """Returns 0 once the call has its turn, or the pause that is left to the workflow."""
    deadline, room = time.monotonic() + _WAIT_SECONDS, services.limiters.rate_waiters
    while pause := await retry_store(lambda: services.store.write(rates.ask, request)):
        long = pause > SOON_SECONDS or time.monotonic() + pause > deadline
        if long or room.locked() or activity.info().is_local:
            break
        async with room:
            await asyncio.sleep(pause)
    return pause
