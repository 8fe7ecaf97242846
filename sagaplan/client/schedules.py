"""Schedules. The store has what each one starts, and a Temporal Schedule says when."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

from temporalio import client as temporal
from temporalio.service import RPCError, RPCStatusCode

from sagaplan.client.cron import bad_cron, expressions_for_temporal
from sagaplan.client.firing import fire
from sagaplan.client.reconciliation import is_polled, reconcile_all
from sagaplan.client.run import Run
from sagaplan.client.session import RPC_TIMEOUT, NoWorkflow, Session, temporal_errors
from sagaplan.errors import BadInput, SetupError
from sagaplan.messages import FIRING_WORKFLOW, Firing, RunRef
from sagaplan.settings import known_zone
from sagaplan.store import queries, schedules, tables
from sagaplan.store.runs import RunRow
from sagaplan.store.schedules import ScheduleRow
from sagaplan.store.views import ScheduleView

_NAME = re.compile(r"\w[\w.-]{0,99}")
_NEXT_TIMES = 3


class Schedule:
    """Get one from `Client.add_schedule` or `Client.schedule`."""

    def __init__(self, session: Session, name: str) -> None:
        self._session = session
        self.name = name

    def __repr__(self) -> str:
        return f"<Schedule {self.name}>"

    async def status(self) -> ScheduleView:
        return await _view_of(self._session, await self._row())

    async def pause(self) -> None:
        """Stop it from firing. A run that it has started goes on."""
        handle = await _handle(self._session, await self._row())
        with suppress(NoWorkflow), temporal_errors():
            await handle.pause(rpc_timeout=RPC_TIMEOUT)
            # A firing that waits for a worker would otherwise start its run long after the pause.
            for waiting in (await handle.describe(rpc_timeout=RPC_TIMEOUT)).info.running_actions:
                assert isinstance(waiting, temporal.ScheduleActionExecutionStartWorkflow)
                firing = await self._session.handle(waiting.workflow_id)
                with suppress(NoWorkflow), temporal_errors():
                    await firing.terminate(reason="The schedule was paused.", rpc_timeout=RPC_TIMEOUT)

    async def resume(self) -> None:
        """Let it fire again, from the next time on. If Temporal has lost it, it is made anew."""
        row = await self._row()
        await _create_in_temporal(self._session, row)
        with temporal_errors():
            await (await _handle(self._session, row)).unpause(rpc_timeout=RPC_TIMEOUT)

    async def trigger(self) -> Run:
        """Start a run now, even if it is paused. This too is refused while its last run is open."""
        return Run(
            self._session, await fire(self._session, await self._row(), uuid4().hex, datetime.now(UTC))
        )

    async def remove(self) -> None:
        """Its runs are kept, and one that is open goes on."""
        await _remove(self._session, await self._row())

    async def _row(self) -> ScheduleRow:
        return await self._session.store.read(schedules.get, self.name)


async def add(
    session: Session, name: str, cron: str, timezone: str | None, template: Callable[[str], RunRow]
) -> Schedule:
    """Add a schedule. `template` gives the row of a run, given its id. This is safe to repeat."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise BadInput(f"{name!r:.80} cannot be a schedule's name. Use up to 100 letters, digits and - _ .")
    expressions_for_temporal(cron := " ".join(str(cron).split()))
    try:
        zone = session.settings.timezone if timezone is None else known_zone(timezone)
    except ValueError as error:
        raise BadInput(f"The schedule's time zone is wrong: {error}.") from None
    run = await asyncio.to_thread(template, f"schedule {name}")
    run = run.model_copy(update={"options": run.options.model_copy(update={"timezone": zone})})
    await session.temporal()
    row = await session.store.write(
        schedules.create, ScheduleRow(name=name, cron=cron, timezone=zone, template=run)
    )
    try:
        await _create_in_temporal(session, row)
        if not (await _describe(session, row)).info.next_action_times:
            raise bad_cron(cron, "matches no time in the future")
    except BadInput:
        await _remove(session, row)
        raise
    return Schedule(session, name)


async def views(session: Session, is_wanted: Callable[[ScheduleRow], bool]) -> list[ScheduleView]:
    rows = filter(is_wanted, await session.store.read(schedules.listed))
    return await asyncio.gather(*(_view_of(session, row) for row in rows))


async def _view_of(session: Session, row: ScheduleRow) -> ScheduleView:
    template, store = row.template, session.store
    await reconcile_all(session, await store.read(schedules.open_runs, row.name))
    last = await store.read(queries.summaries, where=tables.runs.c.schedule == row.name, limit=1)
    notes = [f"It started no run when it was last due. {row.problem}"] if row.problem else []
    timing: dict[str, Any] = {"state": "unknown"}
    try:
        described = await _describe(session, row)
        if described.schedule.state.paused:
            timing = {"state": "paused"}
        else:
            timing = {"state": "active", "next_times": described.info.next_action_times[:_NEXT_TIMES]}
            if not await is_polled(session, template.queue, workflows=True):
                notes.append(f"No worker is polling the queue {template.queue!r}. Start one: sagaplan worker")
    except NoWorkflow:
        notes.append(
            f"Temporal does not know this schedule. Create it again with: sagaplan schedule resume {row.name}"
        )
    except SetupError as error:
        notes.append(error.message)
    return ScheduleView(
        **row.model_dump(include={"name", "cron", "timezone", "skipped"}),
        **timing,
        goal=template.goal,
        queue=template.queue,
        actor=template.options.actor.name,
        last_run=last[0] if last else None,
        notes=notes,
    )


def _id_of(row: ScheduleRow) -> str:
    """Stores may share a namespace, and each have a schedule of this name."""
    return f"{row.name}-{row.template.salt[:8]}"


async def _handle(session: Session, row: ScheduleRow) -> temporal.ScheduleHandle:
    return (await session.temporal()).client.get_schedule_handle(_id_of(row))


async def _describe(session: Session, row: ScheduleRow) -> temporal.ScheduleDescription:
    with temporal_errors():
        return await (await _handle(session, row)).describe(rpc_timeout=RPC_TIMEOUT)


async def _create_in_temporal(session: Session, row: ScheduleRow) -> None:
    queue = row.template.queue
    firing = Firing(schedule=row.name, run=RunRef(id=row.template.id, store=session.store.id, toolbox=queue))
    schedule = temporal.Schedule(
        action=temporal.ScheduleActionStartWorkflow(
            FIRING_WORKFLOW, firing, id=_id_of(row), task_queue=queue
        ),
        spec=temporal.ScheduleSpec(
            cron_expressions=expressions_for_temporal(row.cron), time_zone_name=row.timezone
        ),
        # However long no worker is there, one firing waits for it.
        policy=temporal.SchedulePolicy(overlap=temporal.ScheduleOverlapPolicy.SKIP),
    )
    client = (await session.temporal()).client
    with temporal_errors(), suppress(temporal.ScheduleAlreadyRunningError):
        try:
            await client.create_schedule(_id_of(row), schedule, rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            if error.status != RPCStatusCode.INVALID_ARGUMENT:
                raise
            raise bad_cron(row.cron, f"is refused by Temporal ({error.message.rstrip('.')})") from None


async def _remove(session: Session, row: ScheduleRow) -> None:
    with suppress(NoWorkflow), temporal_errors():
        await (await _handle(session, row)).delete(rpc_timeout=RPC_TIMEOUT)
    await session.store.write(schedules.remove, row.name)
