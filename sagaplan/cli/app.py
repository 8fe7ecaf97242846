"""Builds the command line from the command modules, and turns errors into messages and exit statuses."""

import io
import os
import pkgutil
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from itertools import takewhile
from typing import Annotated

import typer
from typer.core import TyperGroup

from sagaplan.cli import commands
from sagaplan.cli.output import (
    Exit,
    discard_output,
    echo,
    echo_stderr,
    json_only_stdout,
    one_line,
    print_json,
)
from sagaplan.errors import BadInput, SagaplanError, SetupError
from sagaplan.project.dotenv import load_dotenv

_ORDER = (
    *("demo", "init"),
    *("run", "resume", "worker", "schedule"),
    *("status", "events", "list", "approvals", "download"),
    *("approve", "reject", "answer", "send", "resolve", "cancel", "retry"),
    *("check", "plan", "save", "eval", "tools", "schema", "knowledge"),
    *("doctor", "serve", "mcp", "token", "stats", "prune", "down"),
)
"""The order of commands in `--help`, with one line for each panel. Other commands come last in theirs."""


class _OrderedGroup(TyperGroup):
    def list_commands(self, ctx: object) -> list[str]:
        return sorted(self.commands, key=lambda name: _ORDER.index(name) if name in _ORDER else len(_ORDER))


def _version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        echo(f"sagaplan {version('sagaplan')}")
        raise typer.Exit


def _root_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Turn a goal into a checked plan, and run it as a saga on Temporal."""


def build() -> typer.Typer:
    app = typer.Typer(
        name="sagaplan",
        cls=_OrderedGroup,
        callback=_root_options,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for module in pkgutil.iter_modules(commands.__path__):
        app.add_typer(import_module(f"{commands.__name__}.{module.name}").commands)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    options = list(takewhile(lambda argument: argument != "--", arguments))
    as_json = "--json" in options and "--help" not in options
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with json_only_stdout() if as_json else nullcontext():
        try:
            status = _dispatch(arguments, as_json)
        except BrokenPipeError:
            discard_output()
            status = Exit.FAILED
    sys.exit(status)


def _dispatch(arguments: list[str], as_json: bool) -> int:
    try:
        load_dotenv()
        command = typer.main.get_command(build())
        with command.make_context("sagaplan", arguments) as context:
            command.invoke(context)
        return Exit.OK
    except typer.Exit as exit_request:
        return exit_request.exit_code
    except BrokenPipeError:
        raise
    except (KeyboardInterrupt, typer.Abort):
        status, error = Exit.INTERRUPTED, SagaplanError("Interrupted.", code="INTERRUPTED")
    except Exception as exception:
        error = _to_sagaplan_error(exception)
        status = Exit.BAD_INPUT if isinstance(error, BadInput | SetupError) else Exit.FAILED
    echo_stderr(error.message)
    if as_json:
        print_json({"error": {"code": error.code, "message": error.message, "details": error.details}})
    return status


def _usage_error(exception: typer.TyperException) -> BadInput:
    command = getattr(getattr(exception, "ctx", None), "command_path", "sagaplan")
    message = exception.format_message().replace("Value error, ", "")
    if command == "sagaplan" and (option := getattr(exception, "option_name", None)):
        message = f"No such option here: {option}. Options follow the command, as in: sagaplan list --json"
    elif message.startswith("Got unexpected extra"):
        message += ". Put text of several words in quotes, and repeat an option for each of its values."
    return BadInput(f"{message}\nSee: {command} --help", code="USAGE")


def _to_sagaplan_error(exception: Exception) -> SagaplanError:
    if isinstance(exception, SagaplanError):
        return exception
    if isinstance(exception, typer.TyperException):
        return _usage_error(exception)
    if os.environ.get("SAGAPLAN_TRACEBACK"):
        raise exception
    return SagaplanError(
        f"sagaplan stopped on an unexpected {type(exception).__name__}: {one_line(exception)[:500]}\n"
        "To see where, run the command again with SAGAPLAN_TRACEBACK=1.",
        code="UNEXPECTED",
    )
