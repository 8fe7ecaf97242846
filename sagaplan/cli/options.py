"""Options that several commands share."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from sagaplan.errors import BadInput

ToolsOption = Annotated[
    str | None,
    typer.Option(
        "--tools", metavar="FILE.py", help="A file, or module:name. Without it, sagaplan.toml is read."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.", show_default=False)]
RoleOption = Annotated[
    list[str] | None, typer.Option("--role", metavar="ROLE", help="A role that you have. Repeatable.")
]
ByOption = Annotated[
    str | None, typer.Option("--by", metavar="NAME", help="Who decides. Your login name by default.")
]


def read_pairs(option: str, pairs: Sequence[str] | None, read: Callable[[str, str], Any]) -> dict[str, Any]:
    """Read a repeated NAME=VALUE option. `read` converts each value, given its name and its text."""
    values = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not (name and equals):
            raise BadInput(f"{option} takes NAME=VALUE, and was given {pair!r}.")
        if name in values:
            raise BadInput(f"{option} gives {name!r} twice. Give it once; write a list as JSON.")
        try:
            values[name] = read(name, text)
        except BadInput as error:
            raise BadInput(f"{option} {name}: {error.message}", code=error.code) from None
    return values
