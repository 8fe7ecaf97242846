"""The command that stops the embedded server."""

import typer

from sagaplan.cli.options import JsonOption
from sagaplan.cli.output import echo, print_json

commands = typer.Typer()


@commands.command(rich_help_panel="Operate")
def down(as_json: JsonOption = False) -> None:
    """Stop the embedded Temporal server. Runs are kept, and go on when it next starts."""
    from sagaplan.settings import Settings
    from sagaplan.temporal.server import EmbeddedServer

    server = EmbeddedServer(Settings.load())
    stopped = server.stop()
    if as_json:
        print_json({"stopped": stopped, "home": str(server.home)})
    elif stopped:
        echo(f"Stopped the embedded Temporal server of {server.home}.")
    else:
        echo(f"No embedded Temporal server is running for {server.home}.")
