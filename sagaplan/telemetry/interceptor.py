"""A worker's telemetry. It intercepts only activities, so turning it on cannot affect a workflow."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

from pydantic import Field
from temporalio import activity
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from sagaplan.errors import missing_extra
from sagaplan.messages import Record
from sagaplan.settings import EnvSettings, Settings
from sagaplan.store.core import Store, StoreUnavailable
from sagaplan.store.metrics import statistics
from sagaplan.telemetry import durations
from sagaplan.telemetry.context import ACTIVITY_CONTEXT, ActivityContext

if TYPE_CHECKING:
    from sagaplan.telemetry.traces import Tracer

_REFRESH_SECONDS = 300
_REFRESH_EVENTS = 2_000
_REFRESH_TIMEOUT_SECONDS = 2


class _MetricsSettings(EnvSettings):
    metrics_port: int | None = Field(None, ge=1, le=65_535)
    metrics_host: str = "127.0.0.1"


@asynccontextmanager
async def observe_worker(settings: Settings, store: Store, queue: str) -> AsyncIterator[Interceptor]:
    """Run a worker's tracing, metrics server and refresh of tool durations, and yield its interceptor."""
    metrics_settings = _MetricsSettings.load()
    async with AsyncExitStack() as stack:
        if tracer := tracer_for(store):
            stack.push_async_callback(asyncio.to_thread, tracer.close)
        if metrics_settings.metrics_port:
            from sagaplan.telemetry.metrics import serve_metrics

            await stack.enter_async_context(
                serve_metrics(store, metrics_settings.metrics_host, metrics_settings.metrics_port)
            )
        stack.push_async_callback(_refresh_durations, settings, store, queue)
        stack.callback(asyncio.create_task(_refresh_periodically(settings, store, queue)).cancel)
        yield _Interceptor(tracer)


def tracer_for(store: Store) -> "Tracer | None":
    """Return a tracer if an OTLP endpoint is set. The exporter's default address is never used."""
    variables = os.environ
    if (
        not (
            variables.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
            or variables.get("OTEL_EXPORTER_OTLP_ENDPOINT")
        )
        or variables.get("OTEL_SDK_DISABLED", "").lower() == "true"
        or variables.get("OTEL_TRACES_EXPORTER", "").lower() == "none"
    ):
        return None
    try:
        from sagaplan.telemetry.traces import Tracer
    except ImportError:
        raise missing_extra("An OTLP endpoint is set, and sending traces", "tracing") from None
    return Tracer(store)


async def _refresh_periodically(settings: Settings, store: Store, queue: str) -> None:
    while True:
        await asyncio.sleep(_REFRESH_SECONDS)
        await _refresh_durations(settings, store, queue)


async def _refresh_durations(settings: Settings, store: Store, queue: str) -> None:
    if settings.home.expanduser().is_dir():
        with suppress(StoreUnavailable, TimeoutError):
            async with asyncio.timeout(_REFRESH_TIMEOUT_SECONDS):
                sample = await store.read(statistics.sample, queue=queue, events=_REFRESH_EVENTS)
            durations.update(settings, sample.usual_seconds())


class _Interceptor(Interceptor):
    def __init__(self, tracer: "Tracer | None") -> None:
        self._tracer = tracer

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _ActivityInterceptor(next, self._tracer)


class _ActivityInterceptor(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, tracer: "Tracer | None") -> None:
        super().__init__(next)
        self._tracer = tracer

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        # The variable is never reset. The task belongs to this activity alone, and the SDK logs the
        # activity's failure after this method returns.
        ACTIVITY_CONTEXT.set(context := ActivityContext(activity.info().workflow_id or "", input.args))
        if self._tracer is None:
            return await super().execute_activity(input)
        with self._tracer.attempt_span(context.run, context.command) if context.command else nullcontext():
            result = await super().execute_activity(input)
        if isinstance(input.args[0], Record):
            await self._tracer.after_record(input.args[0])
        return result
