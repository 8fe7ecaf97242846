"""The command that serves sagaplan to agents."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sagaplan.cli.commands.runs import ActorOption
from sagaplan.cli.options import RoleOption, ToolsOption
from sagaplan.cli.output import echo
from sagaplan.errors import BadInput

if TYPE_CHECKING:
    from contextlib import AbstractAsyncContextManager

    from sagaplan.plan.policy import Actor
    from sagaplan.project.loading import Project

commands = typer.Typer()


@commands.command(rich_help_panel="Operate")
def mcp(
    http: Annotated[bool, typer.Option("--http", help="Serve over HTTP, to agents with a token.")] = False,
    host: Annotated[str, typer.Option(help="With --http.")] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port for --http. 0 picks a free port.")
    ] = 8001,
    worker: Annotated[bool, typer.Option(help="Also run a worker.")] = True,
    project: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="Go to this folder first.")
    ] = None,
    actor: ActorOption = None,
    role: RoleOption = None,
    tools: ToolsOption = None,
) -> None:
    """Serve sagaplan to an agent over MCP. It can start, read and cancel runs, but never approve."""
    import asyncio
    import os
    from contextlib import nullcontext

    from sagaplan.client.names import actor_of
    from sagaplan.project.loading import load_dotenv, load_project
    from sagaplan.telemetry.logs import configure
    from sagaplan.worker import Worker

    if http and (actor or role):
        raise BadInput("Over HTTP, each agent has the name and roles of its token. Drop --actor and --role.")
    if project:
        os.chdir(project)
        load_dotenv()
    configure()
    loaded = load_project(tools)
    working = Worker(loaded.tools, playbooks=loaded.playbooks) if worker else nullcontext()
    asyncio.run(
        _over_http(loaded, working, host, port)
        if http
        else _over_stdio(loaded, working, actor_of(actor, role or ()))
    )


async def _over_stdio(
    project: "Project", working: "AbstractAsyncContextManager[object]", actor: "Actor"
) -> None:
    import os
    import sys

    from sagaplan.api.mcp_server import stdio_service
    from sagaplan.cli.process import first_completed, stop_signal
    from sagaplan.settings import Settings

    async with stdio_service(Settings.load(), project.tools, project.playbooks, actor) as answer:
        with stop_signal() as stop:
            async with working:
                await first_completed(answer(), stop.wait())
        if stop.is_set():
            # The thread that reads standard input cannot be interrupted, and the worker has stopped cleanly.
            sys.stderr.flush()
            os._exit(0)


async def _over_http(
    project: "Project", working: "AbstractAsyncContextManager[object]", host: str, port: int
) -> None:
    from contextlib import AsyncExitStack

    from sagaplan.api.mcp_server import PATH
    from sagaplan.api.server import serving
    from sagaplan.cli.process import stop_signal
    from sagaplan.settings import Settings

    server = serving(
        Settings.load(), project.tools, host=host, port=port, playbooks=project.playbooks, only_mcp=True
    )
    with stop_signal() as stop:
        # The server stops first, so that it accepts no new run while the worker finishes its calls.
        async with AsyncExitStack() as worker_stack, server as url:
            await worker_stack.enter_async_context(working)
            echo(f"Serving MCP on {url}{PATH}\nStop it with Ctrl-C.")
            await stop.wait()
