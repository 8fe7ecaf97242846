"""Runs whose model server is away for a while. Temporal and the store are real."""

import socket

import pytest
from temporalio.api.enums.v1 import PendingActivityState

from sagaplan import Plan, Worker
from sagaplan.cli import reports
from sagaplan.engine.commands import Turn
from sagaplan.testing import Http
from tests.engine.world import World
from tests.llm.wire import function_call, reasoning, refusal, response, said
from tests.planner.desk import METRICS, PLAN, Desk, step
from tests.support.fixtures import history, until
from tests.support.rig import seen

GOAL = "Why is checkout slow?"
FIX = step("fix", "set_config", key="pool", value=40)
DIG = {"id": "dig", "task": "Find the cause", "tools": ["logs.search"], "after": ["fix"]}
DOWN = refusal("Overloaded", 503)


def slow_down(seconds):
    return refusal("Rate limit reached", 429, headers={"retry-after": str(seconds)})


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
def tools(desk, model, monkeypatch):
    monkeypatch.setenv("SAGAPLAN_MODEL_ATTEMPTS", "1")
    return desk.tools


async def noted(run, words):
    return await seen(run.status, lambda view: any(words in note for note in view.notes))


@pytest.mark.slow
async def test_a_draft_a_turn_and_a_ruling_each_wait_out_a_fault(model, client, start, desk):
    gemini = Http(429, [{"error": {"message": "Quota", "details": [{"retryDelay": "1s"}]}}])
    dashscope = refusal("Allocated quota exceeded", 429, "insufficient_quota")
    answer = {"action": "respond", "answer": "The pool.", "citations": []}
    model.add(gemini, {"steps": [FIX, DIG]}, dashscope, "The pool.", DOWN, answer)

    run = await start(GOAL)
    outcome = await run.result()

    assert (outcome.status, desk.writes, outcome.usage.model_calls) == ("completed", ["set pool=40"], 3)
    [events] = await history(client, run)
    assert any(b'"waited":' in event.SerializeToString() for event in events)


async def test_a_wait_is_noted_holds_no_worker_and_ends_with_a_cancel(
    model, client, start, desk, monkeypatch
):
    monkeypatch.delenv("SAGAPLAN_MODEL_ATTEMPTS")
    model.otherwise = slow_down(280)
    run = await start([FIX, DIG])

    view = await noted(run, "It waits for the model")
    temporal = (await client._session.temporal()).client
    described = (await temporal.get_workflow_handle(run.id).describe()).raw_description
    [turn] = [one for one in described.pending_activities if "the model" in one.last_failure.message]
    assert "Rate limit reached" in view.notes[0]
    assert view.notes[0] not in reports.obstacles(view)
    assert turn.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
    assert turn.next_attempt_schedule_time.seconds - turn.last_attempt_complete_time.seconds >= 279

    await run.cancel(by="dana")
    outcome = await run.result()
    assert (outcome.status, desk.writes, len(model.requests)) == (
        "cancelled",
        ["set pool=40", "reset pool"],
        1,
    )


@pytest.mark.slow
async def test_another_worker_takes_over_the_wait_and_the_reasoning(model, client, desk):
    call = function_call("logs_search", {"query": "pool"})
    model.add(refusal("Use /v1/responses for tools."), response(reasoning(), call))
    model.otherwise = DOWN
    run = await client.start(Plan(steps=[FIX, DIG], result="${dig}"))
    async with Worker(desk.tools, grace=0):
        await noted(run, "It waits for the model")
    model.otherwise = response(said("The pool."))
    async with Worker(desk.tools, grace=0):
        outcome = await run.result()

    assert (outcome.result, desk.writes, desk.reads) == ("The pool.", ["set pool=40"], ["logs pool"])
    assert all("input" in request for request in model.requests[1:])
    assert model.requests[-1]["input"][2:4] == [reasoning(), call]
    assert outcome.usage.output_tokens == 14


@pytest.mark.slow
async def test_a_run_with_no_writes_fails_once_the_wait_is_used_up(model, start, monkeypatch):
    monkeypatch.setenv("SAGAPLAN_MODEL_WAIT", "1s")
    # These make each try long enough to send heartbeats, which must not lose when the wait began.
    monkeypatch.setenv("SAGAPLAN_MODEL_ATTEMPTS", "4")
    model.otherwise = DOWN
    error = (await (await start(GOAL)).result()).error
    assert (error.code, error.details["fault"]) == ("MODEL_ERROR", "overloaded")
    assert "SAGAPLAN_MODEL_WAIT" in error.message
    assert len(model.requests) >= 8


async def test_a_task_of_a_run_with_writes_then_asks_for_a_person(model, start, desk):
    model.add(slow_down(7200), "The pool.")
    run = await start([FIX, DIG], plan={"result": "${dig}"})

    await until(run, "attention_needed", "dig")
    await run.resolve("dig", "retry", by="dana")

    assert ((await run.result()).result, desk.writes) == ("The pool.", ["set pool=40"])


@pytest.mark.slow
async def test_a_ruling_of_a_run_with_writes_waits_on_and_says_so(model, start, desk, monkeypatch):
    monkeypatch.setenv("SAGAPLAN_MODEL_WAIT", "1ms")
    model.otherwise = DOWN
    run = await start([FIX | {"reflect": True}, METRICS | {"after": ["fix"]}])

    await noted(run, f"sagaplan cancel {run.id}")
    model.otherwise = {"action": "continue"}

    assert ((await run.result()).status, desk.writes) == ("completed", ["set pool=40"])


@pytest.mark.parametrize(("waited", "status"), [(100, "running"), (0, "failed")])
def test_the_wait_does_not_count_against_a_task_s_timeout(waited, status):
    world = World([{"id": "dig", "task": "Find the cause", "timeout": 30}])
    world.engine.set_clock(110)
    world.answer("dig", Turn(waited=waited))
    assert world.status == status


@pytest.mark.parametrize(("reply", "wait"), [(refusal("Pay", 429, "insufficient_quota"), "15m"), (DOWN, "0")])
async def test_a_spent_quota_or_a_wait_of_zero_fails_at_once(model, start, desk, monkeypatch, reply, wait):
    monkeypatch.setenv("SAGAPLAN_MODEL_WAIT", wait)
    model.otherwise = reply
    outcome = await (await start([FIX, DIG])).result()
    assert (outcome.error.code, desk.writes) == ("MODEL_ERROR", ["set pool=40", "reset pool"])


async def test_a_first_draft_does_not_wait_for_an_address_that_has_never_answered(start, monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{unheard.getsockname()[1]}/v1")
        outcome = await (await start(GOAL)).result()
    assert outcome.error.details["fault"] == "unreachable"


@pytest.mark.slow
async def test_but_it_waits_for_one_that_has(model, start):
    model.add(PLAN, Http(200, "<html>Restarting</html>"), PLAN)
    assert [(await (await start(GOAL)).result()).result for _ in range(2)] == [900, 900]
