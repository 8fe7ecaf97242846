"""Reads what a person typed about a request: which request is meant, and the values given for it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sagaplan.cli.lines import command
from sagaplan.engine.events import Event
from sagaplan.engine.ids import CallPath
from sagaplan.errors import BadInput, Refused, SetupError
from sagaplan.plan.check.inputs import read_value
from sagaplan.plan.policy import ToolSpec
from sagaplan.plan.problems import did_you_mean
from sagaplan.starter import Run
from sagaplan.store import receivers
from sagaplan.store.views import RunView

_JSON_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}


def _belongs_to(call: str | None, step: str) -> bool:
    return call is not None and CallPath.parse(call).is_named_by(step)


async def _request_events(run: Run) -> list[Event]:
    """Return the events that opened requests.

    The event log has the closed requests too, so a repeated decision is still recognised as a repeat.
    """
    types = ("approval_requested", "answer_requested")
    return [event async for event in run.events(follow=False) if event.type in types]


async def request_or_step(run: Run, step: str, request: str | None) -> str:
    """Return the request's id if one is given, and otherwise the step's. The request must be the step's."""
    if request is None:
        return step
    owner = next((event.step for event in await _request_events(run) if event.request == request), None)
    if _belongs_to(owner, step):
        return request
    reason = f"is for the step {owner!r}, not {step!r}" if owner else f"does not belong to run {run.id!r}"
    raise Refused(
        f"The request {request!r} {reason}, so nothing was sent. See: {command('approvals', run.id)}",
        code="WRONG_REQUEST" if owner else "STALE_REQUEST",
    )


async def read_answer(run: Run, step: str, text: str) -> Any:
    questions = [
        event
        for event in await _request_events(run)
        if event.type == "answer_requested" and _belongs_to(event.step, step)
    ]
    try:
        return read_value(text, questions[-1].data["args"]["returns"] if questions else None)
    except BadInput as error:
        raise BadInput(f"That is not a valid answer to {step!r}. {error.message}", code=error.code) from None


async def read_sent_value(run: Run, step: str, text: str) -> Any:
    returns = await run._store.read(receivers.returns_of, run.id, step)
    try:
        return read_value(text, returns)
    except BadInput as error:
        raise BadInput(f"That is not a valid value for {step!r}. {error.message}", code=error.code) from None


def argument_reader(view: RunView, step: str, tools: str | None) -> Callable[[str, str], Any]:
    """Return a function that parses the text of an edited argument.

    It uses the tool's declared types, or the types of the current arguments if the toolbox does not load.
    """
    if spec := _spec(view, step, tools):
        return partial(_read_argument, spec)
    args: dict[str, Any] = next(
        (request.args for request in view.approvals if request.tool and _belongs_to(request.step, step)), {}
    )
    schemas = {name: {"type": _JSON_TYPES[type(value)]} for name, value in args.items() if value is not None}
    return lambda name, text: read_value(text, schemas.get(name))


def _read_argument(spec: ToolSpec, name: str, text: str) -> Any:
    """Parse an argument, and check its name here.

    If no worker is running, a wrong name would otherwise be queued, and refused after the person has left.
    """
    schema = spec.input_schema
    names = schema.get("properties", {})
    closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    if closed and name not in names:
        hint = did_you_mean(name, names) or f" It has: {', '.join(names) or 'none'}."
        raise BadInput(f"{spec.name} has no such argument.{hint}")
    return read_value(text, schema, name)


def read_result(view: RunView, step: str, text: str, tools: str | None) -> Any:
    spec = _spec(view, step, tools)
    return read_value(text, spec.output_schema if spec else None)


def _spec(view: RunView, step: str, tools: str | None) -> ToolSpec | None:
    from sagaplan.cli.run_setup import project_of

    try:
        specs = project_of(view, tools).tools.specs()
    except (SetupError, BadInput):
        if tools:
            raise
        return None
    return next((specs.get(candidate.tool or "") for candidate in view.steps if candidate.id == step), None)
