"""Each provider's trap, through the real `openai` client against a loopback server."""

import asyncio
import json
import logging
import socket
import threading
import traceback
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from sagaplan import Budget, SagaplanError
from sagaplan.llm.exchange import ModelError, UsageCounter
from sagaplan.llm.settings import ModelSettings
from sagaplan.planner.drafting import Goal
from sagaplan.planner.planner import Planner
from sagaplan.planner.tasks import Task, Transcript
from sagaplan.testing import Http, Says, tool_calls
from tests.planner.desk import PLAN

GOAL = Goal("Why is checkout slow?")
TEXT = json.dumps(PLAN)
STREAM = {"Content-Type": "text/event-stream"}


def refuses(message: str, status: int = 400, code: str | None = None, **headers: str) -> Http:
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return Http(status, {"error": {"message": message, "code": code}}, named)


@pytest.fixture(autouse=True)
def pauses(monkeypatch: pytest.MonkeyPatch) -> list[float]:
    asked: list[float] = []

    async def note(seconds: float) -> None:
        asked.append(seconds)

    monkeypatch.setattr("sagaplan.llm.client.sleep", note)
    return asked


async def failure(planner: Planner, tally: UsageCounter | None = None) -> ModelError:
    with pytest.raises(ModelError) as caught:
        await planner.draft(GOAL, tally or UsageCounter())
    assert caught.value.code == "MODEL_ERROR"
    return caught.value


def formats(model) -> list[str | None]:
    return [request.get("response_format", {}).get("type") for request in model.requests]


async def test_it_steps_down_to_json_object_then_text_and_remembers(model, planner):
    def server(request):
        return (
            refuses("This response_format type is unavailable now") if "response_format" in request else PLAN
        )

    model.otherwise, tally = server, UsageCounter()
    await planner.draft(GOAL, tally)
    await planner.draft(GOAL, tally)

    assert formats(model) == ["json_schema", "json_object", None, None]
    assert all("JSON" in model.prompt(at) and '"steps"' in model.prompt(at) for at in range(4))
    assert tally.totals() == model.usage


async def test_calls_refused_together_step_down_only_once(model, planner):
    both = threading.Barrier(2, timeout=20)

    def server(request):
        if request["response_format"]["type"] == "json_schema":
            both.wait()
            return refuses("json_schema is not supported")
        return PLAN

    model.otherwise = server
    await asyncio.gather(planner.draft(GOAL, UsageCounter()), planner.draft(GOAL, UsageCounter()))

    assert formats(model) == ["json_schema", "json_schema", "json_object", "json_object"]


@pytest.mark.parametrize("status", [400, 500])
async def test_a_refused_returns_schema_does_not_cost_plans_their_schema(model, planner, status):
    returns = {"type": "object", "properties": {"id": {"type": "string", "pattern": "^a"}}}
    model.add(refuses("Failed to parse grammar", status), {"id": "a1"}, PLAN)

    thought = await planner.run_task_turn(
        Task("Name it", returns=returns), Transcript(), UsageCounter(), turn=1, last=False
    )
    await planner.draft(GOAL, UsageCounter())

    assert thought.result == {"id": "a1"}
    assert formats(model) == ["json_schema", "json_object", "json_schema"]


