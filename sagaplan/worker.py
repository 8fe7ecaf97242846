"""Working a toolbox's queues, and the one-liner that does so for one run."""

import asyncio
import contextvars
import inspect
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, Self, Unpack

from temporalio import worker as temporal

from sagaplan.activities.event_writer import EventWriter
from sagaplan.activities.leases import Leases
from sagaplan.activities.listeners import redelivering
from sagaplan.activities.redirects import Redirects
from sagaplan.activities.registry import Activities
from sagaplan.activities.services import Services
from sagaplan.client.firing import firing_activity
from sagaplan.client.notes import send_command
from sagaplan.client.session import Session
from sagaplan.client.stranded import freeing_stranded_calls
from sagaplan.engine.events import Event
from sagaplan.engine.ids import CallPath
from sagaplan.errors import BadInput, Refused
from sagaplan.messages import HEARTBEAT_SECONDS, queues_beside
from sagaplan.plan.durations import DurationLike, seconds
from sagaplan.plan.model import Plan
from sagaplan.planner.planner import Planner
from sagaplan.settings import Settings
from sagaplan.starter import Client, Run, StartOptions, from_project
from sagaplan.store.core import Store
from sagaplan.store.views import RequestView, RunView
from sagaplan.telemetry.interceptor import observe_worker
from sagaplan.temporal.connection import Connection, connect
from sagaplan.temporal.heartbeats import HeartbeatTimeouts
from sagaplan.temporal.own_loop import on_own_loop
from sagaplan.temporal.shutdown import shut_down
from sagaplan.tools.context import DEPS
from sagaplan.tools.program_loop import PROGRAM_LOOP, ProgramLoop
from sagaplan.tools.toolbox import Toolbox, deps_of, lifespans_of
from sagaplan.workflows.firing import FiringWorkflow
from sagaplan.workflows.run import RunWorkflow

__all__ = ["Worker", "run"]

Approver = Callable[[RequestView], bool | Awaitable[bool]]

_SLOTS = 256
"""Activities at once, for each task queue. A tool's own `concurrency` is the way to hold it back."""


class Worker:
    """Works the toolbox's queue and every queue that its tools name, or just `queues`.

    On leaving, it takes nothing new and gives running calls `grace` to end. Tools get `deps` as `ctx.deps`.
    `project` is a folder with a sagaplan.toml, as for `Client.connect`.
    """

    def __init__(
        self,
        tools: Toolbox | None = None,
        *,
        playbooks: str | os.PathLike[str] | None = None,
        queues: Sequence[str] | None = None,
        grace: DurationLike = 30,
        settings: Settings | None = None,
        project: str | os.PathLike[str] | None = None,
        deps: Any = None,
    ) -> None:
        if project is not None:
            tools, playbooks, settings = from_project(project, tools, playbooks, settings)
        if not isinstance(tools, Toolbox):
            raise BadInput(f"A worker needs the Toolbox itself or project=, and was given {tools!r:.80}.")
        named = list(dict.fromkeys([tools.name, *filter(None, (tool.spec.policy.queue for tool in tools))]))
        self.queues = list(dict.fromkeys([queues] if isinstance(queues, str) else queues or named))
        if unknown := [queue for queue in self.queues if queue not in named]:
            raise BadInput(f"No tool runs on the queue {unknown[0]!r}. The queues are: {', '.join(named)}.")
        try:
            self._grace = seconds(grace, zero=True)
        except ValueError as error:
            raise BadInput(f"grace: {error}") from None
        self._tools, self._all_queues = tools, named
        self._playbooks = None if playbooks is None else Path(playbooks)
        self._settings, self._deps = settings, deps
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        settings = self._settings or Settings.load()
        async with AsyncExitStack() as stack:
            planner = Planner(self._tools, playbooks=self._playbooks)
            store = await Store.open(settings)
            stack.callback(store.close)
            connection = await connect(settings)
            stack.push_async_callback(connection.close)
            yielded = {one: await stack.enter_async_context(one()) for one in lifespans_of(self._tools)}
            services = Services(
                self._tools, store, planner, Leases(store), EventWriter(store, settings), settings
            )
            context = contextvars.copy_context()
            context.run(DEPS.set, deps_of(self._tools, yielded, self._deps))
            context.run(PROGRAM_LOOP.set, ProgramLoop())
            await stack.enter_async_context(
                on_own_loop(self._polling(connection, services), context, outliving=services.writes)
            )
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    @asynccontextmanager
    async def _polling(self, connection: Connection, services: Services) -> AsyncIterator[None]:
        """All of the worker but the user's async code. No tool can block the loop that this runs on."""
        name, settings, store = self._tools.name, services.settings, services.store
        async with AsyncExitStack() as stack:
            stack.push_async_callback(services.planner.close)
            observer = await stack.enter_async_context(observe_worker(settings, store, name))
            session = Session(settings, store)
            session.connection = connection
            activities = [*Activities(services).all(), firing_activity(session)]
            interceptors = [Redirects(self._tools), observer, HeartbeatTimeouts(settings.heartbeat_seconds)]
            workers = [
                temporal.Worker(
                    connection.client,
                    task_queue=queue,
                    workflows=[RunWorkflow, FiringWorkflow] if queue == name else [],
                    activities=activities,
                    interceptors=interceptors,
                    max_concurrent_activities=_SLOTS,
                    # A busy worker must not take more of these than it can end within Temporal's 10 s.
                    max_concurrent_workflow_tasks=16,
                    # How long a dead worker's runs wait before another worker gets them.
                    sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
                    # The activities set the pace of their heartbeats, and the SDK must hold none back.
                    max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT_SECONDS),
                    graceful_shutdown_timeout=timedelta(seconds=self._grace),
                )
                for queue in self._task_queues(self.queues)
            ]
            stack.push_async_callback(self._stop, workers, services)
            for worker in workers:
                await worker.__aenter__()
            if name in self.queues:
                stack.enter_context(connection.serving(name))
                await stack.enter_async_context(redelivering(services))
                in_use = self._task_queues(self._all_queues)
                await stack.enter_async_context(
                    freeing_stranded_calls(connection.client, store, name, in_use)
                )
            yield

    def _task_queues(self, queues: list[str]) -> list[str]:
        return [*queues, *(beside for queue in queues for beside in queues_beside(queue, self._tools.name))]

    async def _stop(self, workers: list[temporal.Worker], services: Services) -> None:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._grace
        await shut_down(workers)
        if unfinished := [*services.writes, *services.event_writer.writing.values()]:
            await asyncio.wait(unfinished, timeout=max(deadline - loop.time(), 0))


