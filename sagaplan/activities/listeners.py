"""Calling the toolbox's listeners with a run's events.

The run's own activity makes the first tries. An event that a listener does not take then waits in the store,
where any worker of the toolbox finds it, so that a long outage holds no run up.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from sagaplan.activities.attempts import Attempt, AttemptResult
from sagaplan.activities.services import Services, log
from sagaplan.engine.events import EVENT_TYPES, Event
from sagaplan.engine.values import Failure
from sagaplan.messages import RunRef
from sagaplan.store import deliveries, queries, runs
from sagaplan.store.core import StoreUnavailable
from sagaplan.store.deliveries import Delivery
from sagaplan.tools.functions import Function
from sagaplan.tools.toolbox import listeners_of

_SECONDS = 30.0
_FIRST_PAUSES = (0.2, 1.0)
_POLL_SECONDS = 2.0


def _types_heard(services: Services) -> list[str]:
    return [kind for kind in EVENT_TYPES if listeners_of(services.tools, kind)]


async def notify(services: Services, run: RunRef) -> None:
    """The run's row has the last event that was offered, so another worker can go on after a crash."""
    store, types = services.store, _types_heard(services)
    offered = (await store.read(runs.get, run.id)).notified
    while events := await store.read(queries.events, run.id, offered, 50, types):
        behind = await store.read(deliveries.behind, run.id)
        for event in events:
            listeners = listeners_of(services.tools, event.type)
            offers = (_offer(services, *named, event, behind) for named in listeners.items())
            if waiting := list(filter(None, await asyncio.gather(*offers))):
                await store.write(deliveries.add, waiting)
                behind |= {one.listener for one in waiting if one.due_at}
        offered = events[-1].number
        await store.write(runs.amend, run.id, notified=offered)


async def _offer(
    services: Services, name: str, listener: Function, event: Event, behind: set[str]
) -> Delivery | None:
    """Make the first tries. Returns what to store if the listener has not taken the event."""
    waiting = partial(Delivery, event.run, name, event.number, time.time())
    if name in behind:
        return waiting(due_at=time.time())
    ending = await _call(services, listener, event)
    for pause in _FIRST_PAUSES:
        if ending.error and not ending.final and ending.error.code != "TOOL_TIMEOUT":
            await asyncio.sleep(pause)
            ending = await _call(services, listener, event)
    if ending.error is None:
        return None
    _log_failure(waiting(), ending.error, again=not ending.final)
    return waiting(due_at=None if ending.final else time.time(), error=ending.error.message)


async def _call(services: Services, listener: Function, event: Event) -> AttemptResult:
    return await Attempt(partial(listener, event), _SECONDS, services.store).ending()


def _log_failure(delivery: Delivery, error: Failure, *, again: bool) -> None:
    log.error(
        "The listener %s failed on event %d of run %s, and %s. %s",
        delivery.listener,
        delivery.event,
        delivery.run,
        "will be called again" if again else "will not be called with it again",
        error.message,
    )


@asynccontextmanager
async def redelivering(services: Services) -> AsyncIterator[None]:
    """Go on offering the waiting events of the toolbox's runs, in the background."""
    task = asyncio.create_task(_keep_redelivering(services))
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def _keep_redelivering(services: Services) -> None:
    while _types_heard(services):
        due = []
        try:
            due = await services.store.read(deliveries.due, services.tools.name)
            await asyncio.gather(*(_redeliver(services, one) for one in due))
        except Exception as error:
            due = []
            log.warning(
                "Events cannot be delivered to their listeners yet. %s",
                error,
                exc_info=not isinstance(error, StoreUnavailable),
            )
        if not due:
            await asyncio.sleep(_POLL_SECONDS)


async def _redeliver(services: Services, delivery: Delivery) -> None:
    store = services.store
    if not await store.write(deliveries.claim, delivery, _SECONDS + 10):
        return
    (event,) = await store.read(queries.events, delivery.run, delivery.event - 1, 1)
    ending = AttemptResult(error=Failure.of("TOOL_CHANGED", "The toolbox no longer has that listener."))
    if listener := listeners_of(services.tools, event.type).get(delivery.listener):
        ending = await _call(services, listener, event)
    if ending.error is None:
        await store.write(deliveries.succeeded, delivery)
    elif not await store.write(deliveries.failed, delivery, ending.error.message, final=ending.final):
        _log_failure(delivery, ending.error, again=False)
