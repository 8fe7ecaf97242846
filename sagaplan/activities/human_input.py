"""Storing the requests that people are shown, and validating what they send back."""

from typing import Any

from pydantic import SecretStr

from sagaplan.activities import approvers
from sagaplan.activities.large_values import in_thread, in_thread_if_large
from sagaplan.activities.reads import inline_limit_for_request, open_value, store_blobs
from sagaplan.activities.secrets import vault_for
from sagaplan.activities.services import Services
from sagaplan.engine.commands import (
    Outcome,
    Prepared,
    PrepareRequest,
    RecordResolution,
    Resolved,
    ValidateAnswer,
)
from sagaplan.errors import BadInput
from sagaplan.messages import RunRef
from sagaplan.plan.check.patterns import refused_patterns
from sagaplan.plan.jsondata import OverLimit, digest
from sagaplan.plan.policy import Schema
from sagaplan.plan.schemas import SchemaMismatch, SchemaValidator, schema_error
from sagaplan.plan.typed_input import check_typed
from sagaplan.secrets.scrubbing import scrubbed
from sagaplan.store import blobs, resolutions
from sagaplan.tools.signature import BadResult


async def prepare_request(services: Services, run: RunRef, command: PrepareRequest) -> Outcome:
    shown = await open_value(services, command.args)
    if "returns" in shown and (fault := await in_thread(shown, lambda: schema_error(shown["returns"]))):
        raise BadInput(
            f"With its references filled in, `returns` is not a valid JSON Schema ({fault}).",
            code="BAD_REFERENCE",
        )
    if "returns" in shown:
        for _, message in await in_thread(shown, lambda: list(refused_patterns(shown["returns"]))):
            raise OverLimit(message)
    pending_blobs: blobs.PendingBlobs = {}
    inline = inline_limit_for_request(command.call)
    value, shown_digest = await in_thread_if_large(
        shown, lambda: (blobs.pack_value(shown, pending_blobs, inline), digest(shown))
    )
    await store_blobs(services, run, pending_blobs)
    is_question = "question" in shown
    named = approvers.of_question(shown) if is_question else None
    return Prepared(value=value, digest=shown_digest, gated=is_question, named=named)


async def validate_answer(services: Services, run: RunRef, command: ValidateAnswer) -> Outcome:
    question = await open_value(services, command.question)
    try:
        answer = await _coerced(command.given, question["returns"])
        await in_thread(answer, lambda: check_typed(question["returns"], answer, answer))
    except SchemaMismatch as error:
        raise BadInput(f"The answer does not fit the question: {error}", code="INVALID_ANSWER") from None
    pending_blobs: blobs.PendingBlobs = {}
    value = blobs.pack_value(answer, pending_blobs)
    await store_blobs(services, run, pending_blobs)
    return Outcome(value=value)


async def _coerced(given: Any, returns: Schema) -> Any:
    return await in_thread(given, lambda: SchemaValidator(returns).coerce(given))


async def record_resolution(services: Services, run: RunRef, command: RecordResolution) -> Outcome:
    pending_blobs: blobs.PendingBlobs = {}
    result = None
    if command.finding == "done" and command.result:
        result = blobs.pack_value(
            await _as_result(services, run, command, command.result.data), pending_blobs
        )
        await store_blobs(services, run, pending_blobs)
    if command.key is None:
        return Resolved(value=result)
    return await services.store.write(resolutions.record, run.id, command, result)


async def _as_result(services: Services, run: RunRef, command: RecordResolution, given: Any) -> Any:
    try:
        if tool := services.tools.get(command.tool or ""):
            vault = await vault_for(services, run, [given], tool.returns)
            opened = vault.open_recorded(given, tool.returns.secrets, SecretStr)
            return await in_thread(given, lambda: tool.returns.dump(opened, vault))
        asked = {} if command.tool else await open_value(services, command.args) or {}
        return await _coerced(given, asked.get("returns", {}))
    except (BadResult, SchemaMismatch) as error:
        raise BadResult(
            f"That is not a valid result of {command.tool or command.call!r}: {scrubbed(str(error))}"
        ) from None
