import asyncio
from contextlib import closing

import httpx2
import pytest

from sagaplan import Retry, ToolError, Worker
from sagaplan.settings import Settings
from sagaplan.store import model_calls
from sagaplan.store.core import Store
from sagaplan.store.database import transaction
from sagaplan.store.metrics import counters
from sagaplan.telemetry.metrics import exposition
from sagaplan.temporal.ports import free_port
from sagaplan.testing import ScriptedModel
from tests.support.fixtures import until
from tests.telemetry.records import record, total

TWICE = Retry(attempts=2, delay=0.01)


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_a_saga_is_counted_once_however_often_it_is_scraped(store, tools, start, monkeypatch):
    polls = iter([0, 0, 1])

    @tools.read(retry=TWICE)
    def primary() -> int:
        raise ToolError("Down.", retry=True)

    @tools.read
    def spare() -> int:
        return 1

    @tools.read
    def poll() -> int:
        return next(polls)

    @tools.write(approval=True)
    def charge() -> None: ...

    @charge.compensate
    def refund() -> None: ...

    steps = [
        {"id": "each", "tool": "spare", "for_each": [1, 2]},
        {"id": "falls", "tool": "primary", "fallback": {"tool": "spare"}},
        {"id": "polls", "tool": "poll", "until": "${polls} == 1", "every": 0.01, "within": 120},
        {"id": "think", "task": "Say something."},
        {"id": "charge", "tool": "charge", "after": ["each", "falls", "polls", "think"]},
        {"id": "fails", "tool": "primary", "after": ["charge"]},
    ]
    with ScriptedModel("Something.") as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        run = await start(steps)
        asked = await until(run, "approval_requested")
    await run.wait()
    assert total(await exposition(store), "open_runs", status="waiting") == 1
    await run.approve(asked.request, by="dana")
    await run.result()

    text = await exposition(store)
    assert text == await exposition(store)
    assert total(text, "open_runs") == 0
    assert total(text, "runs_started_total") == total(text, "runs_ended_total", status="failed") == 1
    assert total(text, "calls_total") == 7
    assert total(text, "calls_total", tool="spare", outcome="done") == 3
    assert total(text, "calls_total", tool="primary", outcome="failed") == 2
    assert total(text, "retries_total") == total(text, "retries_total", tool="primary") == 2
    assert total(text, "call_duration_seconds_count") == 6
    assert total(text, "compensations_total", tool="charge", outcome="done") == 1
    assert total(text, "approval_wait_seconds_count", kind="approval", outcome="approved") == 1
    assert total(text, "model_calls_total", model="scripted", purpose="task") == 1
    assert total(text, "model_tokens_total", direction="input") == model.usage["input_tokens"] > 0
    assert run.id.encode() not in text


async def test_processes_that_scrape_at_once_count_each_event_once(store, monkeypatch):
    monkeypatch.setattr(counters, "RUNS_AT_ONCE", 3)
    with transaction(store.engine) as db:
        for number in range(20):
            record(db, f"r{number}", calls=[('a "tool"\n', 0.2, "step_done"), ("slow", 10**6, "step_done")])

    with closing(await Store.open(Settings.load())) as other:
        await asyncio.gather(*map(exposition, [store, other] * 3))
        text = await exposition(other)

    assert text == await exposition(store)
    assert total(text, "runs_ended_total") == 20
    buckets = {
        le: total(text, "call_duration_seconds_bucket", le=le) for le in ("0.1", "0.25", "604800", "+Inf")
    }
    assert buckets == {"0.1": 0, "0.25": 20, "604800": 20, "+Inf": 40}
    assert total(text, "call_duration_seconds_sum", tool='a "tool"\n') == pytest.approx(4, abs=0.01)


async def test_tokens_are_counted_even_if_a_scrape_came_during_the_model_call(store):
    with transaction(store.engine) as db:
        record(db, "r", status=None)
        number = model_calls.open_call(db, "r", None, "plan")
    assert total(await exposition(store), "model_calls_total") == 0

    await store.write(
        model_calls.close_call, "r", number, {"model": "m", "input_tokens": 7, "output_tokens": 2}
    )
    await store.write(record, "r", status="completed")

    assert total(await exposition(store), "model_tokens_total") == 9


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_a_lone_worker_serves_them_and_a_taken_port_stops_no_work(
    store, settings, tools, monkeypatch, caplog
):
    monkeypatch.setenv("SAGAPLAN_METRICS_PORT", str(port := free_port()))
    await store.write(record, "r")

    async with httpx2.AsyncClient(trust_env=False) as http:
        async with Worker(tools, grace=0), Worker(tools, grace=0):
            text = (await http.get(f"http://127.0.0.1:{port}/metrics")).content
        with pytest.raises(httpx2.TransportError):
            await http.get(f"http://127.0.0.1:{port}/metrics")

    assert total(text, "store_up") == total(text, "runs_ended_total") == 1
    assert f"without metrics on 127.0.0.1, port {port}" in caplog.text
