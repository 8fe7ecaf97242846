"""The health, readiness and metrics routes."""

import asyncio
from collections.abc import Awaitable

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel

from sagaplan.api import problems
from sagaplan.api.routing import CurrentCaller, router, service_of
from sagaplan.api.service import Service, forbidden
from sagaplan.client.session import temporal_errors
from sagaplan.errors import SetupError
from sagaplan.store.authorization import ADMIN
from sagaplan.store.core import try_writing
from sagaplan.store.failures import unavailable
from sagaplan.telemetry.metrics import exposition
from sagaplan.temporal.connection import Unreachable

probes = APIRouter(tags=["Operating"])
routes = router("Operating")

_PROBE_SECONDS = 8
_METRICS_ROLE = "metrics"


class Health(BaseModel):
    status: str = "ok"


@probes.get("/healthz")
async def health() -> Health:
    """The process is up. Needs no token."""
    return Health()


@probes.get("/readyz", responses=problems.documented("503"))
async def readiness(request: Request) -> Health:
    """The store accepts writes, and Temporal responds. Needs no token."""
    state = request.app.state
    # Anyone may ask, so those who ask together share one write.
    if (probe := getattr(state, "probe", None)) is None or probe.done():
        probe = state.probe = asyncio.create_task(_obstacle(service_of(request)))
    if error := await asyncio.shield(probe):
        raise error
    return Health()


async def _obstacle(service: Service) -> SetupError | None:
    silent = f"no answer in {_PROBE_SECONDS} s"
    answers = await asyncio.gather(
        _failure(service.store.write(try_writing), unavailable(service.store.engine, silent)),
        _failure(_ask_temporal(service), Unreachable(f"Cannot reach Temporal: {silent}.")),
    )
    return next(filter(None, answers), None)


async def _failure(check: Awaitable[None], if_late: SetupError) -> SetupError | None:
    try:
        await asyncio.wait_for(check, _PROBE_SECONDS)
    except TimeoutError:
        return if_late
    except SetupError as error:
        return error
    return None


async def _ask_temporal(service: Service) -> None:
    client = (await service.session.temporal()).client
    with temporal_errors():
        if not await client.service_client.check_health():
            raise Unreachable("Temporal says that it is not serving.")


@routes.get("/metrics", response_class=PlainTextResponse)
async def metrics(caller: CurrentCaller) -> PlainTextResponse:
    """Prometheus metrics. For the roles `metrics` and `admin`."""
    if {_METRICS_ROLE, ADMIN}.isdisjoint(caller.person.roles):
        raise forbidden(
            f"Metrics need the role {_METRICS_ROLE} or {ADMIN}, and {caller.person.name} has neither."
        )
    return PlainTextResponse(await exposition(caller.service.store), media_type=CONTENT_TYPE_LATEST)
