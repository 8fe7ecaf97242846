"""Getting an attempt its turn under its tool's `rate`. `store/rates.py` has the rules."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import Any
from uuid import uuid4

from temporalio import activity

from sagaplan.activities.services import Services, retry_store
from sagaplan.engine.commands import Outcome
from sagaplan.engine.values import Failure
from sagaplan.messages import RATE_WAIT, RunRef
from sagaplan.store import rates
from sagaplan.store.core import StoreUnavailable
from sagaplan.store.rates import LEASE_SECONDS, SOON_SECONDS, TurnRequest
from sagaplan.tools.program_loop import AsyncCall, on_program_loop
from sagaplan.tools.tool import Tool

SENDING_SECONDS = 1.0
"""An attempt that has run for this long is taken to have sent its request."""
_WAIT_SECONDS = 5.0
"""The longest wait inside an activity. The workflow does the rest, where waiting takes no worker's slot."""
_TICK_SECONDS = 0.1
_HELD_SECONDS = LEASE_SECONDS / 2
"""The other half of a lease is for the attempt to begin and send its request."""
_RENEW_SECONDS = LEASE_SECONDS / 5


class Turn:
    """One attempt's leave to begin. With no `request` the tool has no rate, and the turn is always held."""

    def __init__(self, services: Services, request: TurnRequest | None = None) -> None:
        self._services, self._request = services, request
        self._held_until = -math.inf if request else math.inf
        self._pause = 0.0
        self._begun = asyncio.Event()

    @property
    def held(self) -> bool:
        return time.monotonic() < self._held_until

    def begin(self) -> None:
        self._begun.set()

    def wait_outcome(self, attempts: int) -> Outcome:
        """The answer of an activity that does not hold its turn."""
        reason = Failure.of(RATE_WAIT, "The call waits for its tool's rate limit.")
        return Outcome(status="again", error=reason, attempts=attempts, retry_after=self._pause or None)

    async def regain(self) -> None:
        """Wait for as long as it takes. It is for a claimed write whose turn ran out in a stall."""
        while not self.held:
            await asyncio.sleep(min(await retry_store(self._ask, math.inf), SOON_SECONDS))

    async def take(self) -> bool:
        """Returns False if the rest of the wait is left to the workflow."""
        deadline, room = time.monotonic() + _WAIT_SECONDS, self._services.limiters.rate_waiters
        while pause := await retry_store(self._ask):
            long = pause > SOON_SECONDS or time.monotonic() + pause > deadline
            if long or room.locked() or activity.info().is_local:
                return False
            async with room:
                await asyncio.sleep(pause)
        return True

    @asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        """Renew the turn until the attempt is counted, or give it back if none begins."""
        sent = asyncio.create_task(self._until_sent())
        keeping = asyncio.create_task(self._keep(sent))
        try:
            yield
        finally:
            sent.cancel()
            await asyncio.shield(keeping)

    async def _ask(self) -> float:
        assert self._request
        asked_at = time.monotonic()
        self._pause = await self._services.store.write(rates.ask, self._request)
        if not self._pause:
            self._held_until = asked_at + _HELD_SECONDS
        return self._pause

    async def _until_sent(self) -> None:
        await self._begun.wait()
        # Ticks are counted, so that time in which the tool could not run is left out.
        await on_program_loop(_ticks, AsyncCall("sagaplan"))

    async def _keep(self, sent: asyncio.Task[None]) -> None:
        """If the store is away, the turn comes free when its lease runs out."""
        store, request = self._services.store, self._request
        assert request
        while not (await asyncio.wait([sent], timeout=_RENEW_SECONDS))[0]:
            asked_at = time.monotonic()
            with suppress(StoreUnavailable):
                if await store.write(rates.renew, request):
                    self._held_until = asked_at + _HELD_SECONDS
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
    request = None
    if tool.rate:
        request = TurnRequest(services.tools.name, tool.name, tool.rate, run.id, call, uuid4().hex)
    turn = Turn(services, request)
    async with turn.kept() if request and await turn.take() else nullcontext():
        yield turn
