"""Finding the files in a run's results, and saving one."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sagaplan.cli.lines import listed
from sagaplan.errors import BadInput, NotFound
from sagaplan.store.views import RunView

_KEYS = {"file": str, "name": str, "media_type": str, "size": int}


def files_in(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict) and {key: type(part) for key, part in value.items()} == _KEYS:
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from files_in(part)


def choose(view: RunView, name: str | None) -> dict[str, Any]:
    """Without a name, the only file of the run's result, or else of its steps."""
    made = [(step.id, file) for step in view.steps for file in files_in(step.result)]
    if not made:
        raise NotFound(f"Run {view.id!r} has made no file.", code="NO_FILE")
    if name is None:
        wanted = list(files_in(view.result)) or [file for _, file in made]
    else:
        wanted = [file for step, file in made if name in (step, file["name"], file["file"])]
    if len({file["file"] for file in wanted}) == 1:
        return wanted[0]
    choices = listed([f"{file['name']!r} (step {step}, id {file['file']})" for step, file in made])
    fault = "has several such files" if wanted else f"has no file {name!r}"
    raise NotFound(f"Run {view.id!r} {fault}. Give the name, step or id of one: {choices}", code="NO_FILE")


def save(data: bytes, name: str, out: Path | None, *, force: bool) -> Path:
    # A tool or a model chose the name: it must not lead out of the folder, or be a dotfile such as .env.
    plain = re.split(r"[/\\]", name)[-1]
    plain = "".join(character if character.isprintable() else "_" for character in plain).lstrip(". -")
    path = out if out and not out.is_dir() else (out or Path()) / (plain or "download")
    try:
        with path.open("wb" if force else "xb") as file:
            file.write(data)
    except FileExistsError:
        raise BadInput(f"{path} exists. Give another --out, or --force.", code="FILE_EXISTS") from None
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}. Give another --out.") from None
    return path
