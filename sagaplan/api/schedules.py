"""The routes of schedules. One keeps its roles after a token is revoked, so only an admin adds one."""

from fastapi import Response
from pydantic import Field

from sagaplan.api.routing import CurrentCaller, router
from sagaplan.api.run_actions import RunDefinition, created, goal_or_plan
from sagaplan.api.service import Caller, forbidden
from sagaplan.client.schedules import Schedule, views
from sagaplan.store import authorization, schedules
from sagaplan.store.schedules import ScheduleRow
from sagaplan.store.views import RunView, ScheduleView

routes = router("Schedules")


class NewSchedule(RunDefinition):
    name: str
    cron: str = Field(description="Five fields, such as `0 2 * * *`, or `@daily` or `@every 90s`.")
    timezone: str | None = Field(None, description="Such as `Europe/Paris`. The server's setting by default.")


def _is_theirs(caller: Caller, row: ScheduleRow) -> bool:
    return authorization.may_act(caller.person, row.template.options.actor.name)


async def _schedule(caller: Caller, name: str) -> Schedule:
    row = await caller.service.store.read(schedules.find, name)
    if row is None or not _is_theirs(caller, row):
        raise schedules.unknown(name)
    return Schedule(caller.service.session, name)


def _require_admin(caller: Caller) -> None:
    if authorization.ADMIN not in caller.person.roles:
        raise forbidden("Only an admin may add or remove a schedule.")


@routes.get("/v1/schedules")
async def list_schedules(caller: CurrentCaller) -> list[ScheduleView]:
    """The schedules that act for you. An admin sees all."""
    return await views(caller.service.session, lambda row: _is_theirs(caller, row))


@routes.post("/v1/schedules", status_code=201)
async def add_schedule(caller: CurrentCaller, body: NewSchedule) -> ScheduleView:
    """Add a schedule whose runs have your name and roles. For admins. It is safe to repeat."""
    _require_admin(caller)
    options = body.model_dump(exclude={"name", "goal", "plan"})
    what = await goal_or_plan(caller, body)
    return await (await caller.client.add_schedule(body.name, what, actor=caller.person, **options)).status()


@routes.get("/v1/schedules/{name}")
async def get_schedule(caller: CurrentCaller, name: str) -> ScheduleView:
    """One schedule, with its next times and its last run."""
    return await (await _schedule(caller, name)).status()


@routes.post("/v1/schedules/{name}/pause")
async def pause_schedule(caller: CurrentCaller, name: str) -> ScheduleView:
    """Pause a schedule. A run that it has already started continues."""
    await (schedule := await _schedule(caller, name)).pause()
    return await schedule.status()


@routes.post("/v1/schedules/{name}/resume")
async def resume_schedule(caller: CurrentCaller, name: str) -> ScheduleView:
    """Resume a paused schedule."""
    await (schedule := await _schedule(caller, name)).resume()
    return await schedule.status()


@routes.post("/v1/schedules/{name}/trigger", status_code=201)
async def trigger_schedule(caller: CurrentCaller, name: str, response: Response) -> RunView:
    """Start a run of a schedule now, unless its last run is still open."""
    return await created(await (await _schedule(caller, name)).trigger(), response)


@routes.delete("/v1/schedules/{name}", status_code=204)
async def remove_schedule(caller: CurrentCaller, name: str) -> None:
    """Remove a schedule, and keep its runs. For admins."""
    schedule = await _schedule(caller, name)
    _require_admin(caller)
    await schedule.remove()
