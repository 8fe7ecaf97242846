"""Starting the run of one firing of a schedule. It is safe to repeat."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from sagaplan.client.launcher import launch
from sagaplan.client.reconciliation import reconcile_all
from sagaplan.client.session import Session
from sagaplan.errors import Refused, SagaplanError
from sagaplan.messages import FIRE, STORE_MISMATCH, Firing
from sagaplan.plan.jsondata import digest
from sagaplan.plan.sealed import has_sealed, is_sealed
from sagaplan.secrets.vault import Vault
from sagaplan.store import schedules, secrets
from sagaplan.store.core import StoreUnavailable
from sagaplan.store.runs import RunRow
from sagaplan.store.schedules import ScheduleRow
from sagaplan.temporal.connection import Unreachable

log = logging.getLogger("sagaplan.worker")

_SKIPPED = "STILL_OPEN"


async def fire(session: Session, schedule: ScheduleRow, firing: str, at: datetime) -> str:
    """Start a run and return its id. `firing` is the same only for a repeat of this call."""
    # A run that was terminated in Temporal counts as open until someone looks.
    await reconcile_all(session, await session.store.read(schedules.open_runs, schedule.name))
    new = await asyncio.to_thread(_run_of, session, schedule, firing, at)
    await session.temporal()
    admitted = await session.store.write(schedules.admit, schedule.name, new)
    if isinstance(admitted, str):
        raise Refused(f"The schedule {schedule.name!r} started no run. {admitted}", code=_SKIPPED)
    await launch(session, admitted)
    return admitted.id


def _run_of(session: Session, schedule: ScheduleRow, firing: str, at: datetime) -> RunRow:
    template = schedule.template
    salt = digest([template.salt, firing])[:32]
    run = f"{schedule.name}-{at.astimezone(UTC):%Y%m%d-%H%M%S}-{digest(salt)[:4]}"
    old = secrets.vault_of_template(session.settings, session.store, template)
    new = secrets.vault_of_new(session.settings, session.store, run)
    inputs = _resealed(template.inputs, old, new)
    kept = {name: getattr(template, name) for name in ("queue", "fingerprint", "goal", "plan", "options")}
    return RunRow(id=run, salt=salt, inputs=inputs, key_id=new.key_id, schedule=schedule.name, **kept)


def _resealed(value: Any, old: Vault, new: Vault) -> Any:
    if is_sealed(value):
        return new.seal(old.open(value))
    if isinstance(value, dict) and has_sealed(value):
        return {key: _resealed(inner, old, new) for key, inner in value.items()}
    if isinstance(value, list) and has_sealed(value):
        return [_resealed(inner, old, new) for inner in value]
    return value


def firing_activity(session: Session) -> Callable[[Firing], Awaitable[str]]:
    """The activity of the workflow that a schedule starts. It fails only where another try may help."""

    @activity.defn(name=FIRE)
    async def fire_schedule(firing: Firing) -> str:
        name, workflow = firing.schedule, activity.info().workflow_id or ""
        if firing.run.store != session.store.id:
            message = (
                f"The schedule {name!r} belongs to another store. Set SAGAPLAN_DATABASE_URL to that one."
            )
            raise ApplicationError(message, type=STORE_MISMATCH)
        if not (schedule := await session.store.read(schedules.find, name)):
            return "The schedule has been removed."
        try:
            return f"Started the run {await fire(session, schedule, workflow, _time_in(workflow))}."
        except (StoreUnavailable, Unreachable) as error:
            raise ApplicationError(error.message, type=error.code) from None
        except SagaplanError as error:
            if error.code != _SKIPPED:
                log.error("The schedule %r started no run. %s", name, error.message)
                await session.store.write(schedules.amend, name, problem=error.message)
            return error.message

    return fire_schedule


def _time_in(workflow_id: str) -> datetime:
    """Temporal ends the id of each workflow that a schedule starts with the time that it was due."""
    return datetime.fromisoformat(workflow_id[-len("2000-01-01T00:00:00Z") :])
