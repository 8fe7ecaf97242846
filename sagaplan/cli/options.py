"""Options that several commands share."""

from typing import Annotated

import typer

ToolsOption = Annotated[
    str | None,
    typer.Option(
        "--tools", metavar="FILE.py", help="A file, or module:name. Without it, sagaplan.toml is read."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.", show_default=False)]