def run(
    goal: str | Plan,
    tools: Toolbox | None = None,
    *,
    approve: Approver | None = None,
    playbooks: str | os.PathLike[str] | None = None,
    project: str | os.PathLike[str] | None = None,
    deps: Any = None,
    **options: Unpack[StartOptions],
) -> RunView:
    """Start a run, work it, and return when it has ended, however it ended.

    `approve` is asked about each approval. Without it, standard error says how to decide from elsewhere.
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        raise BadInput(
            "sagaplan.run blocks, and an event loop is running. Use Client and Worker here instead."
        )
    return asyncio.run(
        _run(goal, Worker(tools, playbooks=playbooks, project=project, deps=deps), approve, options)
    )


async def _run(goal: str | Plan, worker: Worker, approve: Approver | None, options: StartOptions) -> RunView:
    connecting = Client.connect(worker._tools, playbooks=worker._playbooks, settings=worker._settings)
    async with await connecting as client:
        started = await client.start(goal, **options)
        async with worker:
            told: set[str] = set()
            async for event in started.events():
                if event.type in ("approval_requested", "answer_requested", "attention_needed"):
                    await _ask(started, event.request, str(event.step), approve)
                elif event.type in ("callback_awaited", "lock_awaited"):
                    _tell_of_wait(event, told)
            view = await started.result()
            if failed := [one.id for one in view.failed_items]:
                more = f" and {len(failed) - 5:,} more" if failed[5:] else ""
                names = ", ".join(failed[:5]) + more
                print(f"These items failed and were left out: {names}. See failed_items.", file=sys.stderr)
            return view


def _tell_of_wait(event: Event, told: set[str]) -> None:
    """Say what a call waits for, once for each step of the plan."""
    call = str(event.step)
    if (name := f"{event.type} {CallPath.parse(call).name_in_plan}") in told:
        return
    told.add(name)
    if event.type == "lock_awaited":
        what = f"a lock: {event.data['reason']!r}"
    else:
        what = f"a value. To send it yourself: {send_command(event.run, call)}"
    print(f"Step {call!r} waits for {what}", file=sys.stderr)


async def _ask(started: Run, request: str, step: str, approve: Approver | None) -> None:
    view = await started.status(values=False)
    asked = next((one for one in (*view.approvals, *view.questions) if one.request == request), None)
    if asked and approve and asked.kind != "question":
        said = await asyncio.to_thread(approve, asked)
        # Only True approves: "no" and an unawaited coroutine are truthy.
        decide = (
            started.approve if (await said if inspect.isawaitable(said) else said) is True else started.reject
        )
        try:
            if (result := await decide(request, by=view.actor)).outcome != "counted":
                return
            print(result.message, file=sys.stderr)
        except Refused as error:
            print(error.message, file=sys.stderr)
    if asked or step in view.attention:
        command = "resolve" if not asked else "answer" if asked.kind == "question" else "approve"
        print(f"Step {step!r} waits for a person: sagaplan {command} {started.id} '{step}'", file=sys.stderr)
