"""Sending a value to a `receive` step. It is stored first, and then the run is told to look."""

import asyncio
from contextlib import suppress
from typing import Any

from sagaplan.client.session import RPC_TIMEOUT, NoWorkflow, Session, temporal_errors
from sagaplan.engine.decisions import SignalResult
from sagaplan.errors import BadInput, NotFound, Refused, SetupError
from sagaplan.messages import WAKE
from sagaplan.plan import limits
from sagaplan.plan.jsondata import clean, encode
from sagaplan.plan.policy import Schema
from sagaplan.plan.schemas import SchemaMismatch, SchemaValidator
from sagaplan.store import callbacks, receivers
from sagaplan.temporal.connection import Unreachable

_FOR_STRANGERS = {
    "CONFLICT": "This address was already sent another value, and the first one counts.",
    "TOO_LATE": "It is too late to send a value to this address.",
    "BUFFER_FULL": "This address cannot take the value yet. Send it again later.",
}


async def send(session: Session, run: str, call: str, value: Any) -> SignalResult:
    returns = await session.store.read(receivers.returns_of, run, call)
    value = _as_json(value)
    if fault := await _misfit(returns, value):
        raise BadInput(f"The value does not fit what step {call!r} returns: {fault}", code="INVALID_VALUE")
    stored = await session.store.write(callbacks.put, run, call, value)
    await _wake(session, stored, call)
    if stored.outcome == "repeat":
        return SignalResult(outcome="repeat", message=f"Step {call!r} was already sent this value.")
    if stored.run_ended:
        message = (
            f"Run {run!r} has ended. A retry gets the value, if the write that the value answers "
            "is still in effect."
        )
        return SignalResult(outcome="accepted", message=message)
    return SignalResult(outcome="accepted", message=f"The value is stored for step {call!r}.")


async def send_to_address(session: Session, token: str, value: Any) -> None:
    """As `send`, for a sender who has only the address. Its errors say nothing of the run."""
    run, call = await session.store.read(callbacks.addressee, token)
    returns: Schema = {}
    # The record may lag behind the plan that gave the address out. The step validates the value too.
    with suppress(BadInput):
        returns = await session.store.read(receivers.returns_of, run.id, call)
    value = _as_json(value)
    if fault := await _misfit(returns, value):
        await session.store.write(callbacks.note_misfit, run.id, call, fault)
        raise BadInput("The value does not have the form that this address takes.", code="INVALID_VALUE")
    try:
        stored = await session.store.write(callbacks.put_at_address, token, value)
    except Refused as error:
        raise Refused(_FOR_STRANGERS[error.code], code=error.code) from None
    except NotFound:
        raise callbacks.unknown_address() from None
    await _wake(session, stored, call)


def _as_json(value: Any) -> Any:
    encode(cleaned := clean(value), limits.CALLBACK_BYTES)
    return cleaned


async def _misfit(returns: Schema, value: Any) -> str | None:
    try:
        await asyncio.to_thread(SchemaValidator(returns).validate, value)
    except SchemaMismatch as error:
        return str(error)
    return None


async def _wake(session: Session, stored: callbacks.Stored, call: str) -> None:
    if stored.step_done:
        return
    try:
        # A workflow that has yet to start finds the value by itself, and so does a retry.
        with suppress(NoWorkflow), temporal_errors():
            await (await session.handle(stored.run)).signal(WAKE, call, rpc_timeout=RPC_TIMEOUT)
    except SetupError:
        if not stored.run_ended:
            raise Unreachable(
                "The value is stored, but Temporal cannot be reached to tell the run. Send it again."
            ) from None