async def test_a_reasoning_model_is_sent_neither_temperature_nor_max_tokens(model, planner_for):
    model.add(
        refuses("Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
        refuses("Unsupported value: 'temperature' does not support 0 with this model."),
        PLAN,
        PLAN,
    )
    planner = planner_for(model_temperature=0, model_max_tokens=900)
    await planner.draft(GOAL, UsageCounter())
    await planner.draft(GOAL, UsageCounter())

    first, last = model.requests[0], model.requests[3]
    assert (first["temperature"], first["max_tokens"]) == (0, 900)
    assert last["max_completion_tokens"] == 900
    assert not {"temperature", "max_tokens"} & last.keys()
    assert formats(model)[3] == "json_schema"


async def test_reasoning_is_turned_off_only_where_tools_need_it(model, planner, desk):
    model.add(
        refuses("Function tools with reasoning_effort are not supported in /v1/chat/completions"), "ok", PLAN
    )
    task = Task("Look", tools={"get_metrics": desk.tools.get("get_metrics")})

    await planner.run_task_turn(task, Transcript(), UsageCounter(), turn=1, last=False)
    await planner.draft(GOAL, UsageCounter())

    assert [request.get("reasoning_effort") for request in model.requests] == [None, "none", None]


async def test_thinking_is_turned_off_for_a_server_that_asks(model, planner):
    model.add(refuses("parameter.enable_thinking must be set to false for non-streaming calls"), PLAN)
    await planner.draft(GOAL, UsageCounter())
    assert model.requests[1]["enable_thinking"] is False


async def test_extra_body_fields_are_a_setting(model, desk, monkeypatch):
    for name, value in (model.env | {"SAGAPLAN_MODEL_EXTRA_BODY": '{"top_k": 5}'}).items():
        monkeypatch.setenv(name, value)
    model.add(PLAN)
    planner = Planner(desk.tools)
    await planner.draft(GOAL, UsageCounter())
    await planner.close()
    assert (model.requests[0]["top_k"], model.requests[0]["model"]) == (5, "scripted")


@pytest.mark.parametrize("stream", [False, True])
async def test_reasoning_goes_back_in_tool_turns_and_no_tool_is_forced(model, planner_for, desk, stream):
    planner, tally = planner_for(model_stream=stream), UsageCounter()
    task = Task("Look", tools={"get_metrics": desk.tools.get("get_metrics")})
    calls = [("get_metrics", {"service": "a"}), ("get_metrics", {"service": "b"})]
    model.add(tool_calls(*calls, reasoning_content="Metrics first."), "It is slow.")

    first = await planner.run_task_turn(task, Transcript(), tally, turn=1, last=False)
    second = await planner.run_task_turn(task, Transcript([first]), tally, turn=2, last=False)

    assert (first.calls, second.result) == (calls, "It is slow.")
    assert model.requests[1]["messages"][2]["reasoning_content"] == "Metrics first."
    assert all("tool_choice" not in request and request["stream"] is stream for request in model.requests)
    assert tally.totals() == model.usage


@pytest.mark.parametrize(
    "reply",
    [
        Says({"content": None, "reasoning": TEXT}),
        Says({"content": "", "reasoning_content": f"So the plan is:\n{TEXT}"}),
        Says({"content": [{"type": "thinking", "text": "{}"}, {"type": "text", "text": TEXT}]}),
        f'<think>Perhaps {{"steps": [], "reasoning": "{"no " * 90}"}}</think>{TEXT}',
        f'Perhaps {{"steps": [], "reasoning": "{"no " * 90}"}}\n</think>\n{TEXT}',
        f"Here it is:\n```json\n{TEXT}\n```\nIt reads ${{metrics}}.",
        f"As [1] says, use ${{metrics}}: {TEXT} Done.",
        PLAN["steps"],
        {"plan": PLAN},
    ],
    ids=["reasoning", "empty", "parts", "think", "half-think", "fence", "prose", "bare-list", "wrapped"],
)
async def test_the_plan_is_found_wherever_the_server_puts_it(model, planner, reply):
    model.add(reply)
    drafted = await planner.draft(GOAL, UsageCounter())
    assert ([step.id for step in drafted.plan.steps], drafted.drafts) == (["metrics"], 1)


async def test_retry_after_is_honoured_in_each_spelling(model, planner, pauses):
    later = format_datetime(datetime.now(UTC) + timedelta(seconds=200), usegmt=True)
    model.add(
        refuses("Slow down", 429, retry_after="7"),
        refuses("Slow down", 503, retry_after_ms="1500"),
        refuses("Slow down", 429, retry_after=later),
        PLAN,
    )
    await planner.draft(GOAL, UsageCounter())
    assert pauses[:2] == [7, 1.5]
    assert 100 < pauses[2] <= 200


async def test_a_wait_longer_than_the_timeout_is_reported(model, planner, pauses):
    model.add(refuses("Daily limit", 429, retry_after="7200"))
    assert "2h" in (await failure(planner)).message
    assert pauses == []


async def test_the_sdk_adds_no_retries_of_its_own(model, planner_for):
    model.otherwise = refuses("Oops", 500)
    assert (await failure(planner_for(model_attempts=2))).fault == "overloaded"
    assert len(model.requests) == 2


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        (refuses("Pay", 429, "insufficient_quota"), "quota"),
        (refuses("Pay", 429, "credit_balance_exhausted"), "quota"),
        (refuses("Pay", 429, "billing_not_active"), "quota"),
        (refuses("Pay", 429, "project_spend_limit_exceeded"), "quota"),
        (refuses("Pay", 402), "quota"),
        (Http(200, {"error": {"message": "Pay", "code": 402}}), "quota"),
        (refuses("Bad key", 401), "unauthorized"),
        (refuses("No such model", 404), "rejected"),
        (refuses("Bad request"), "rejected"),
        (refuses("Maximum context length is 8192 tokens, schema included"), "prompt_too_long"),
        (Says({"content": TEXT[:20]}, "length"), "truncated"),
        (Says({"content": None, "refusal": "I cannot help"}), "refusal"),
        (Says({"content": ""}, "content_filter"), "refusal"),
    ],
)
async def test_a_permanent_fault_is_named_kept_raw_and_never_retried(model, planner, reply, fault):
    model.otherwise, tally = reply, UsageCounter()
    error = await failure(planner, tally)

    assert (error.details["fault"], len(model.requests)) == (fault, 1)
    raw = json.loads(error.details["reply"])
    assert (
        raw == reply.body
        if isinstance(reply, Http)
        else reply.message.items() <= raw["choices"][0]["message"].items()
    )
    assert tally.totals() == model.usage


