"""Gathers the commands, and turns errors into messages and exit statuses."""

import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module

import typer

from sagaplan.cli import commands
from sagaplan.cli.dotenv import load_dotenv
from sagaplan.cli.output import Exit, complain, print_json
from sagaplan.errors import BadInput, SagaplanError, SetupError


def build() -> typer.Typer:
    app = typer.Typer(
        name="sagaplan",
        help="Turn a goal into a checked plan, and run it as a saga on Temporal.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for module in pkgutil.iter_modules(commands.__path__):
        app.add_typer(import_module(f"{commands.__name__}.{module.name}").commands)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        load_dotenv()
        build()(arguments, prog_name="sagaplan")
    except SagaplanError as error:
        complain(error.message)
        if "--json" in arguments:
            print_json({"error": {"code": error.code, "message": error.message, "details": error.details}})
        sys.exit(Exit.BAD_INPUT if isinstance(error, BadInput | SetupError) else Exit.FAILED)
