"""The commands that send a person's decision to a run: approve, reject, answer, send, resolve and cancel."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sagaplan.cli.options import ByOption, JsonOption, RoleOption, RunArgument, ToolsOption, read_pairs
from sagaplan.cli.output import echo, one_line, print_json

if TYPE_CHECKING:
    from sagaplan.engine.decisions import SignalResult
    from sagaplan.starter import Client, Run
    from sagaplan.store.views import RunView

commands = typer.Typer()

_PANEL = "Steer"
StepArgument = Annotated[
    str,
    typer.Argument(
        metavar="STEP", help="A step, a call such as 'people[3].account', or 'plan' for a review."
    ),
]
ReasonOption = Annotated[str | None, typer.Option("--reason", metavar="TEXT", help="Why, for the record.")]
RequestOption = Annotated[
    str | None,
    typer.Option(
        "--request",
        metavar="ID",
        help="Decide only this request, in case a newer one has replaced the one that you read.",
    ),
]


@commands.command(rich_help_panel=_PANEL)
def approve(
    run_id: RunArgument,
    step: StepArgument,
    by: ByOption = None,
    role: RoleOption = None,
    reason: ReasonOption = None,
    arg: Annotated[
        list[str] | None,
        typer.Option(metavar="K=V", help="Change an argument, and approve that. Repeatable."),
    ] = None,
    request: RequestOption = None,
    tools: ToolsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Approve a step's call, or a plan under review."""
    from sagaplan.cli import decision_input

    read = decision_input.argument_reader(_view(run_id), step, tools) if arg else lambda name, text: text
    args = read_pairs("--arg", arg, read)

    async def send(run: "Run") -> "SignalResult":
        name = await decision_input.request_or_step(run, step, request)
        return await run.approve(name, by=by, roles=role or (), reason=reason, args=args)

    _send_decision(run_id, step, send, as_json)


@commands.command(rich_help_panel=_PANEL)
def reject(
    run_id: RunArgument,
    step: StepArgument,
    by: ByOption = None,
    role: RoleOption = None,
    reason: ReasonOption = None,
    request: RequestOption = None,
    as_json: JsonOption = False,
) -> None:
    """Reject a step's call, a question or a plan under review."""
    from sagaplan.cli import decision_input

    async def send(run: "Run") -> "SignalResult":
        return await run.reject(
            await decision_input.request_or_step(run, step, request), by=by, roles=role or (), reason=reason
        )

    _send_decision(run_id, step, send, as_json)


# Unknown options are read as values, so that -5 can be an answer.
@commands.command(rich_help_panel=_PANEL, context_settings={"ignore_unknown_options": True})
def answer(
    run_id: RunArgument,
    step: StepArgument,
    value: Annotated[
        str,
        typer.Argument(
            metavar="VALUE", help="The answer. It is parsed as the type that the question asks for."
        ),
    ],
    by: ByOption = None,
    role: RoleOption = None,
    request: RequestOption = None,
    as_json: JsonOption = False,
) -> None:
    """Answer a step's question."""
    from sagaplan.cli import decision_input

    async def send(run: "Run") -> "SignalResult":
        name = await decision_input.request_or_step(run, step, request)
        return await run.answer(
            name, await decision_input.read_answer(run, step, value), by=by, roles=role or ()
        )

    _send_decision(run_id, step, send, as_json)


@commands.command("send", rich_help_panel=_PANEL, context_settings={"ignore_unknown_options": True})
def send_value(
    run_id: RunArgument,
    step: Annotated[
        str, typer.Argument(metavar="STEP", help="A receive step, such as 'shipped' or 'people[3].shipped'.")
    ],
    value: Annotated[
        str,
        typer.Argument(metavar="VALUE", help="The value. It is parsed as the type that the step returns."),
    ],
    as_json: JsonOption = False,
) -> None:
    """Give a receive step the value that it waits for."""
    from sagaplan.cli import decision_input

    async def send(run: "Run") -> "SignalResult":
        return await run.send(step, await decision_input.read_sent_value(run, step, value))

    _send_decision(run_id, step, send, as_json)


@commands.command(rich_help_panel=_PANEL)
def resolve(
    run_id: RunArgument,
    step: StepArgument,
    action: Annotated[
        Literal["retry", "done", "fail", "abandon"],
        typer.Argument(
            metavar="retry|done|fail|abandon",
            help=(
                "retry calls it again, done says that it happened, fail says that it did not, and "
                "abandon lists it as possibly still in effect and continues."
            ),
        ),
    ],
    result: Annotated[str | None, typer.Option(metavar="JSON", help="With done, the call's result.")] = None,
    attention: Annotated[
        str | None,
        typer.Option(
            metavar="ID",
            help=("Resolve only the attempt with this attention_id, in case there is a newer one."),
        ),
    ] = None,
    by: ByOption = None,
    reason: ReasonOption = None,
    tools: ToolsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Resolve a call that needs attention."""
    from sagaplan.cli import decision_input

    view = _view(run_id)
    if attention is None:
        # Read now, because the call may be tried again while the tools load.
        attention = next((one.attention_id for one in view.steps if one.id == step), None)
    value = None if result is None else decision_input.read_result(view, step, result, tools)
    _send_decision(
        run_id,
        step,
        lambda run: run.resolve(step, action, result=value, by=by, reason=reason, attention_id=attention),
        as_json,
    )


@commands.command(rich_help_panel=_PANEL)
def cancel(
    run_id: RunArgument, by: ByOption = None, reason: ReasonOption = None, as_json: JsonOption = False
) -> None:
    """Stop a run, and compensate its writes."""
    from sagaplan.cli import reports
    from sagaplan.cli.lines import command, line, show
    from sagaplan.cli.process import with_client
    from sagaplan.store.views import AS_JSON

    async def work(client: "Client") -> "RunView":
        await client.run(run_id).cancel(by=by, reason=reason)
        return await client.run(run_id).status(limits=AS_JSON)

    view = with_client(work)
    if as_json:
        print_json(view.model_dump(mode="json"))
    elif view.ended:
        show(reports.final_report(view))
    elif (view := view.model_copy(update={"notes": reports.obstacles(view)})).notes:
        show(
            [
                line(f"Run {run_id} has been asked to cancel, but nothing is compensated yet."),
                *reports.notes(view),
            ]
        )
    else:
        show([line(f"Run {run_id} is being cancelled. Wait for it: {command('status', run_id, '--wait')}")])


def _view(run_id: str) -> "RunView":
    from sagaplan.cli.process import with_client

    return with_client(lambda client: client.run(run_id).status(values=False))


def _send_decision(
    run_id: str, step: str, send: "Callable[[Run], Awaitable[SignalResult]]", as_json: bool
) -> None:
    from sagaplan.cli.lines import command
    from sagaplan.cli.process import with_client

    result = with_client(lambda client: send(client.run(run_id)))
    if as_json:
        print_json({"run": run_id, "step": step} | result.model_dump(mode="json"))
    elif result.outcome == "queued":
        echo(f"{result.message} Start one: {command('resume', run_id)}")
    else:
        echo(one_line(result.message))
