"""A stand-in for the person who starts, approves, edits, cancels, resolves and retries a run."""

import asyncio
import os
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from sagaplan import Plan, Run, SagaplanError
from sagaplan.client import launcher
from sagaplan.client.session import RPC_TIMEOUT, NoWorkflow, temporal_errors
from sagaplan.engine.decisions import Action
from sagaplan.engine.events import Event
from sagaplan.store import schedules
from sagaplan.store.views import RunView, StepView
from tests.chaos.approvers import APPROVER, OUTSIDERS, REQUESTER
from tests.chaos.evidence import in_effect
from tests.chaos.scenarios import EDIT, Scenario
from tests.support.rig import Rig
from tests.support.world import Act

T = TypeVar("T")

_LOOK_SECONDS = 1.0
_LEAP_NIGHT = "0 3 29 2 *"
_SHORT_HISTORY, _USUAL_HISTORY = 40, launcher.HISTORY_EVENTS


def is_progress(event: Event) -> bool:
    """A signal that changes nothing is logged too, and the status may flicker while one is weighed."""
    return event.type != "run_status" and event.data.get("outcome") not in ("refused", "repeat")


class Person:
    """Sees one lineage through. Whatever an outage refuses or queues, they send again.

    The world hears of their approvals and orders before sagaplan does.
    """

    def __init__(self, rig: Rig, name: str, scenario: Scenario, launching: asyncio.Lock) -> None:
        self._rig, self._name, self._scenario, self._launching = rig, name, scenario, launching
        self.runs: list[Run] = []
        self.endings: dict[str, RunView] = {}
        """Each run as it ended, since a later resolution or retry changes what it lists as standing."""

    async def see_through(self, patience: float, every: float) -> None:
        """Looks `every` so many seconds, and gives up once there has been no progress for `patience`."""
        try:
            async with asyncio.timeout(patience) as limit:
                async for _ in self._progress(every):
                    limit.reschedule(asyncio.get_running_loop().time() + patience)
        except TimeoutError:
            if not self.runs:
                raise
            self._note("gave_up", "")

    async def _progress(self, every: float) -> AsyncIterator[None]:
        run, retries = await persist(self._start), list(self._scenario.retries)
        while run:
            self.runs.append(run)
            async for _ in self._steer(run, every):
                yield
            if self.endings[run.id].status == "completed" or not retries:
                return
            name = f"{self._name}-retry{len(self.runs)}"
            if retries.pop(0):
                self._rig.world.release(name)
            run = await persist(self._retry, name)

    async def _steer(self, run: Run, every: float) -> AsyncIterator[None]:
        """Yields whenever the run has made progress, until it ends."""
        cancel_after = self._scenario.cancel_after if run is self.runs[0] else None
        cancel_at, latest = time.monotonic() + (cancel_after or float("inf")), 0
        while True:
            await asyncio.sleep(every)
            with suppress(SagaplanError):
                view = await run.status(values=False)
                if view.last_event > latest:
                    news = [event async for event in run.events(latest, follow=False)]
                    latest = news[-1].number
                    if any(map(is_progress, news)):
                        yield
                if view.ended:
                    self.endings[run.id] = view
                    return
                if time.monotonic() > cancel_at:
                    self._note("ordered_cancel", "")
                    await run.cancel(by="dana")
                    cancel_at = float("inf")
                await self._decide(run, view)
                for receive in (one for one in view.steps if one.kind == "receive"):
                    # Some are sent before their step waits, and all may be sent again.
                    if receive.status == "waiting" or (receive.status == "pending" and len(receive.id) % 2):
                        with suppress(SagaplanError):
                            await run.send(receive.id, "confirmed")
                for step in view.attention:
                    with suppress(SagaplanError):
                        await self._resolve(run, view.step(step))

    @asynccontextmanager
    async def _history_limit(self) -> AsyncIterator[None]:
        async with self._launching:
            launcher.HISTORY_EVENTS = _SHORT_HISTORY if self._scenario.short_history else _USUAL_HISTORY
            try:
                yield
            finally:
                launcher.HISTORY_EVENTS = _USUAL_HISTORY

    async def _start(self) -> Run:
        plan = Plan.model_validate(self._scenario.started_plan | {"goal": self._name})
        if self._scenario.scheduled:
            return await self._start_by_schedule(plan)
        async with self._history_limit():
            return await self._rig.client.start(plan, id=self._name, actor=REQUESTER)

    async def _start_by_schedule(self, plan: Plan) -> Run:
        """Have Temporal fire a schedule once. Once it has, the firing must start the run by itself."""
        client = self._rig.client
        schedule = await client.add_schedule(self._name, plan, cron=_LEAP_NIGHT, actor=REQUESTER)
        row = await client._session.store.read(schedules.get, self._name)
        with temporal_errors():
            await self._rig.temporal.get_schedule_handle(f"{self._name}-{row.template.salt[:8]}").trigger()
        while not (view := await persist(schedule.status)).last_run:
            await asyncio.sleep(_LOOK_SECONDS)
        with suppress(SagaplanError):
            await schedule.remove()
        return client.run(view.last_run.id)

    async def _retry(self, name: str) -> Run | None:
        """Returns None where the manual says that a run cannot be retried."""
        old = self.runs[-1]
        try:
            async with self._history_limit():
                return await old.retry(id=name)
        except SagaplanError as error:
            if error.code == "ALREADY_RETRIED":
                return self._rig.client.run(name)
            if error.code == "NOT_RETRYABLE" and self._scenario.plan["on_failure"] == "replan":
                return None
            if asked := re.search(r"outcome of (the compensation of )?'(.+?)' is unknown", error.message):
                happened = self._stands(asked[2]) != bool(asked[1])
                await old.resolve(asked[2], "done" if happened else "fail", by="dana")
            raise

    async def _decide(self, run: Run, view: RunView) -> None:
        for request in view.approvals:
            for outsider in OUTSIDERS if self._scenario.intruders else ():
                # The client would turn them away itself, so they signal the workflow.
                await self._signal(run, request=request.request, verdict="approve", by=outsider)
            cents = request.args["cents"]
            if not self._scenario.approves and run is self.runs[0]:
                await run.reject(request.request, by=APPROVER)
            # To edit a fallback's request as well would hide that the first edit was lost.
            elif self._scenario.edits and cents < EDIT and not self._seen("begin", request.step):
                verdict, noted = ("edit", "proposed") if self._scenario.previews else ("approve", "edited")
                self._note(noted, request.step, cents=cents + EDIT)
                await run._decide(request.request, verdict, APPROVER, (), args={"cents": cents + EDIT})
            else:
                self._note("approved", request.step, cents=cents)
                await run.approve(request.request, by=APPROVER)

    async def _signal(self, run: Run, **decision: str) -> None:
        with suppress(NoWorkflow), temporal_errors():
            await self._rig.temporal.get_workflow_handle(run.id).signal(
                "decide", decision, rpc_timeout=RPC_TIMEOUT
            )

    async def _resolve(self, run: Run, step: StepView) -> None:
        async def order(action: Action, attention: str | None) -> None:
            self._note(f"ordered_{action}", step.id, attention=attention)
            await run.resolve(step.id, action, by="dana", reason=attention, attention_id=attention)

        earlier = {act.data["attention"] for act in self._seen("ordered_retry", step.id)}
        earlier.discard(step.attention_id)
        for attention in earlier:
            # An order that was queued twice can arrive this late. Only luck would make an outage do that.
            with suppress(SagaplanError):
                await order("retry", attention)
        await order(self._finding(step, tried_again=bool(earlier)), step.attention_id)

    def _finding(self, step: StepView, *, tried_again: bool) -> Action:
        if step.status == "compensation_failed":
            return "done" if self._seen("undo", step.id) else "abandon" if len(step.id) % 2 else "retry"
        if self._stands(step.id):
            return "done"
        return "fail" if tried_again or self._seen("ordered_cancel", "") else "retry"

    def _stands(self, step: str) -> bool:
        runs = {run.id for run in self.runs}
        acts = [act for act in self._rig.world.acts() if act.run in runs]
        return any(call.step == step for call in in_effect(acts))

    def _seen(self, what: str, step: str) -> list[Act]:
        return [act for act in self._rig.world.acts(self.runs[-1].id, what) if act.step == step]

    def _note(self, what: str, step: str, **data: Any) -> None:
        self._rig.world.add(Act(what, os.getpid(), self.runs[-1].id, step, data=data))


async def persist(action: Callable[..., Awaitable[T]], *args: object) -> T:
    while True:
        with suppress(SagaplanError):
            return await action(*args)
        await asyncio.sleep(_LOOK_SECONDS)
