"""The init command, which copies an example as the start of a project."""

import shlex
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from sagaplan import examples
from sagaplan.cli.options import JsonOption
from sagaplan.cli.output import echo, one_line, print_json
from sagaplan.errors import BadInput, SetupError
from sagaplan.plan.problems import did_you_mean
from sagaplan.project.config import FILE

commands = typer.Typer()

_EXAMPLES = {
    file.parent.name: file.parent for file in sorted(Path(examples.__file__).parent.glob(f"*/{FILE}"))
}
_DEFAULT_EXAMPLE = "minimal"
# An example writes the files that it makes while running into `data`.
_EXCLUDED = ("__pycache__", "data")


@commands.command(rich_help_panel="Start here")
def init(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME]", help=f"One of: {', '.join(_EXAMPLES)}.", show_default=_DEFAULT_EXAMPLE
        ),
    ] = None,
    folder: Annotated[
        Path | None,
        typer.Argument(metavar="[DIR]", help="Where it goes.", show_default="./NAME, or here with no NAME"),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Start a project from an example. No file is ever replaced."""
    example = _find(_DEFAULT_EXAMPLE if name is None else name)
    folder = (folder or Path(name or ".")).expanduser()
    files = sorted(_files(example))
    try:
        files = _files_to_copy(files, folder, example.name)
        _copy(files, example, folder)
    except OSError as error:
        raise SetupError(
            f"Cannot write {one_line(error.filename or folder)}: {error.strerror}. Choose another folder.",
            code="CANNOT_WRITE",
        ) from None
    if as_json:
        print_json({"example": example.name, "folder": str(folder.resolve()), "files": list(map(str, files))})
    else:
        echo("\n".join(_instructions(example, folder, files)))


def _find(name: str) -> Path:
    if name in _EXAMPLES:
        return _EXAMPLES[name]
    hint = did_you_mean(name, _EXAMPLES) or (
        f" To start the smallest project in that folder: sagaplan init {_DEFAULT_EXAMPLE} {shlex.quote(name)}"
    )
    listing = "".join(
        f"\n  {example_name:<10} {_title(example)}" for example_name, example in _EXAMPLES.items()
    )
    raise BadInput(f"No example is named {name!r}.{hint}\nThe examples are:{listing}", code="UNKNOWN_EXAMPLE")


def _readme(example: Path) -> list[str]:
    return (example / "README.md").read_text(encoding="utf-8").splitlines()


def _title(example: Path) -> str:
    return _readme(example)[0].removeprefix("# ")


def _files(example: Path) -> Iterator[Path]:
    for path in example.rglob("*"):
        file = path.relative_to(example)
        if path.is_file() and not any(part in _EXCLUDED or part.startswith(".") for part in file.parts):
            yield file


def _files_to_copy(files: list[Path], folder: Path, name: str) -> list[Path]:
    """Return the files to copy, and raise if any of them but the README already exists."""
    existing = [file for file in files if (folder / file).exists() or (folder / file).is_symlink()]
    # An existing repository usually has its own README, which is kept.
    if existing == [Path("README.md")]:
        return [file for file in files if file not in existing]
    if existing:
        raise BadInput(
            f"{one_line(folder.resolve())} already has {', '.join(map(str, existing))}, "
            f"so nothing was written. Name another folder: sagaplan init {name} DIR",
            code="FILE_EXISTS",
        )
    return files


def _copy(files: list[Path], example: Path, folder: Path) -> None:
    with ExitStack() as cleanup:
        for file in files:
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            with (folder / file).open("xb") as copy:
                cleanup.callback((folder / file).unlink)
                copy.write((example / file).read_bytes())
        cleanup.pop_all()


def _instructions(example: Path, folder: Path, files: list[Path]) -> Iterator[str]:
    here = folder.resolve() == Path.cwd().resolve()
    entries = dict.fromkeys(file.parts[0] + "/" * (len(file.parts) > 1) for file in files)
    yield f"Wrote {', '.join(entries)} in {'this folder' if here else one_line(folder)}."
    readme = "README.md" if Path("README.md") in files else f"Your README.md is kept. {example / 'README.md'}"
    yield f"{readme} explains the example. To begin:\n"
    if not here:
        yield f"  cd {shlex.quote(f'./{folder}' if str(folder).startswith('-') else str(folder))}"
    first = next(line for line in _readme(example) if line.startswith("$ sagaplan "))
    yield f"  {first.removeprefix('$ ').partition('  # ')[0].rstrip()}"