@pytest.mark.parametrize(
    "body",
    ["<html>Sign in</html>", {"choices": None}, {"choices": [None]}, {"choices": [{"message": 3}]}, [], ""],
)
async def test_a_200_that_is_no_completion_is_retried_then_named(model, planner, body):
    model.otherwise = Http(200, body)
    error = await failure(planner)
    assert (error.fault, len(model.requests)) == ("malformed", 4)
    assert "Sign in" in error.details["reply"] or "Sign in" not in body


async def test_a_reply_with_no_usage_counts_as_a_call(model, planner):
    model.add(Http(200, {"choices": [{"message": {"content": TEXT}}]}))
    await planner.draft(GOAL, tally := UsageCounter())
    assert tally.totals() == {"model_calls": 1, "input_tokens": 0, "output_tokens": 0}


async def test_a_prompt_cut_in_silence_is_named(model, planner):
    model.add(Says({"content": TEXT}, usage=(4096, 30)))
    with pytest.raises(ModelError, match="cut the prompt: it counted 4,096 tokens"):
        await planner.draft(Goal("Why is checkout slow? " * 1500), UsageCounter())


async def test_a_low_count_fails_no_good_plan_but_is_told_with_a_bad_one(model, planner):
    model.add(Says({"content": TEXT}, usage=(100, 30)))
    model.otherwise = Says({"content": "What goal?"}, usage=(100, 30))
    await planner.draft(GOAL, UsageCounter())
    with pytest.raises(SagaplanError, match="may have cut the prompt"):
        await planner.draft(GOAL, UsageCounter())


async def test_a_trickle_meets_the_timeout(model, planner_for):
    over = threading.Event()

    def trickle() -> Iterator[str]:
        while not over.wait(0.02):
            yield " "

    model.add(Http(200, trickle()))
    try:
        assert (await failure(planner_for(model_timeout=0.3, model_attempts=1))).fault == "timeout"
    finally:
        over.set()


