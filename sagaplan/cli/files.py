"""Finds the files in a run's results, and saves one."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sagaplan.cli.lines import join_names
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
    """Return the file with this name, step or id.

    Without a name, return the only file in the run's result, or else the only one in its steps.
    """
    step_files = [(step.id, file) for step in view.steps for file in files_in(step.result)]
    if not step_files:
        raise NotFound(f"Run {view.id!r} has made no file.", code="NO_FILE")
    if name is None:
        matches = list(files_in(view.result)) or [file for _, file in step_files]
    else:
        matches = [file for step, file in step_files if name in (step, file["name"], file["file"])]
    if len({file["file"] for file in matches}) == 1:
        return matches[0]
    choices = join_names([f"{file['name']!r} (step {step}, id {file['file']})" for step, file in step_files])
    reason = "has several such files" if matches else f"has no file {name!r}"
    raise NotFound(f"Run {view.id!r} {reason}. Give the name, step or id of one: {choices}", code="NO_FILE")


def save(data: bytes, name: str, out: Path | None, *, force: bool) -> Path:
    # A tool or a model chose the name, so it must not lead out of the folder or be a dotfile such as .env.
    filename = re.split(r"[/\\]", name)[-1]
    filename = "".join(character if character.isprintable() else "_" for character in filename).lstrip(". -")
    path = out if out and not out.is_dir() else (out or Path()) / (filename or "download")
    try:
        with path.open("wb" if force else "xb") as file:
            file.write(data)
    except FileExistsError:
        raise BadInput(f"{path} exists. Give another --out, or --force.", code="FILE_EXISTS") from None
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}. Give another --out.") from None
    return path
