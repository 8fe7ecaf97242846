"""The commands that manage schedules."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

import typer

from sagaplan.cli.commands.runs import (
    ActorOption,
    BudgetOption,
    GoalArgument,
    InputOption,
    OnFailureOption,
    PlanOption,
    ReflectOption,
    ReviewOption,
    report_detached,
    require_goal_or_plan,
)
from sagaplan.cli.options import JsonOption, RoleOption, ToolsOption
from sagaplan.cli.output import echo, print_json

if TYPE_CHECKING:
    from sagaplan.client.schedules import Schedule
    from sagaplan.starter import Client
    from sagaplan.store.views import ScheduleView

commands = typer.Typer()
schedule = typer.Typer(help="Start runs at set times.", no_args_is_help=True)
commands.add_typer(schedule, name="schedule", rich_help_panel="Run")

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The schedule's name.")]


@schedule.command()
def add(
    name: NameArgument,
    cron: Annotated[str, typer.Option(help='Such as "0 2 * * *", @daily or "@every 90s".')],
    goal: GoalArgument = None,
    plan: PlanOption = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Such as Europe/Paris. SAGAPLAN_TIMEZONE by default.")
    ] = None,
    tools: ToolsOption = None,
    inputs: InputOption = None,
    review: ReviewOption = False,
    actor: ActorOption = None,
    role: RoleOption = None,
    reflect: ReflectOption = False,
    on_failure: OnFailureOption = None,
    budget: BudgetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add a schedule of a goal or a plan file. A worker starts its runs."""
    require_goal_or_plan(goal, plan)
    from sagaplan.cli import run_setup
    from sagaplan.cli.process import with_client
    from sagaplan.client.names import actor_of
    from sagaplan.project.loading import Project

    found = run_setup.project_or_name(tools)
    project = found if isinstance(found, Project) else None
    run_actor = actor_of(actor, role or ())
    what = run_setup.read_plan(plan, project, run_actor, review=review) if plan else str(goal)
    run_inputs, run_budget = run_setup.read_inputs(inputs, what, project), run_setup.read_budget(budget)

    async def work(client: "Client") -> "ScheduleView":
        added = await client.add_schedule(
            name,
            what,
            cron=cron,
            timezone=timezone,
            inputs=run_inputs,
            actor=run_actor,
            review=review,
            reflect=reflect,
            on_failure=on_failure,
            budget=run_budget,
        )
        return await added.status()

    toolbox, playbooks = (project.tools, project.playbooks) if project else (str(found), None)
    _show(with_client(work, toolbox, playbooks), as_json)


@schedule.command("list")
def list_schedules(as_json: JsonOption = False) -> None:
    """List the schedules, each with its next time and its last run."""
    from sagaplan.cli.process import with_client

    views = with_client(lambda client: client.schedules())
    if as_json:
        print_json([view.model_dump(mode="json") for view in views])
        return
    for number, view in enumerate(views):
        if number:
            echo()
        _show(view, as_json)
    if not views:
        echo('There are no schedules. Add one: sagaplan schedule add NAME --cron "0 2 * * *" --plan FILE')


@schedule.command()
def pause(name: NameArgument, as_json: JsonOption = False) -> None:
    """Pause a schedule. A run that it has already started continues."""
    _change(name, lambda one: one.pause(), as_json)


@schedule.command()
def resume(name: NameArgument, as_json: JsonOption = False) -> None:
    """Resume a paused schedule."""
    _change(name, lambda one: one.resume(), as_json)


@schedule.command()
def trigger(name: NameArgument, as_json: JsonOption = False) -> None:
    """Start a run of a schedule now, print its id and leave it to a worker."""
    from sagaplan.cli.process import with_client

    async def work(client: "Client") -> None:
        await report_detached(await client.schedule(name).trigger(), as_json)

    with_client(work)


@schedule.command()
def remove(name: NameArgument, as_json: JsonOption = False) -> None:
    """Remove a schedule. Its runs are kept."""
    from sagaplan.cli.process import with_client

    with_client(lambda client: client.schedule(name).remove())
    if as_json:
        print_json({"removed": name})
    else:
        echo(f"Removed the schedule {name}.")


def _change(name: str, change: "Callable[[Schedule], Awaitable[None]]", as_json: bool) -> None:
    from sagaplan.cli.process import with_client

    async def work(client: "Client") -> "ScheduleView":
        await change(client.schedule(name))
        return await client.schedule(name).status()

    _show(with_client(work), as_json)


def _show(view: "ScheduleView", as_json: bool) -> None:
    from datetime import UTC
    from zoneinfo import ZoneInfo

    from sagaplan.cli.lines import field, show, truncate

    if as_json:
        print_json(view.model_dump(mode="json"))
        return
    zone = UTC if view.timezone == "UTC" else ZoneInfo(view.timezone)
    values = {
        "Goal": view.goal and truncate(view.goal, 500),
        "When": f"{view.cron} in {view.timezone}" + ("" if view.state == "active" else f" ({view.state})"),
        "Next": view.next_times and f"{view.next_times[0].astimezone(zone):%a %Y-%m-%d %H:%M:%S %Z}",
        "Acts for": view.actor,
        "Last run": view.last_run and f"{view.last_run.id} ({view.last_run.status})",
        "Skipped": view.skipped,
    }
    lines = [field(label, str(value)) for label, value in values.items() if value]
    show(
        [field("Schedule", view.name, "bold"), *lines, *(field("Note", one, "yellow") for one in view.notes)]
    )
