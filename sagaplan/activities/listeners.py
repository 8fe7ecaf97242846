"""Calling the toolbox's listeners with a run's events."""

import asyncio
from functools import partial

from sagaplan.activities.attempts import Attempt
from sagaplan.activities.services import Services, log
from sagaplan.engine.events import EVENT_TYPES, Event
from sagaplan.messages import RunRef
from sagaplan.store import queries, runs
from sagaplan.tools.functions import Function
from sagaplan.tools.toolbox import listeners_of

_SECONDS = 30.0
_PAUSES = (0.2, 1.0, None)


async def notify(services: Services, run: RunRef) -> None:
    """The run's row has the last event delivered, so another worker can go on after a crash."""
    types = [kind for kind in EVENT_TYPES if listeners_of(services.tools, kind)]
    delivered = (await services.store.read(runs.get, run.id)).notified
    while events := await services.store.read(queries.events, run.id, delivered, 50, types):
        for event in events:
            await asyncio.gather(
                *(_call_listener(services, one, event) for one in listeners_of(services.tools, event.type))
            )
        delivered = events[-1].number
        await services.store.write(runs.amend, run.id, notified=delivered)


async def _call_listener(services: Services, listener: Function, event: Event) -> None:
    for pause in _PAUSES:
        ending = await Attempt(partial(listener, event), _SECONDS, services.store).ending()
        if ending.error is None:
            return
        if pause is None or ending.final or ending.error.code == "TOOL_TIMEOUT":
            name = getattr(listener, "__name__", listener)
            log.error(
                "The listener %s failed on event %d of run %s. %s",
                name,
                event.number,
                event.run,
                ending.error.message,
            )
            return
        await asyncio.sleep(pause)
