"""The health, readiness and metrics routes."""

from datetime import timedelta

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel

from sagaplan.api import problems
from sagaplan.api.routing import CurrentCaller, router, service_of
from sagaplan.api.service import forbidden
from sagaplan.client.session import temporal_errors
from sagaplan.store import tokens
from sagaplan.store.authorization import ADMIN
from sagaplan.telemetry.metrics import exposition
from sagaplan.temporal.connection import Unreachable

probes = APIRouter(tags=["Operating"])
routes = router("Operating")

_PROBE_TIMEOUT = timedelta(seconds=3)
_METRICS_ROLE = "metrics"


class Health(BaseModel):
    status: str = "ok"


@probes.get("/healthz")
async def health() -> Health:
    """The process is up. Needs no token."""
    return Health()


@probes.get("/readyz", responses=problems.documented("503"))
async def readiness(request: Request) -> Health:
    """The store and Temporal both answer. Needs no token."""
    service = service_of(request)
    await service.store.read(tokens.ever_made)
    client = (await service.session.temporal()).client
    with temporal_errors():
        if not await client.service_client.check_health(timeout=_PROBE_TIMEOUT):
            raise Unreachable("Temporal says that it is not serving.")
    return Health()


@routes.get("/metrics", response_class=PlainTextResponse)
async def metrics(caller: CurrentCaller) -> PlainTextResponse:
    """Prometheus metrics. For the roles `metrics` and `admin`."""
    if {_METRICS_ROLE, ADMIN}.isdisjoint(caller.person.roles):
        raise forbidden(
            f"Metrics need the role {_METRICS_ROLE} or {ADMIN}, and {caller.person.name} has neither."
        )
    return PlainTextResponse(await exposition(caller.service.store), media_type=CONTENT_TYPE_LATEST)