@pytest.mark.parametrize(
    "event",
    ['{"choices": [{"delta": {"content": "[]"}}]}', '{"error": {"message": "Overloaded"}}', "{broken"],
)
async def test_a_stream_that_breaks_off_is_asked_for_again(model, planner_for, event):
    model.add(Http(200, f"data: {event}\n\n", STREAM), PLAN)
    drafted = await planner_for(model_stream=True).draft(GOAL, UsageCounter())
    assert (len(drafted.plan.steps), drafted.drafts) == (1, 1)


async def test_streaming_survives_a_server_that_does_not(model, planner_for):
    model.add(
        refuses("Unknown field stream_options"), Http(200, {"choices": [{"message": {"content": TEXT}}]})
    )
    await planner_for(model_stream=True).draft(GOAL, UsageCounter())
    assert ["stream_options" in request for request in model.requests] == [True, False]


async def test_the_fallback_model_takes_over(model, planner_for):
    model.otherwise = lambda request: PLAN if request["model"] == "spare" else refuses("Down", 503)
    await planner_for(fallback_model="spare", model_attempts=2).draft(GOAL, tally := UsageCounter())
    assert [request["model"] for request in model.requests] == ["scripted", "scripted", "spare"]
    assert [call.model for call in tally.calls] == ["spare"]


async def test_a_spent_budget_is_not_got_round_by_the_fallback_model(model, planner_for):
    model.otherwise = "No plan."
    with pytest.raises(SagaplanError) as caught:
        await planner_for(fallback_model="spare").draft(GOAL, UsageCounter(Budget(model_calls=2)))
    assert (caught.value.code, len(model.requests)) == ("BUDGET", 2)


async def test_the_key_reaches_no_error_and_no_log(model, planner_for, caplog):
    key = "sk-0123456789abcdef"
    model.add(refuses(f"Incorrect API key provided: {key}", 401))
    planner = planner_for(OPENAI_API_KEY=key)
    with caplog.at_level(logging.DEBUG):
        error = await failure(planner)
    told = [*traceback.format_exception(error), repr(error.details), caplog.text, repr(planner.settings)]
    assert "[key]" in error.message
    assert key not in "".join(told)


async def test_a_server_that_is_not_there_is_named_without_its_password(planner_for):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unheard.getsockname()[1]}"
        error = await failure(planner_for(OPENAI_BASE_URL=f"http://me:hunter2@{place}/v1"))
    assert (error.fault, place in error.message, "hunter2" in error.message) == ("unreachable", True, False)


async def test_a_local_server_needs_no_key(model, planner_for):
    model.add(PLAN)
    assert (await planner_for(OPENAI_API_KEY="").draft(GOAL, UsageCounter())).source == "model"


@pytest.mark.parametrize(("given", "missing"), [({}, "SAGAPLAN_MODEL"), ({"model": "m"}, "OPENAI_BASE_URL")])
def test_with_no_model_it_says_what_to_set(monkeypatch, given, missing):
    for name in ("OPENAI_BASE_URL", "SAGAPLAN_MODEL"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(SagaplanError, match=f"{missing} must be set.*sagaplan run --plan FILE"):
        ModelSettings.load(**given).require()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OPENAI_BASE_URL", "localhost:1"),
        ("OPENAI_API_KEY", "sk-secret\nmore"),
        ("SAGAPLAN_MODEL_TIMEOUT", "soon"),
    ],
)
def test_a_wrong_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(SagaplanError, match=name) as caught:
        ModelSettings.load()
    assert "sk-secret" not in caught.value.message


async def test_a_thrifty_count_of_chinese_is_not_taken_for_a_cut_prompt(model, planner):
    model.add(Says({"content": "好"}, usage=(4096, 1)))
    thought = await planner.run_task_turn(
        Task("连接池耗尽" * 1350), Transcript(), UsageCounter(), turn=1, last=False
    )
    assert thought.result == "好"


async def test_a_call_that_times_out_is_counted(model, planner_for):
    over, tally = threading.Event(), UsageCounter()
    model.add(lambda _: over.wait(60))
    error = await failure(planner_for(model_timeout=0.2, model_attempts=1), tally)
    over.set()
    assert (error.fault, tally.totals()["model_calls"]) == ("timeout", 1)
