"""The commands that execute runs: run, resume, retry and worker."""

import logging
import os
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sagaplan.cli.options import ByOption, JsonOption, RoleOption, RunArgument, ToolsOption
from sagaplan.cli.output import Exit, echo, echo_stderr, one_line, print_json
from sagaplan.errors import BadInput, SetupError

if TYPE_CHECKING:
    from sagaplan.starter import Client, Run, StartOptions

commands = typer.Typer()

IdOption = Annotated[
    str | None, typer.Option("--id", metavar="ID", help="The new run's id. By default, one is generated.")
]
ActorOption = Annotated[str | None, typer.Option("--actor", metavar="NAME", help="Who the run acts for.")]
DetachOption = Annotated[
    bool, typer.Option("--detach", help="Start the run, print its id and leave it to a worker.")
]
GoalArgument = Annotated[str | None, typer.Argument(metavar="GOAL", help="What to achieve, in words.")]
PlanOption = Annotated[
    Path | None, typer.Option(metavar="FILE", readable=False, help="Run this plan, in YAML or JSON.")
]
InputOption = Annotated[
    list[str] | None, typer.Option("--input", metavar="K=V", help="An input of the plan. Repeatable.")
]
BudgetOption = Annotated[
    list[str] | None, typer.Option(metavar="K=V", help="A limit, such as model_calls=5 or time=10m.")
]
OnFailureOption = Annotated[
    Literal["compensate", "replan", "continue", "pause"] | None,
    typer.Option(metavar="MODE", help="After a failure: compensate, replan, continue or pause."),
]
ReviewOption = Annotated[bool, typer.Option("--review", help="Have the plan approved before it runs.")]
ReflectOption = Annotated[bool, typer.Option("--reflect", help="Consult the model after every step.")]
FollowsOption = Annotated[str | None, typer.Option(metavar="RUN", help="Show the planner this earlier run.")]


