"""The commands that run the HTTP server and manage its tokens."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from sagaplan.cli.options import JsonOption, ToolsOption
from sagaplan.cli.output import Exit, echo, echo_stderr, print_json
from sagaplan.errors import BadInput, SetupError

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from sagaplan.project.loading import Project

T = TypeVar("T")

commands = typer.Typer()
token = typer.Typer(help="Make, list and revoke the HTTP API's tokens.", no_args_is_help=True)
commands.add_typer(token, name="token", rich_help_panel="Operate")


@commands.command(rich_help_panel="Operate")
def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but a loopback address needs a token first.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 8000,
    worker: Annotated[bool, typer.Option(help="Also run a worker, if there are tools.")] = True,
    role: Annotated[
        list[str] | None, typer.Option(help="A role that you have while there are no tokens. Repeatable.")
    ] = None,
    tools: ToolsOption = None,
) -> None:
    """Serve the HTTP API and the web page until stopped."""
    import asyncio

    from sagaplan.telemetry.logs import LogSettings, configure

    configure()
    log = logging.getLogger("sagaplan.api") if LogSettings.load().log_format == "json" else None
    try:
        asyncio.run(_serve(_project_if_any(tools), host, port, worker, role or [], log))
    except (BadInput, SetupError) as error:
        if log is None:
            raise
        log.error("%s: %s", error.code, error.message)
        raise typer.Exit(Exit.BAD_INPUT) from None


def _project_if_any(tools: str | None) -> "Project | None":
    from sagaplan.project.loading import load_project

    try:
        return load_project(tools)
    except SetupError as error:
        if error.code != "NO_TOOLS":
            raise
        return None


async def _serve(
    project: "Project | None", host: str, port: int, work: bool, roles: list[str], log: logging.Logger | None
) -> None:
    """Serve until stopped. If `log` is given, all the command's messages go to it."""
    from contextlib import AsyncExitStack

    from sagaplan.api.server import serving
    from sagaplan.cli.process import first_completed, stop_signal
    from sagaplan.settings import Settings
    from sagaplan.worker import Worker

    server = serving(
        Settings.load(),
        project.tools if project else None,
        host=host,
        port=port,
        local_roles=roles,
        playbooks=project.playbooks if project else None,
    )
    with stop_signal(log.warning) if log else stop_signal() as stop:
        # The server stops first, so that it accepts no new run while the worker finishes its calls.
        async with AsyncExitStack() as worker_stack, AsyncExitStack() as server_stack:
            # Connecting to a Temporal that hangs takes a while, and a signal need not wait for that.
            url = await first_completed(server_stack.enter_async_context(server), stop.wait())
            if stop.is_set():
                return
            description = "It has no tools, so it can show and control runs but cannot start them."
            if project and work:
                settings = Settings.load(public_url=_public_url(url))
                worker = Worker(project.tools, playbooks=project.playbooks, settings=settings)
                await worker_stack.enter_async_context(worker)
                description = f"It also runs a worker on the queue {project.tools.name!r}."
            elif project:
                description = f"Runs wait for a worker on the queue {project.tools.name!r}."
            if log:
                log.info("Serving on %s. %s", url, description)
            else:
                echo(f"Serving on {url}\n{description} Stop it with Ctrl-C.")
            await stop.wait()


def _public_url(own: str) -> str | None:
    """The start of the links and the callback addresses that the server's own worker gives out."""
    from urllib.parse import urlsplit

    from sagaplan.settings import Settings

    reachable = urlsplit(own).hostname not in ("0.0.0.0", "::", None)
    return Settings.load().public_url or (own if reachable else None)


def _in_store(work: "Callable[[Connection], T]") -> T:
    import asyncio
    from contextlib import closing

    from sagaplan.settings import Settings
    from sagaplan.store.core import Store

    with closing(asyncio.run(Store.open(Settings.load()))) as store:
        return store.now(work, write=True)


@token.command()
def add(
    name: Annotated[
        str,
        typer.Argument(metavar="NAME", help="The name of the token's owner, as shown in runs and approvals."),
    ],
    role: Annotated[
        list[str] | None, typer.Option(help="admin sees every run; metrics reads /metrics. Repeatable.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Make a token and print it. From the first one on, the server asks everyone for a token."""
    from sagaplan.store import tokens

    created, secret = _in_store(lambda connection: tokens.add(connection, name, role or []))
    if as_json:
        print_json(created.model_dump(mode="json") | {"token": secret})
    else:
        echo_stderr(
            f"A token for {name}, with {_roles(created.roles)}. Copy it now: it cannot be shown again."
        )
        echo(secret)


@token.command("list")
def list_tokens(as_json: JsonOption = False) -> None:
    """List the tokens, without their secrets."""
    from sagaplan.store import tokens

    records = _in_store(tokens.listed)
    if as_json:
        print_json([record.model_dump(mode="json") for record in records])
        return
    for record in records:
        state = (
            f"revoked {record.revoked_at:%Y-%m-%d}"
            if record.revoked_at
            else f"made    {record.created_at:%Y-%m-%d}"
        )
        echo(f"{record.id}  {state}  {record.name}, with {_roles(record.roles)}")
    if not records:
        echo("There are no tokens. Make one with: sagaplan token add NAME --role admin")


@token.command()
def revoke(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A name, for all its tokens, or a token's id.")],
    as_json: JsonOption = False,
) -> None:
    """Revoke tokens. Running servers refuse them at once."""
    from sagaplan.store import tokens

    revoked = _in_store(lambda connection: tokens.revoke(connection, name))
    if as_json:
        print_json([record.model_dump(mode="json") for record in revoked])
    else:
        echo("\n".join(f"Revoked the token {record.id} of {record.name}." for record in revoked))


def _roles(roles: list[str]) -> str:
    return f"the role{'s' if roles[1:] else ''} {', '.join(roles)}" if roles else "no roles"
