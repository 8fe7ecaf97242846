"""The worker's side of a `receive` step: spelling its address, and fetching what was sent to it."""

from functools import partial

from temporalio import activity

from sagaplan.activities.large_values import in_thread
from sagaplan.activities.reads import open_value, store_blobs
from sagaplan.activities.services import Services
from sagaplan.engine.commands import Collect, Outcome
from sagaplan.errors import SetupError
from sagaplan.messages import RunRef
from sagaplan.plan.checked import CheckedPlan
from sagaplan.plan.expr.references import references_in
from sagaplan.plan.model import Plan
from sagaplan.plan.schemas import SchemaMismatch, SchemaValidator
from sagaplan.settings import Settings
from sagaplan.store import blobs, callbacks


def _base_url(settings: Settings) -> str | None:
    return settings.callback_url or settings.public_url


def address(settings: Settings, token: str | None) -> str:
    if (base := _base_url(settings)) is None:
        raise SetupError(
            "The plan uses callback_url, and the worker does not know at which address other systems reach "
            "`sagaplan serve`. Set SAGAPLAN_CALLBACK_URL for the worker, and retry the run.",
            code="NO_CALLBACK_URL",
        )
    return f"{base.rstrip('/')}/callbacks/{token}"


def require_address(settings: Settings, plan: Plan) -> None:
    """Fail a plan that will need an address before it has made any write."""
    if _base_url(settings) is None:
        references = list(references_in(plan.result))
        for _, step, _ in CheckedPlan(plan).walk():
            references += [*step.references, *references_in([body.result for body in step.bodies])]
        if any(reference.callbacks for reference in references):
            address(settings, None)


async def collect(services: Services, run: RunRef, command: Collect) -> Outcome:
    store, validator = services.store, SchemaValidator((await open_value(services, command.args))["returns"])
    close_at = activity.info().scheduled_time.timestamp() if command.last else None
    while sent := await store.write(callbacks.look, run.id, command.call, close_at):
        digest, value = sent
        try:
            await in_thread(value, partial(validator.validate, value))
        except SchemaMismatch as error:
            await store.write(callbacks.drop_misfit, run.id, command.call, digest, str(error))
            continue
        pending_blobs: blobs.PendingBlobs = {}
        packed = blobs.pack_value(value, pending_blobs)
        await store_blobs(services, run, pending_blobs)
        return Outcome(value=packed)
    return Outcome(status="skipped")
