"""One OpenTelemetry trace for each run. Importing this module needs the `tracing` extra.

The ids of the trace and of its root span are hashes of the run's id. Workers therefore agree on them without
passing anything through Temporal, and a workflow's history is the same with and without tracing.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from hashlib import sha256
from typing import Any

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import NonRecordingSpan, SpanContext, StatusCode, TraceFlags, set_span_in_context
from temporalio import activity
from temporalio.exceptions import ApplicationError

from sagaplan.engine.commands import Command, Compensate, Invoke, Prepare
from sagaplan.engine.ids import LOCKS, RUN
from sagaplan.errors import SagaplanError, SetupError
from sagaplan.messages import Record
from sagaplan.store import runs
from sagaplan.store.core import Store

_ROOT: ContextVar[SpanContext | None] = ContextVar("sagaplan_root", default=None)


class _IdGenerator(RandomIdGenerator):
    """Supplies the root span's ids. The SDK has no other way to set the id of a span."""

    def generate_trace_id(self) -> int:
        return root.trace_id if (root := _ROOT.get()) else super().generate_trace_id()

    def generate_span_id(self) -> int:
        return root.span_id if (root := _ROOT.get()) else super().generate_span_id()


class Tracer:
    """Sends the spans of runs. It has its own provider, and leaves the global one to the application."""

    def __init__(self, store: Store) -> None:
        protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get(
            "OTEL_EXPORTER_OTLP_PROTOCOL"
        )
        if protocol and protocol != "http/protobuf":
            raise SetupError(
                f"sagaplan sends traces as http/protobuf, and the OTLP protocol is set to {protocol!r}. "
                "Set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf, with the collector's HTTP port (4318)."
            )
        self._store = store
        resource = Resource.create({"service.name": "sagaplan"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, id_generator=_IdGenerator())
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("sagaplan")

    def close(self) -> None:
        """Send the remaining spans and shut down. This blocks."""
        self._provider.shutdown()

    def _root_context(self, run: str) -> SpanContext:
        digest = sha256(f"{self._store.id}/{run}".encode()).digest()
        trace, span = int.from_bytes(digest[:16]), int.from_bytes(digest[16:24])
        sampled = (
            self._provider.sampler.should_sample(Context(), trace, "run").decision
            is Decision.RECORD_AND_SAMPLE
        )
        return SpanContext(trace, span, is_remote=True, trace_flags=TraceFlags(int(sampled)))

    @contextmanager
    def attempt_span(self, run: str, command: Command) -> Iterator[None]:
        """Open a span for one attempt of a command.

        Arguments, results and error messages are left out, because a collector is less private than the
        store.
        """
        name: str = command.kind
        attributes: dict[str, str] = {"sagaplan.run": run, "sagaplan.kind": command.kind}
        if command.call not in (RUN, LOCKS):
            attributes["sagaplan.step"] = command.call
        if isinstance(command, Invoke | Prepare | Compensate):
            attributes["sagaplan.tool"] = command.tool
            name = command.tool if isinstance(command, Invoke) else f"{command.kind} {command.tool}"
        parent = set_span_in_context(NonRecordingSpan(self._root_context(run)))
        with self._tracer.start_as_current_span(
            name, parent, attributes=attributes, record_exception=False, set_status_on_exception=False
        ) as span:
            span.set_attribute("sagaplan.attempt", activity.info().attempt)
            try:
                yield
            except Exception as error:
                code = (isinstance(error, ApplicationError) and error.type) or type(error).__name__
                span.set_attribute("error.type", code)
                span.set_status(StatusCode.ERROR, code)
                raise

    async def after_record(self, record: Record) -> None:
        """Send the run's root span if the events that were just recorded include the end of the run."""
        if any(event.type == "run_ended" for _, event in record.events):
            with suppress(SagaplanError):
                self._send_root_span(await self._store.read(runs.get, record.run.id))

    def _send_root_span(self, run: runs.RunRow) -> None:
        attributes: dict[str, Any] = {
            "sagaplan.run": run.id,
            "sagaplan.queue": run.queue,
            "sagaplan.status": run.status,
            "sagaplan.source": run.source or "",
        }
        token = _ROOT.set(self._root_context(run.id))
        span = self._tracer.start_span(
            f"run {run.queue}", Context(), attributes=attributes, start_time=int(run.created_at * 1e9)
        )
        _ROOT.reset(token)
        if run.status == "failed" and run.error:
            span.set_attribute("error.type", run.error.code)
            span.set_status(StatusCode.ERROR, run.error.code)
        span.end()
