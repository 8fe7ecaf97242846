"""The commands that read runs: status, events, list, approvals and download.

They need neither tools nor a worker.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sagaplan.cli.options import JsonOption, RunArgument
from sagaplan.cli.output import echo, one_line, print_json
from sagaplan.errors import BadInput

if TYPE_CHECKING:
    from sagaplan.engine.events import RunStatus
    from sagaplan.starter import Client
    from sagaplan.store.views import RequestView, RunView

commands = typer.Typer()

_PANEL = "Read"
_MAX_LIMIT = 2**31 - 1


@commands.command(rich_help_panel=_PANEL)
def status(
    run_id: RunArgument,
    wait: Annotated[bool, typer.Option("--wait", help="Return once it has ended or needs a person.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show a run: its steps, what it waits for, or how it ended."""
    from sagaplan.cli import reports
    from sagaplan.cli.lines import show
    from sagaplan.cli.process import with_client
    from sagaplan.store.views import AS_JSON

    async def work(client: "Client") -> "RunView":
        run = client.run(run_id)
        if wait:
            await run.wait()
        return await run.status(limits=AS_JSON if as_json else reports.LIMITS)

    view = with_client(work)
    if as_json:
        print_json(view.model_dump(mode="json"))
    else:
        show(reports.status_report(view))
    raise typer.Exit(reports.exit_status(view))


@commands.command(rich_help_panel=_PANEL)
def events(
    run_id: RunArgument,
    follow: Annotated[
        bool, typer.Option("--follow", help="Keep printing events until the run ends.")
    ] = False,
    after: Annotated[int, typer.Option(metavar="N", min=0, help="Skip this many events at the start.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Show a run's event log."""
    from sagaplan.cli.event_printer import detail
    from sagaplan.cli.process import with_client
    from sagaplan.cli.reports import format_time

    async def work(client: "Client") -> None:
        log = client.run(run_id).events(after, follow=follow, brief=True)
        if as_json:
            print_json([event.model_dump(mode="json") async for event in log])
            return
        async for event in log:
            summary = "  ".join(filter(None, [event.step, event.tool, detail(event)]))
            echo(one_line(f"{event.number:>4}  {format_time(event.at)}  {event.type:<20} {summary}").rstrip())

    with_client(work)


@commands.command("list", rich_help_panel=_PANEL)
def list_runs(
    wanted: Annotated[
        list[str] | None,
        typer.Option("--status", metavar="STATUS", help="Only runs with this status. Repeatable."),
    ] = None,
    limit: Annotated[
        int, typer.Option(metavar="N", min=1, max=_MAX_LIMIT, help="The maximum number of runs to show.")
    ] = 50,
    before: Annotated[str | None, typer.Option(metavar="RUN", help="Only runs older than this one.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List runs, newest first."""
    from sagaplan.cli import reports
    from sagaplan.cli.lines import show
    from sagaplan.cli.process import with_client

    statuses = [_run_status(name) for name in wanted or ()]
    runs = with_client(lambda client: client.runs(status=statuses, limit=limit, before=before))
    if as_json:
        print_json([run.model_dump(mode="json") for run in runs])
    elif runs:
        show(reports.table(runs))
    else:
        echo("No such runs." if wanted or before else "No runs yet. Try: sagaplan demo")


def _run_status(name: str) -> "RunStatus":
    from typing import get_args

    from sagaplan.engine.events import RunStatus

    known: dict[str, RunStatus] = {value: value for part in get_args(RunStatus) for value in get_args(part)}
    if name not in known:
        raise BadInput(f"No run can have the status {name!r}. Choose from: {', '.join(known)}.")
    return known[name]


@commands.command(rich_help_panel=_PANEL)
def approvals(
    run_id: Annotated[
        str | None, typer.Argument(metavar="RUN", help="Show only this run's requests, each in full.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show the approvals and questions that wait for a person."""
    from sagaplan.cli import reports
    from sagaplan.cli.lines import show
    from sagaplan.cli.process import with_client

    async def work(client: "Client") -> "list[RequestView]":
        if run_id is None:
            return await client.approvals()
        view = await client.run(run_id).status(values=False)
        return [*view.approvals, *view.questions]

    requests = with_client(work)
    if as_json:
        print_json([request.model_dump(mode="json") for request in requests])
        return
    for group in reports.by_step(requests):
        show(reports.group_summary(group) if run_id is None else reports.group_details(group))
    if not requests:
        echo("Nothing waits for an approval or an answer.")


@commands.command(rich_help_panel=_PANEL)
def download(
    run_id: RunArgument,
    name: Annotated[
        str | None,
        typer.Argument(metavar="FILE", help="Its name, its step or its id, if there are several."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="PATH", readable=False, help="A file or a folder to save it in.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Save a file that a run made."""
    from sagaplan.cli import files
    from sagaplan.cli.process import with_client

    async def work(client: "Client") -> None:
        run = client.run(run_id)
        file = files.choose(await run.status(), name)
        path = files.save(await run.download(file), file["name"], out, force=force)
        if as_json:
            print_json(file | {"path": str(path)})
        else:
            echo(one_line(f"Saved {path} ({file['size']:,} bytes)."))

    with_client(work)
