"""The demo command, which takes an incident from diagnosis to a verified fix."""

from typing import TYPE_CHECKING, Annotated

import typer

from sagaplan.cli.options import JsonOption

if TYPE_CHECKING:
    from sagaplan.starter import Client

commands = typer.Typer()

_GOAL = (
    "The checkout service is slow. Find the cause from its metrics, logs and recent changes, and revert "
    "the change to blame. Then poll its metrics every second, for up to 10 s, until p95 is under 300 ms."
)
_INTRO = """\
A checkout service is slow. The plan reads its metrics, logs and changes side by
side, proposes a fix, waits for approval, makes the fix and verifies it.
The service is simulated in files; Temporal, the approval and the compensation are real."""
_FAIL_VERIFY_NOTE = "This time the database is slow too: the fix will not help, and will be undone."
_NO_MODEL = "No model is configured (SAGAPLAN_MODEL), so the example's plan file runs."


@commands.command(rich_help_panel="Start here")
def demo(
    yes: Annotated[bool, typer.Option("--yes", help="Approve the fix without asking.")] = False,
    fail_verify: Annotated[
        bool, typer.Option("--fail-verify", help="Make the verification fail, to see the fix undone.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """See a slow service diagnosed, fixed with your approval, and verified."""
    from sagaplan.cli import demo, follower
    from sagaplan.cli.lines import line, show
    from sagaplan.cli.process import with_client
    from sagaplan.llm.settings import ModelSettings
    from sagaplan.plan.model import Plan

    model = ModelSettings.load()
    planner = f"The model {model.require()[1]} writes the plan." if model.configured else _NO_MODEL
    intro = [*_INTRO.splitlines(), *([_FAIL_VERIFY_NOTE] if fail_verify else []), planner, ""]
    show(map(line, intro))
    project = demo.create(slow_database=fail_verify)
    goal_or_plan = _GOAL if model.configured else Plan.load(project.config.root / demo.PLAYBOOK)
    follow_options = follower.FollowOptions(
        as_json, approve_all=yes, plan_origin=f"from the example's {demo.PLAYBOOK}"
    )

    async def work(client: "Client") -> int:
        run = await client.start(goal_or_plan, id=project.tools.name, on_failure="compensate")
        status = await follower.follow(run, project, follow_options)
        view = await run.status(values=False)
        if view.ended and not as_json:
            follower.show_lines(demo.next_steps(project, view))
        return status

    raise typer.Exit(with_client(work, project.tools))
