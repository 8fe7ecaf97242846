"""`sagaplan knowledge`: add, search, list and remove."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sagaplan.cli.options import JsonOption
from sagaplan.cli.output import Exit, complain, one_line, print_json, say
from sagaplan.errors import BadInput

if TYPE_CHECKING:
    from sagaplan.knowledge.base import KnowledgeBase, Progress, Report
    from sagaplan.knowledge.hits import Hit

commands = typer.Typer()
knowledge = typer.Typer(help="Index documents, and search them.", no_args_is_help=True)
commands.add_typer(knowledge, name="knowledge", rich_help_panel="Plans and tools")

_EMPTY = "The knowledge base is empty. Fill it with: sagaplan knowledge add PATH"


@knowledge.command()
def add(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH...", help="Files or folders. Without any, the paths in sagaplan.toml."),
    ] = None,
    meta: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Metadata to filter these files by.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Index Markdown, text, PDF and JSON Lines files. Adding again indexes only what changed."""
    from sagaplan.cli.project import load_config

    metadata = _pairs("--meta", meta)
    configured = load_config().knowledge
    chosen = [path.absolute() for path in paths or ()] or (configured.paths if configured else ())
    if not chosen:
        raise BadInput("There is nothing to add. Give a file or a folder, or set paths under [knowledge].")
    with _opened() as base, _progress_bar() as progress:
        report = base.add(chosen, metadata=metadata, progress=progress)
    _warn(report)
    if as_json:
        print_json(asdict(report))
    else:
        say(_summary(report))
    if not (report.added or report.updated or report.unchanged or report.removed):
        raise typer.Exit(Exit.BAD_INPUT)


@knowledge.command()
def search(
    query: Annotated[list[str], typer.Argument(metavar="QUERY", help="Words, a question or a code.")],
    limit: Annotated[int, typer.Option(help="The most hits to show.")] = 5,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Keep to this metadata or field, or to source=FOLDER."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show the passages that best match a query."""
    narrowed = _pairs("--where", where)
    with _opened() as base:
        with _progress_bar() as progress:
            _warn(base.refresh(progress))
        hits = base.search(" ".join(query), limit, where=narrowed)
        if not hits:
            complain("Nothing matches." if base.sources() else _EMPTY)
    if as_json:
        print_json([hit.model_dump() for hit in hits])
    elif hits:
        say("\n\n".join(map(_show, hits)))


@knowledge.command("list")
def list_sources(as_json: JsonOption = False) -> None:
    """List the files in the index."""
    with _opened() as base:
        sources = base.sources()
    if as_json:
        print_json([asdict(source) for source in sources])
    elif sources:
        say(
            "\n".join(
                ["Passages  Source", *(f"{one.passages:8,}  {one_line(one.source)}" for one in sources)]
            )
        )
    else:
        say(_EMPTY)


@knowledge.command()
def remove(
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="PATH...", help="Files or folders, as listed.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Empty the collection.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Take files out of the index. The files themselves are not touched."""
    if bool(paths) == everything:
        raise BadInput("Give either the files or folders to take out of the index, or --all.")
    with _opened() as base:
        removed = base.remove(
            [path.absolute() for path in paths or ()] or [one.source for one in base.sources()]
        )
    if as_json:
        print_json({"removed": removed})
    else:
        say(f"Removed {_files(len(removed))} from the index.")


def _opened() -> "KnowledgeBase":
    from sagaplan.cli.project import load_config
    from sagaplan.knowledge.base import KnowledgeBase

    config = load_config()
    return KnowledgeBase(config.knowledge, root=config.root)


@contextmanager
def _progress_bar() -> Iterator["Progress"]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeElapsedColumn

    console = Console(stderr=True)
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    tasks: dict[str, TaskID] = {}
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bars:

        def advance(doing: str, done: int, total: int) -> None:
            if doing not in tasks:
                tasks[doing] = bars.add_task(doing)
            bars.update(tasks[doing], completed=done, total=total)

        yield advance


def _pairs(option: str, given: list[str] | None) -> dict[str, str | list[str]]:
    """A key that is given more than once has a list of values."""
    pairs: dict[str, list[str]] = {}
    for pair in given or ():
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise BadInput(f"{option} {pair!r} is not KEY=VALUE. Write it like: {option} team=payments")
        pairs.setdefault(key.strip(), []).append(value.strip())
    return {key: values if len(values) > 1 else values[0] for key, values in pairs.items()}


def _warn(report: "Report") -> None:
    for warning in report.warnings:
        complain(one_line(warning))


def _summary(report: "Report") -> str:
    counts = {outcome: len(names) for outcome, names in asdict(report).items() if outcome != "warnings"}
    parts = [f"{_files(count)} {outcome}" for outcome, count in counts.items() if count]
    return f"{', '.join(parts) or 'No files were found'}."


def _files(count: int) -> str:
    return f"{count:,} file{'s' * (count != 1)}"


def _show(hit: "Hit") -> str:
    place = f"page {hit.page}" if hit.page else hit.heading
    others = [f"{name}: {value}" for name, value in hit.record.items() if name != hit.heading]
    parts = ["" if others and not hit.heading else hit.text, *others]
    body = "\n".join(filter(None, [hit.before, *parts, hit.after]))
    title = one_line("  ".join(filter(None, [hit.id, place, f"({hit.score:.2f})"])))
    return "\n".join([title, *(f"    {line}".rstrip() for line in body.split("\n"))])
