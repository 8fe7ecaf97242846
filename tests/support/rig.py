"""A client, worker processes and an outside world, set up together for breaking."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import WorkflowFailureError

from sagaplan import Client, Plan, Run
from sagaplan.engine.events import Event
from sagaplan.settings import Settings
from sagaplan.store.views import RunView
from sagaplan.temporal.connection import connect
from tests.support.workers import WorkerProcess, configured_toolbox
from tests.support.world import Act, World

PATIENCE_SECONDS = 90


@dataclass(frozen=True)
class Story:
    """What a run says of itself, beside what the world saw of it."""

    view: RunView
    events: list[Event]
    acts: list[Act]

    def of(self, what: str) -> list[Act]:
        return [act for act in self.acts if act.what == what]

    def steps(self, what: str) -> list[str]:
        return [act.step for act in self.of(what)]

    @property
    def ending(self) -> tuple[str, str | None]:
        return self.view.status, self.view.error and self.view.error.code

    @property
    def statuses(self) -> dict[str, str]:
        return {step.id: step.status for step in self.view.steps}

    def log_faults(self) -> list[str]:
        """Gaps, repeats and missing parts in the event log of an ended run that was never reset."""
        faults = []
        if [event.number for event in self.events] != list(range(1, self.view.last_event + 1)):
            faults.append("its events are not numbered without gaps")
        said = [(event.type, event.step) for event in self.events]
        once = ("run_started", "run_ended", "rollback_started", "step_done", "step_compensated")
        faults += [f"{one} is logged twice" for one in set(said) if one[0] in once and said.count(one) > 1]
        needed = {("run_started", None), ("run_ended", None)}
        needed |= {("step_started", step) for step in self.steps("begin")}
        needed |= {("step_compensated", step) for step in self.steps("undo")}
        return faults + [f"{one} is not logged" for one in needed.difference(said)]


async def eventually(condition: Callable[[], Any]) -> None:
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not condition():
            await asyncio.sleep(0.05)


async def seen(look: Callable[[], Awaitable[RunView]], condition: Callable[[RunView], Any]) -> RunView:
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not condition(view := await look()):
            await asyncio.sleep(0.2)
    return view


class Rig:
    def __init__(self, folder: Path, temporal_address: str, database_url: str | None = None) -> None:
        self.queue = f"faults-{uuid.uuid4().hex[:8]}"
        self.world = World(folder)
        self.tools = configured_toolbox(self.queue, self.world)
        self.settings = Settings.load(
            home=folder / "home", temporal_address=temporal_address, database_url=database_url
        )
        self._workers: list[WorkerProcess] = []
        self._runs: dict[str, Run] = {}

    async def __aenter__(self) -> Self:
        self.client = await Client.connect(self.tools, settings=self.settings)
        self.temporal = (await connect(self.settings)).client
        return self

    async def __aexit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.kill()
        await self.client.close()

    def worker(self, **settings: Any) -> WorkerProcess:
        self._workers.append(WorkerProcess(self.queue, self.world, self.settings.model_copy(update=settings)))
        return self._workers[-1]

    async def start(self, name: str, steps: list[dict[str, Any]], **plan: Any) -> Run:
        """Start a plan. A later run of the same name takes its place among the stories."""
        given = Plan.model_validate({"steps": steps, **plan})
        self._runs[name] = await self.client.start(given, id=f"{name}-{uuid.uuid4().hex[:8]}", actor="dana")
        return self._runs[name]

    async def until(self, run: Run, what: str, step: str) -> None:
        """Wait until the world has seen a step do something."""
        await eventually(lambda: any(act.step == step for act in self.world.acts(run.id, what)))

    async def story(self, run: Run) -> Story:
        view = await run.status()
        return Story(view, [event async for event in run.events(follow=False)], self.world.acts(run.id))

    async def stories(self) -> dict[str, Story]:
        """Of every run by name, once it has ended or needs a person. A stuck one fails only its test."""

        async def settled(run: Run) -> Story:
            with suppress(TimeoutError):
                await asyncio.wait_for(run.wait(), PATIENCE_SECONDS)
            return await self.story(run)

        return dict(zip(self._runs, await asyncio.gather(*map(settled, self._runs.values())), strict=True))

    async def reset_points(self, run: Run) -> list[tuple[str, int]]:
        """Every place to which Temporal can reset the run's latest execution."""
        execution = (await self.temporal.get_workflow_handle(run.id).describe()).run_id
        history = await self.temporal.get_workflow_handle(run.id, run_id=execution).fetch_history()
        return [
            (execution, event.event_id)
            for event in history.events
            if event.HasField("workflow_task_completed_event_attributes")
        ]

    async def reset(self, run: Run, point: tuple[str, int]) -> None:
        await self.temporal.workflow_service.reset_workflow_execution(
            ResetWorkflowExecutionRequest(
                namespace=self.temporal.namespace,
                workflow_execution=WorkflowExecution(workflow_id=run.id, run_id=point[0]),
                workflow_task_finish_event_id=point[1],
                request_id=uuid.uuid4().hex,
            )
        )

    async def closed(self, run: Run) -> Story:
        """Wait for the workflow and not for the record, which a reset leaves ended for a moment."""
        with suppress(WorkflowFailureError):
            await asyncio.wait_for(self.temporal.get_workflow_handle(run.id).result(), PATIENCE_SECONDS)
        return await self.story(run)
