"""`sagaplan knowledge`: add, search, list and remove."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sagaplan.cli.options import JsonOption
from sagaplan.cli.output import Exit, echo, echo_stderr, one_line, print_json
from sagaplan.errors import BadInput
from sagaplan.knowledge.hits import RELEVANT, Hit

if TYPE_CHECKING:
    from sagaplan.knowledge.base import KnowledgeBase, Progress, Report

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
    from sagaplan.project.loading import load_config

    metadata = _read_pairs("--meta", meta)
    configured = load_config().knowledge
    chosen = [path.absolute() for path in paths or ()] or (configured.paths if configured else ())
    if not chosen:
        raise BadInput("There is nothing to add. Give a file or a folder, or set paths under [knowledge].")
    with _open_knowledge_base() as base, _progress_bar() as progress:
        report = base.add(chosen, metadata=metadata, progress=progress)
    _warn(report)
    if as_json:
        print_json(asdict(report))
    else:
        echo(_summary(report))
    if not (report.added or report.updated or report.unchanged or report.removed):
        raise typer.Exit(Exit.BAD_INPUT)


@knowledge.command()
def search(
    query: Annotated[list[str], typer.Argument(metavar="QUERY", help="Words, a question or a code.")],
    limit: Annotated[int, typer.Option(help="The maximum number of hits to show.")] = 5,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE",
            help="Search only passages with this metadata or field, or under source=FOLDER.",
        ),
    ] = None,
    min_relevance: Annotated[
        float, typer.Option(help="The minimum relevance, from 0 to 1. Use 0.5 to leave out unrelated hits.")
    ] = 0,
    as_json: JsonOption = False,
) -> None:
    """Show the passages that best match a query."""
    filters = _read_pairs("--where", where)
    with _open_knowledge_base() as base:
        with _progress_bar() as progress:
            _warn(base.refresh(progress))
        hits = base.search(" ".join(query), limit, where=filters, min_relevance=min_relevance)
        if not hits:
            echo_stderr("Nothing matches." if base.sources() else _EMPTY)
    if as_json:
        print_json([hit.model_dump() for hit in hits])
    elif hits:
        echo("\n\n".join(map(_format_hit, hits)))


@knowledge.command("list")
def list_sources(as_json: JsonOption = False) -> None:
    """List the files in the index."""
    with _open_knowledge_base() as base:
        sources = base.sources()
    if as_json:
        print_json([asdict(source) for source in sources])
    elif sources:
        echo(
            "\n".join(
                [
                    "Passages  Source",
                    *(f"{source.passages:8,}  {one_line(source.source)}" for source in sources),
                ]
            )
        )
    else:
        echo(_EMPTY)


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
    with _open_knowledge_base() as base:
        removed = base.remove(
            [path.absolute() for path in paths or ()] or [source.source for source in base.sources()]
        )
    if as_json:
        print_json({"removed": removed})
    else:
        echo(f"Removed {_file_count(len(removed))} from the index.")


def _open_knowledge_base() -> "KnowledgeBase":
    from sagaplan.knowledge.base import KnowledgeBase
    from sagaplan.project.loading import load_config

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

        def advance(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage)
            bars.update(tasks[stage], completed=done, total=total)

        yield advance


def _read_pairs(option: str, given: list[str] | None) -> dict[str, str | list[str]]:
    """Read a repeated KEY=VALUE option. A key that is given more than once gets a list of values."""
    pairs: dict[str, list[str]] = {}
    for pair in given or ():
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise BadInput(f"{option} {pair!r} is not KEY=VALUE. Write it like: {option} team=payments")
        pairs.setdefault(key.strip(), []).append(value.strip())
    return {key: values if len(values) > 1 else values[0] for key, values in pairs.items()}


def _warn(report: "Report") -> None:
    for warning in report.warnings:
        echo_stderr(one_line(warning))


def _summary(report: "Report") -> str:
    counts = {outcome: len(names) for outcome, names in asdict(report).items() if outcome != "warnings"}
    parts = [f"{_file_count(count)} {outcome}" for outcome, count in counts.items() if count]
    return f"{', '.join(parts) or 'No files were found'}."


def _file_count(count: int) -> str:
    return f"{count:,} file{'s' * (count != 1)}"


def _format_hit(hit: Hit) -> str:
    location = f"page {hit.page}" if hit.page else hit.heading
    fields = [f"{name}: {value}" for name, value in hit.record.items() if name != hit.heading]
    parts = ["" if fields and not hit.heading else hit.text, *fields]
    body = "\n".join(filter(None, [hit.before, *parts, hit.after]))
    doubt = "probably unrelated" if hit.relevance < RELEVANT else None
    title = one_line("  ".join(filter(None, [hit.id, location, f"({hit.score:.2f})", doubt])))
    return "\n".join([title, *(f"    {line}".rstrip() for line in body.split("\n"))])