@commands.command(rich_help_panel="Run")
def run(
    goal: GoalArgument = None,
    plan: PlanOption = None,
    tools: ToolsOption = None,
    inputs: InputOption = None,
    run_id: IdOption = None,
    review: ReviewOption = False,
    detach: DetachOption = False,
    actor: ActorOption = None,
    role: RoleOption = None,
    follows: FollowsOption = None,
    reflect: ReflectOption = False,
    on_failure: OnFailureOption = None,
    budget: BudgetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Start a run of a goal or a plan file, execute it and show its progress."""
    require_goal_or_plan(goal, plan)
    from sagaplan.cli import follower, run_setup
    from sagaplan.cli.process import with_client
    from sagaplan.client.names import actor_of
    from sagaplan.project.loading import Project, load_project

    project_or_name = run_setup.project_or_name(tools) if detach else load_project(tools)
    project = project_or_name if isinstance(project_or_name, Project) else None
    run_actor = actor_of(actor, role or ())
    goal_or_plan = run_setup.read_plan(plan, project, run_actor, review=review) if plan else str(goal)
    run_inputs = run_setup.read_inputs(inputs, goal_or_plan, project)
    options: StartOptions = {"id": run_id, "inputs": run_inputs, "actor": run_actor, "follows": follows}
    options |= {"review": review, "reflect": reflect, "on_failure": on_failure}
    options["budget"] = run_setup.read_budget(budget)
    if project and isinstance(goal_or_plan, str) and not detach:
        run_setup.require_playbook_or_model(goal_or_plan, project, run_actor, run_inputs)

    async def work(client: "Client") -> int:
        started = await client.start(goal_or_plan, **options)
        if detach:
            return await report_detached(started, as_json)
        follow_options = follower.FollowOptions(
            as_json, tools, run_actor.name, run_actor.roles, plan_origin=f"from {plan}"
        )
        return await follower.follow(started, project, follow_options)

    if isinstance(project_or_name, Project):
        raise typer.Exit(with_client(work, project_or_name.tools, project_or_name.playbooks))
    raise typer.Exit(with_client(work, project_or_name))


def require_goal_or_plan(goal: str | None, plan: Path | None) -> None:
    if plan and goal is not None:
        raise BadInput(
            f"{goal!r} was read as a goal, which cannot go with --plan FILE. "
            "If it is an input, give each its own --input."
        )
    if not (plan or (goal and goal.strip())):
        raise BadInput("Give either a goal, as in sagaplan run 'Why is checkout slow?', or --plan FILE.")
    if goal and re.fullmatch(r"\S+\.(ya?ml|json)", goal) and os.path.isfile(goal):
        raise BadInput(
            f"{goal} is a file, not a goal. To run it as a plan: sagaplan run --plan {shlex.quote(goal)}"
        )


async def report_detached(started: "Run", as_json: bool) -> int:
    from sagaplan.cli import reports
    from sagaplan.store.views import AS_JSON

    view = await started.status(limits=AS_JSON)
    for line in (*reports.heading(view), *reports.notes(view)):
        echo_stderr(line.plain)
    if as_json:
        print_json(view.model_dump(mode="json"))
    else:
        echo(view.id)
    return Exit.OK


@commands.command(rich_help_panel="Run")
def resume(
    run_id: RunArgument,
    tools: ToolsOption = None,
    by: ByOption = None,
    role: RoleOption = None,
    as_json: JsonOption = False,
) -> None:
    """Execute a run that has already been started, and show its progress."""
    from sagaplan.cli import follower, run_setup
    from sagaplan.cli.process import with_client

    # The project is loaded between two separate connections, because its file may run its own event loop
    # while it is imported.
    view = with_client(lambda client: client.run(run_id).status(values=False))
    project = None if view.ended else run_setup.project_of(view, tools)
    follow_options = follower.FollowOptions(as_json, tools, by, role or ())
    raise typer.Exit(with_client(lambda client: follower.follow(client.run(run_id), project, follow_options)))


@commands.command(rich_help_panel="Steer")
def retry(
    old: RunArgument,
    tools: ToolsOption = None,
    run_id: IdOption = None,
    detach: DetachOption = False,
    actor: ActorOption = None,
    role: RoleOption = None,
    as_json: JsonOption = False,
) -> None:
    """Continue a failed or cancelled run as a new one, keeping the work that was not undone."""
    from sagaplan.cli import follower, run_setup
    from sagaplan.cli.process import with_client

    view = with_client(lambda client: client.run(old).status(values=False))
    # If the run cannot be retried, the error should say that, and not that its tools are missing.
    retryable = view.status != "completed" and view.ended and not view.retried_as
    project = run_setup.project_of(view, tools) if retryable and not detach else None

    async def work(client: "Client") -> int:
        started = await client.run(old).retry(id=run_id, actor=actor, roles=role or ())
        if detach:
            return await report_detached(started, as_json)
        return await follower.follow(
            started, project, follower.FollowOptions(as_json, tools, actor, role or ())
        )

    raise typer.Exit(with_client(work))


@commands.command(rich_help_panel="Run")
def worker(
    tools: ToolsOption = None,
    queue: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Poll only this queue. Repeatable.")
    ] = None,
    grace: Annotated[
        str,
        typer.Option(
            metavar="DURATION", help="How long running calls get to finish when the worker is stopped."
        ),
    ] = "30s",
) -> None:
    """Run a worker for the toolbox's queues until stopped."""
    from sagaplan.telemetry.logs import LogSettings, configure

    configure()
    if LogSettings.load().log_format == "text":
        _run_worker(tools, queue, grace, None)
        return
    log = logging.getLogger("sagaplan.worker")
    try:
        _run_worker(tools, queue, grace, log)
    except (BadInput, SetupError) as error:
        log.error("%s: %s", error.code, error.message)
        raise typer.Exit(Exit.BAD_INPUT) from None


def _run_worker(tools: str | None, queues: list[str] | None, grace: str, log: logging.Logger | None) -> None:
    """Run a worker until it is stopped. If `log` is given, all the command's messages go to it."""
    import asyncio

    from sagaplan.cli.lines import pluralize
    from sagaplan.cli.process import stop_signal
    from sagaplan.project.loading import load_project
    from sagaplan.worker import Worker

    report = log.info if log else echo
    project = load_project(tools)
    queue_worker = Worker(project.tools, playbooks=project.playbooks, queues=queues, grace=grace)

    async def work() -> None:
        with stop_signal(log.warning) if log else stop_signal() as stop:
            async with queue_worker:
                tool_count = pluralize(len(project.tools.specs()), "tool")
                report(
                    one_line(f"The worker is ready, with {tool_count}, on: {', '.join(queue_worker.queues)}")
                )
                await stop.wait()
                report(f"Stopping. Running calls get {grace} to end; a second signal stops at once.")
        report("The worker has stopped.")

    asyncio.run(work())
