import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from sagaplan import Context, Plan, Retry, ToolError, Worker
from sagaplan.errors import SetupError
from tests.support.fixtures import until


@pytest.fixture
def spans(monkeypatch):
    """What a collector on loopback has been sent."""
    received = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            received.extend(
                span for one in sent.resource_spans for part in one.scope_spans for span in part.spans
            )
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield received
        server.shutdown()


def attributes(span):
    return {pair.key: pair.value.string_value or pair.value.int_value for pair in span.attributes}


async def test_a_run_is_one_trace_across_workers(spans, tools, client):
    current = []

    @tools.read(retry=Retry(attempts=2, delay=0.01))
    def flaky(ctx: Context, word: str) -> str:
        current.append(trace.get_current_span().get_span_context().span_id)
        if ctx.attempt == 1:
            raise ToolError(word, code="BUSY", retry=True)
        return word

    @tools.write
    def send() -> None: ...

    steps = [
        {"id": "a", "tool": "flaky", "args": {"word": "hunter2"}},
        {"id": "b", "tool": "send", "after": ["a"]},
    ]
    run = await client.start(Plan.model_validate({"steps": steps}))
    async with Worker(tools):
        asked = await until(run, "approval_requested")
        await run.wait()
    async with Worker(tools):
        await run.approve(asked.request, by="dana")
        await run.result()

    (root,) = [span for span in spans if not span.parent_span_id]
    assert attributes(root).items() >= {"sagaplan.run": run.id, "sagaplan.status": "completed"}.items()
    calls = sorted((span for span in spans if span is not root), key=lambda span: span.start_time_unix_nano)
    assert {(span.trace_id, span.parent_span_id) for span in calls} == {(root.trace_id, root.span_id)}
    assert [(s.name, attributes(s).get("sagaplan.step"), attributes(s).get("error.type")) for s in calls] == [
        ("accept", None, None),
        ("flaky", "a", "BUSY"),
        ("flaky", "a", None),
        ("prepare send", "b", None),
        ("send", "b", None),
    ]
    assert current == [int.from_bytes(span.span_id) for span in calls if span.name == "flaky"]
    assert "hunter2" not in str(spans)


@pytest.mark.parametrize("variable", ["OTEL_SDK_DISABLED=true", "OTEL_TRACES_SAMPLER=parentbased_always_off"])
async def test_the_standard_switches_are_obeyed(variable, spans, tools, client, monkeypatch):
    monkeypatch.setenv(*variable.split("="))

    async with Worker(tools):
        run = await client.start(Plan.model_validate({"steps": [{"id": "a", "wait": 0.01}]}))
        assert (await run.result()).status == "completed"

    assert spans == []


async def test_the_extra_is_needed_only_once_an_endpoint_is_set(spans, settings, tools, monkeypatch):
    monkeypatch.delitem(sys.modules, "sagaplan.telemetry.traces", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)

    with pytest.raises(SetupError, match=r"pip install '\.\[tracing\]'"):
        await Worker(tools).__aenter__()

    monkeypatch.delenv("OTEL_EXPORTER_OTLP_ENDPOINT")
    async with Worker(tools, grace=0):
        assert "sagaplan.telemetry.traces" not in sys.modules
