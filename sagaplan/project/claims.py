"""Keeping two projects in one process from using each other's variables and modules."""

import os
import sys
from pathlib import Path

from sagaplan.errors import SetupError
from sagaplan.project.dotenv import read_dotenv

_SET_BY: dict[Path, dict[str, str]] = {}
"""For each project that has been loaded, the variables that its .env put into the environment."""


def claim_process(folder: Path, tools: str) -> None:
    """Refuse a project that would silently get another's value of a variable, or another's module.

    A file that `tools` names is loaded by its path, so its name may be taken.
    """
    wanted = read_dotenv(folder)
    for other, variables in _SET_BY.items():
        if other == folder:
            continue
        shared = [
            f"the variable {name}"
            for name, value in variables.items()
            if os.environ.get(name) == value != wanted.get(name, value)
        ]
        shared += [
            f"the module {name}"
            for name in _modules_in(other)
            if _has_module(folder, name) and not tools.startswith(f"{name}.py")
        ]
        if shared:
            raise SetupError(
                f"This process has loaded the project {other}, so the project {folder} would get its value "
                f"of {shared[0]}. Rename that in one of them, or give each a process of its own.",
                code="PROJECT_CONFLICT",
            )
    _SET_BY.setdefault(folder, {}).update(
        {name: value for name, value in wanted.items() if name not in os.environ}
    )


def _modules_in(folder: Path) -> list[str]:
    files = {name: str(getattr(module, "__file__", "")) for name, module in list(sys.modules.items())}
    return [name for name, file in files.items() if file in map(str, _places(folder, name))]


def _has_module(folder: Path, name: str) -> bool:
    return any(place.is_file() for place in _places(folder, name))


def _places(folder: Path, name: str) -> tuple[Path, Path]:
    return folder / f"{name}.py", folder / name / "__init__.py"
