"""Getting the engine's events into the store, in batches and off the critical path.

Every batch starts at the oldest event not known to be recorded, and the store drops those that it has.
So batches may overlap, repeat or overtake each other, and the log still has no gap and no duplicate.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from itertools import islice
from typing import Any

from temporalio import workflow

from sagaplan import messages
from sagaplan.engine.events import PendingEvent
from sagaplan.messages import Record, Recorded, RunRef
from sagaplan.workflows import ui_text
from sagaplan.workflows.internal_activities import internal_activity

Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]

_BATCH_BYTES = 256 << 10
_BATCH_EVENTS = 500
_ATTACHED_BYTES = 8 << 10
_BACKLOG = 1000

_ROUTINE = {
    "run_started",
    "run_status",
    "plan_accepted",
    "step_started",
    "step_done",
    "step_skipped",
    "compensation_started",
    "step_compensated",
}
"""Nobody waits for these, so they may be attached to a tool's activity, although that may start late."""


class EventBuffer:
    def __init__(self, run: RunRef, spawn: Spawn) -> None:
        self._run, self._spawn = run, spawn
        self._unrecorded: deque[tuple[int, PendingEvent, int]] = deque()
        self._bytes = 0
        self.total = 0
        self._recorded = self._sent = self._wanted = 0
        self._flushing = self._notifying = self._must_notify = False
        self._listens: list[str] = []

    @property
    def behind(self) -> bool:
        return len(self._unrecorded) > _BACKLOG

    @property
    def settled(self) -> bool:
        return not (self._unrecorded or self._flushing or self._notifying or self._must_notify)

    def listen_for(self, types: list[str]) -> None:
        """These types are never attached to a tool's activity, as only a recording one wakes listeners."""
        if types != self._listens:
            self._listens = types
            if any(event.type in types for _, event, _ in self._unrecorded):
                self.want(self.total)

    def add(self, event: PendingEvent) -> None:
        size = len(event.model_dump_json().encode())
        # A replay draws the same id, and a reset draws new ones from the point of the reset.
        self._unrecorded.append((workflow.random().getrandbits(63), event, size))
        self._bytes += size
        self.total += 1
        if event.type not in _ROUTINE or event.type in self._listens or event.data.get("status") == "waiting":
            self._wanted = self.total

    def attach(self) -> list[tuple[int, PendingEvent]]:
        """Events for a tool's activity to record on its way."""
        if (
            self._wanted > max(self._recorded, self._sent)
            or self._bytes > _ATTACHED_BYTES
            or self._sent == self.total
        ):
            return []
        self._sent = self.total
        return [(uid, event) for uid, event, _ in self._unrecorded]

    def confirm(self, uid: int | None) -> None:
        """Take a event, and all before it, as stored."""
        for place, entry in enumerate(islice(self._unrecorded, _BATCH_EVENTS), self._recorded + 1):
            if entry[0] == uid:
                self._drop(place)
                return

    def _drop(self, count: int) -> None:
        while self._recorded < count:
            self._bytes -= self._unrecorded.popleft()[2]
            self._recorded += 1

    def want(self, count: int) -> None:
        self._wanted = max(self._wanted, count)

    async def recorded(self, count: int) -> None:
        """Wait until the store has the first `count` events."""
        self.want(count)
        self.flush()
        await workflow.wait_condition(lambda: self._recorded >= count)

    def flush(self) -> None:
        if (
            not self._flushing
            and self._unrecorded
            and (self._sent < self.total or self._wanted > self._recorded)
        ):
            self._flushing = True
            self._spawn(self._send_batch())
        if self._must_notify and not self._notifying:
            self._must_notify, self._notifying = False, True
            self._spawn(self._notify())

    async def _send_batch(self) -> None:
        batch: list[tuple[int, PendingEvent]] = []
        room = _BATCH_BYTES
        for uid, event, size in self._unrecorded:
            if batch and (size > room or len(batch) == _BATCH_EVENTS):
                break
            batch.append((uid, event))
            room -= size
        count = self._recorded + len(batch)
        self._sent = max(self._sent, count)
        summary = ui_text.of_events([event for _, event in batch])
        answer = await internal_activity(
            messages.RECORD, Record(events=batch, run=self._run), Recorded, summary=summary
        )
        self._drop(count)
        self._must_notify |= answer.heard
        self._flushing = False

    async def _notify(self) -> None:
        toolbox = workflow.info().task_queue
        queue = messages.private_queue(toolbox, toolbox)
        await internal_activity(
            messages.NOTIFY, self._run, type(None), summary="Tell the listeners", queue=queue
        )
        self._notifying = False
