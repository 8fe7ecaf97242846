"""Writing a run's events to the store."""

import asyncio
from collections import OrderedDict
from contextlib import suppress

from sqlalchemy import Connection
from temporalio import activity

from sagaplan.activities.locks import wake
from sagaplan.engine.events import PendingEvent
from sagaplan.errors import NotFound
from sagaplan.links import card_link
from sagaplan.settings import Settings
from sagaplan.store import event_log, holdups, locks
from sagaplan.store.core import Store, StoreUnavailable
from sagaplan.store.runs import Progress
from sagaplan.store.watcher import announce

_GAP_SECONDS = 0.03
"""The least time between two of a run's writes in the background. What comes meanwhile goes as one."""
_RUNS_CACHED = 2000
_FOR_A_PERSON = ("approval_requested", "answer_requested", "attention_needed")


def _append(
    connection: Connection, run: str, events: list[event_log.Entry], info: activity.Info
) -> tuple[Progress, set[str]]:
    """Also returns the runs that can go on, because this one has ended and freed its locks."""
    progress = event_log.append(connection, run, events, info.workflow_run_id)
    ends = any(event.type == "run_ended" for _, event in events)
    return progress, locks.release_ended(connection, run, info.scheduled_time.timestamp()) if ends else set()


class EventWriter:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings
        self._queued: dict[str, list[event_log.Entry]] = {}
        self._recorded: OrderedDict[str, int] = OrderedDict()
        self.writing: dict[str, asyncio.Task[None]] = {}

    async def record(self, run: str, events: list[event_log.Entry]) -> None:
        events = [(uid, self._linked(run, event)) for uid, event in events]
        try:
            progress, unblocked = await self._store.write(_append, run, events, activity.info())
        except NotFound as error:
            # A reset has revived a pruned run. With no row it can claim no write, and could never end.
            revived = activity.client().get_workflow_handle(run, run_id=activity.info().workflow_run_id)
            await revived.terminate(reason=error.message)
            raise
        announce(self._store, run, progress)
        await wake(self._store, unblocked)

    def _linked(self, run: str, event: PendingEvent) -> PendingEvent:
        """The workflow does not know the page's address, so the link to a card is added here."""
        if event.type not in _FOR_A_PERSON:
            return event
        link = card_link(self._settings, run, event.data.get("request"))
        return event.model_copy(update={"data": event.data | {"link": link}})

    def record_soon(self, run: str, events: list[event_log.Entry]) -> None:
        """If this fails nothing is lost: the workflow sends an event until it hears that it is stored."""
        if events:
            self._queued[run] = events
            if run not in self.writing:
                self.writing[run] = asyncio.create_task(self._write(run))

    def recorded(self, run: str) -> int | None:
        """The id of the latest event that `record_soon` has stored."""
        return self._recorded.get(run)

    async def _write(self, run: str) -> None:
        try:
            while events := self._queued.pop(run, None):
                # It is watched by itself, since it does not hold up the activity that brought the events.
                with suppress(StoreUnavailable, NotFound), holdups.watching(run):
                    await self.record(run, events)
                    self._recorded[run] = events[-1][0]
                    self._recorded.move_to_end(run)
                    if len(self._recorded) > _RUNS_CACHED:
                        self._recorded.popitem(last=False)
                await asyncio.sleep(_GAP_SECONDS)
        finally:
            del self.writing[run]
