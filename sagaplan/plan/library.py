"""Finds the playbooks in a folder."""

from pathlib import Path

_SUFFIXES = (".yaml", ".yml", ".json")


def playbook_files(folder: Path | None) -> list[Path]:
    """Return every file that is treated as a playbook, whether or not it is valid."""
    return [
        path
        for path in (sorted(folder.rglob("*")) if folder else ())
        if path.suffix.lower() in _SUFFIXES and not path.name.startswith(".") and path.is_file()
    ]


def playbook_name(folder: Path, path: Path) -> str:
    return path.relative_to(folder).with_suffix("").as_posix()
