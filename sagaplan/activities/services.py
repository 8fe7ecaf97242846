"""What a worker's activities share."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from sagaplan.activities.event_writer import EventWriter
from sagaplan.activities.leases import Leases
from sagaplan.activities.limiters import Limiters
from sagaplan.messages import (
    HEARTBEAT_SECONDS,
    LEDGER_HEARTBEAT_TIMEOUT_SECONDS,
    MODEL_WAIT,
    STORE_MISMATCH,
    RunRef,
)
from sagaplan.planner.planner import Planner
from sagaplan.settings import Settings
from sagaplan.store import holdups
from sagaplan.store.core import Store, StoreUnavailable
from sagaplan.tools.toolbox import Toolbox

T = TypeVar("T")

log = logging.getLogger("sagaplan.worker")

WAIT_SECONDS = 10.0
"""How long an activity waits for the store, a slot or another attempt before it answers `again`."""

_PAUSE_SECONDS = 0.5
_BENIGN = ApplicationErrorCategory.BENIGN


class NotStarted(Exception):
    """The tool has not started, and no attempt is spent."""


@dataclass
class Services:
    tools: Toolbox
    store: Store
    planner: Planner
    leases: Leases
    event_writer: EventWriter
    settings: Settings
    limiters: Limiters = field(default_factory=Limiters)
    writes: set[asyncio.Task[Any]] = field(default_factory=set)
    """Attempts that go on to their end and record it, whatever becomes of their activity."""

    @contextmanager
    def serving(self, run: RunRef) -> Iterator[None]:
        """Refuse a run of another store, whose ledger this worker cannot see, and keep heartbeating."""
        if run.store != self.store.id:
            message = (
                f"A worker took run {run.id!r}, but uses another store than the client that started it. "
                "Give both the same SAGAPLAN_DATABASE_URL (or SAGAPLAN_HOME), and restart the worker."
            )
            log.error("%s This worker's store is %r.", message, self.store.engine.url)
            raise ApplicationError(message, type=STORE_MISMATCH, category=_BENIGN)
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle
        pause = self._heartbeat_pause()

        def heartbeat() -> None:
            # Temporal keeps the reason for `status` to read, since the store cannot.
            if not activity.info().is_local:
                reason = (StoreUnavailable.code, holdup.reason) if holdup.reason else ()
                activity.heartbeat(*reason, *model_wait_details())

        def beat() -> None:
            nonlocal timer
            heartbeat()
            timer = loop.call_later(pause, beat)

        timer = loop.call_later(pause, beat)
        try:
            with holdups.watching(run.id, heartbeat) as holdup:
                yield
        except StoreUnavailable as error:
            raise ApplicationError(error.message, type=error.code, category=_BENIGN) from None
        except asyncio.CancelledError:
            if (why := activity.cancellation_details()) and why.cancel_requested:
                raise
            # The workflow has moved on, or the worker is stopping. Said this way, the SDK logs no traceback.
            message = "The worker stopped during the attempt."
            raise ApplicationError(message, type="WORKER_LOST", category=_BENIGN) from None
        finally:
            timer.cancel()

    def _heartbeat_pause(self) -> float:
        """The set rate, unless a worker with a quicker one scheduled this activity and chose its timeout."""
        info, pause = activity.info(), self.settings.heartbeat_seconds
        # Temporal cuts a heartbeat timeout down to the activity's own, which then needs no heartbeat.
        if not info.heartbeat_timeout or info.heartbeat_timeout == info.start_to_close_timeout:
            return pause
        scale = info.heartbeat_timeout.total_seconds() / LEDGER_HEARTBEAT_TIMEOUT_SECONDS
        return min(pause, scale * HEARTBEAT_SECONDS)

    async def run_to_completion(self, work: Coroutine[Any, Any, T]) -> T:
        task = asyncio.ensure_future(work)
        self.writes.add(task)
        task.add_done_callback(self.writes.discard)
        return await asyncio.shield(task)


def model_wait_details() -> list[dict[str, float]]:
    """An earlier attempt's word on when it began to wait for a model. Each heartbeat must pass it on."""
    return [one for one in activity.info().heartbeat_details if isinstance(one, dict) and MODEL_WAIT in one]


async def retry_store(work: Callable[[], Awaitable[T]], seconds: float = WAIT_SECONDS) -> T:
    """Repeat work while the store is away. It must be safe to repeat."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    while True:
        try:
            return await work()
        except StoreUnavailable:
            if loop.time() > deadline:
                raise NotStarted from None
            await asyncio.sleep(_PAUSE_SECONDS)
