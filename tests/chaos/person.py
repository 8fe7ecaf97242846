"""A stand-in for the person who starts, approves, cancels and resolves a run."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import suppress

from sagaplan import Plan, Run, SagaplanError
from sagaplan.client import launcher
from sagaplan.engine.decisions import Action
from sagaplan.store.views import RunView
from tests.chaos.scenarios import Scenario
from tests.support.rig import Rig
from tests.support.world import Act

_LOOK_SECONDS = 1.0
_SHORT_HISTORY, _USUAL_HISTORY = 40, launcher.HISTORY_EVENTS


class Person:
    """Whatever an outage refuses, they try again. The world hears of their approvals and orders."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._launching = asyncio.Lock()

    async def see_through(self, run_id: str, scenario: Scenario, patience: float) -> None:
        """Raises TimeoutError once the run has logged nothing for `patience` seconds."""
        async with asyncio.timeout(patience) as limit:
            run, latest = await self._start(run_id, scenario), 0
            async for view in self._steer(run, scenario):
                if view.last_event > latest:
                    latest = view.last_event
                    limit.reschedule(asyncio.get_running_loop().time() + patience)

    async def _steer(self, run: Run, scenario: Scenario) -> AsyncIterator[RunView]:
        cancel_at = time.monotonic() + (scenario.cancel_after or float("inf"))
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            with suppress(SagaplanError):
                view = await run.status(values=False)
                if view.ended:
                    return
                yield view
                if time.monotonic() > cancel_at:
                    await run.cancel(by="dana")
                    cancel_at = float("inf")
                await self._decide(run, view, scenario)
                # With no worker, a word would be queued, and might come to answer a later question.
                if not view.notes:
                    await self._resolve(run, view)

    async def _start(self, run_id: str, scenario: Scenario) -> Run:
        while True:
            with suppress(SagaplanError):
                async with self._launching:
                    launcher.HISTORY_EVENTS = _SHORT_HISTORY if scenario.short_history else _USUAL_HISTORY
                    try:
                        return await self._rig.client.start(
                            Plan.model_validate(scenario.plan), id=run_id, actor="dana"
                        )
                    finally:
                        launcher.HISTORY_EVENTS = _USUAL_HISTORY
            await asyncio.sleep(_LOOK_SECONDS)

    async def _decide(self, run: Run, view: RunView, scenario: Scenario) -> None:
        for request in view.approvals:
            if scenario.approves:
                self._note("approved", run, request.step, cents=request.args["cents"])
            await (run.approve if scenario.approves else run.reject)(request.request, by="dana")

    async def _resolve(self, run: Run, view: RunView) -> None:
        for step in view.attention:
            action = self._finding(run, step, view.step(step).status)
            self._note(f"ordered_{action}", run, step)
            await run.resolve(step, action, by="dana")

    def _finding(self, run: Run, step: str, status: str) -> Action:
        seen = [act.what for act in self._rig.world.acts(run.id) if act.step == step]
        if status == "compensation_failed":
            return "done" if "undo" in seen else "abandon" if len(step) % 2 else "retry"
        if "effect" in seen:
            return "done"
        # An order to retry is not tied to one attempt, so a second, sent in an outage, could repeat a write.
        return "fail" if "ordered_retry" in seen else "retry"

    def _note(self, what: str, run: Run, step: str, **data: int) -> None:
        self._rig.world.add(Act(what, os.getpid(), run.id, step, data=data))
