"""Prints pip constraints that pin each dependency to the lowest version that pyproject.toml allows.

It runs before anything is installed, so it uses only the standard library.
"""

import re
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).resolve().parents[2] / "pyproject.toml"


def lowest_pins(project: dict) -> list[str]:
    """For the package and every extra that users install."""
    extras = [group for name, group in project["optional-dependencies"].items() if name != "dev"]
    return [_pin(requirement) for group in (project["dependencies"], *extras) for requirement in group]


def _pin(requirement: str) -> str:
    versions, separator, marker = requirement.partition(";")
    if not (found := re.match(r"([\w.-]+).*?>=\s*([\w.]+)", versions)):
        raise ValueError(f"{requirement!r} has no lower bound in pyproject.toml. Give it one with >=.")
    return f"{found[1]}=={found[2]}{separator}{marker}"


if __name__ == "__main__":
    print(*lowest_pins(tomllib.loads(PYPROJECT.read_text())["project"]), sep="\n")
