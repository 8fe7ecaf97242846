"""The Responses API and reasoning effort, through the real `openai` client against a loopback server."""

import pytest

from sagaplan.llm.exchange import Format, ModelError
from sagaplan.testing import Http
from tests.llm.wire import (
    function_call,
    reasoning,
    record_requests,
    refusal,
    response,
    result,
    said,
    stream,
    tool,
)

CALL = function_call("weather", {"city": "Oslo"})
ANSWERED = {"type": "function_call_output", "call_id": "call_1", "output": "dry"}
NO_TOOLS = "Function tools with reasoning_effort are not supported in /v1/chat/completions."
USE_RESPONSES = f"{NO_TOOLS} Use /v1/responses or set reasoning_effort to 'none'."
NO_NONE = "Unsupported value: 'reasoning_effort' does not support 'none' with this model."


def tries(model):
    return [
        ("responses", one.get("reasoning", {}).get("effort"))
        if "input" in one
        else ("chat", one.get("reasoning_effort"))
        for one in model.requests
    ]


async def test_the_settings_are_spelled_as_the_api_wants_them(model, ask):
    seen, schema = record_requests(model), {"type": "object"}
    model.add(response(reasoning(), said("Let me see.", phase="commentary"), said("{}")))
    settings = {"model_api": "responses", "model_reasoning_effort": "high", "model_max_tokens": 900}

    reply = await ask(format=Format("plan", schema, "Be strict.", is_ours=True), **settings)

    assert (reply.text, seen[0][0]) == ("{}", "/v1/responses")
    assert model.requests[0] == {
        "model": "scripted",
        "input": [
            {"role": "system", "content": "Be brief.\n\nBe strict."},
            {"role": "user", "content": "Is it dry in Oslo?"},
        ],
        "text": {"format": {"type": "json_schema", "name": "plan", "strict": True, "schema": schema}},
        "reasoning": {"effort": "high"},
        "max_output_tokens": 900,
        "include": ["reasoning.encrypted_content"],
        "store": False,
        "stream": False,
    }


@pytest.mark.parametrize(
    "complaint",
    [
        refusal(USE_RESPONSES),
        refusal("This model is only supported in v1/responses and not in v1/chat/completions.", 404),
        refusal("The chatCompletion operation does not work with the specified model."),
    ],
)
async def test_it_changes_over_when_the_server_says_so_and_sends_reasoning_back(model, ask, complaint):
    model.add(complaint, response(reasoning(), CALL), response(said("Dry.")))

    first = await ask(tools=[tool()])
    second = await ask(first.message, result("call_1"), tools=[tool()])

    assert (second.text, [api for api, _ in tries(model)]) == ("Dry.", ["chat", "responses", "responses"])
    assert model.requests[2]["input"][2:] == [reasoning(), CALL, ANSWERED]
    assert model.requests[2]["tools"] == [{"type": "function", **tool()["function"], "strict": False}]


@pytest.mark.parametrize(
    ("settings", "complaints", "wanted"),
    [
        ({}, [NO_TOOLS, NO_NONE], [("chat", None), ("chat", "none"), ("responses", None)]),
        ({"model_reasoning_effort": "low"}, [NO_TOOLS], [("chat", "low"), ("responses", "low")]),
        (
            {"model_reasoning_effort": "low"},
            [USE_RESPONSES, 404, USE_RESPONSES],
            [("chat", "low"), ("responses", "low"), ("chat", "low"), ("chat", "none")],
        ),
        ({"model_api": "chat"}, [USE_RESPONSES], [("chat", None), ("chat", "none")]),
        (
            {"model_api": "chat", "model_reasoning_effort": "none"},
            [NO_NONE],
            [("chat", "none"), ("chat", None)],
        ),
        (
            {"model_api": "responses", "model_reasoning_effort": "low"},
            ["Unsupported parameter: 'reasoning.effort' is not supported with this model."],
            [("responses", "low"), ("responses", None)],
        ),
    ],
    ids=[
        "refuses-none",
        "keeps-effort",
        "gateway-without-it",
        "held-to-chat",
        "no-such-level",
        "no-reasoning",
    ],
)
async def test_a_way_is_found_to_call_tools(model, ask, settings, complaints, wanted):
    model.add(*(refusal("Not found", 404) if one == 404 else refusal(one) for one in complaints))
    model.otherwise = lambda request: response(said("Dry.")) if "input" in request else "Dry."
    assert (await ask(tools=[tool()], **settings)).text == "Dry."
    assert tries(model) == wanted


async def test_with_no_way_it_gives_up_and_does_not_keep_its_guesses(model, ask):
    model.add(refusal(USE_RESPONSES), refusal("Not found", 404), refusal(USE_RESPONSES), refusal(NO_NONE))
    with pytest.raises(ModelError, match="does not support 'none'"):
        await ask(tools=[tool()])
    model.add(refusal(USE_RESPONSES), response(said("Dry.")))
    assert (await ask(tools=[tool()])).text == "Dry."


async def test_reasoning_goes_only_to_the_model_and_the_api_that_wrote_it(model, ask):
    model.add(response(reasoning(), CALL), response(said("Dry.")), "Dry.")
    history = (await ask(model_api="responses")).message, result("call_1")

    await ask(*history, model_api="responses", model="spare")
    await ask(*history, model_api="chat")

    assert model.requests[1]["input"][2:] == [{key: CALL[key] for key in CALL if key != "id"}, ANSWERED]
    assert model.requests[2]["messages"][2].keys() == {"role", "content", "tool_calls"}


async def test_reasoning_that_the_server_can_no_longer_read_is_left_out_of_that_call(model, ask):
    unreadable = refusal("The encrypted content could not be verified.", code="invalid_encrypted_content")
    model.add(response(reasoning(), CALL), unreadable, response(said("Dry.")))
    first = await ask(model_api="responses")

    assert (await ask(first.message, result("call_1"), model_api="responses")).text == "Dry."
    assert "sealed-1" not in str(model.requests[2])
    assert model.requests[2]["include"] == ["reasoning.encrypted_content"]


async def test_a_model_without_encrypted_reasoning_is_not_sent_references_to_it(model, ask):
    bare = {"type": "reasoning", "id": "rs_1", "summary": []}
    model.add(refusal("Encrypted content is not supported with this model."), response(bare, CALL))
    model.add(response(said("Dry.")))

    first = await ask(model_api="responses")
    await ask(first.message, result("call_1"), model_api="responses")

    assert ["include" in request for request in model.requests] == [True, False, False]
    assert not any("id" in item for item in model.requests[2]["input"])


@pytest.mark.parametrize("repeated", [True, False])
async def test_a_stream_is_taken_only_when_it_is_whole(model, ask, repeated):
    items = [{"type": "response.output_item.done", "item": item} for item in (reasoning(), CALL)]
    last = {"type": "response.completed", "response": response(*[reasoning(), CALL] * repeated).body}
    failed = {"type": "error", "code": "server_error", "message": "Oops"}
    model.add(stream(*items, done=False), stream(*items, failed), stream(*items, last, done=False))

    reply = await ask(model_api="responses", model_stream=True)

    assert (len(model.requests), "stream_options" in model.requests[0]) == (3, False)
    assert [call["id"] for call in reply.message["tool_calls"]] == ["call_1"]
    assert reply.message["output_items"]["items"] == [reasoning(), CALL]


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        (response(status="incomplete", incomplete_details={"reason": "max_output_tokens"}), "truncated"),
        (response(status="incomplete", incomplete_details={"reason": "content_filter"}), "refusal"),
        (response({"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}), "refusal"),
        (response(status="failed", error={"code": "rate_limit_exceeded", "message": "Slow"}), "overloaded"),
        (response(status="failed", error={"code": "invalid_prompt", "message": "No"}), "rejected"),
        (response(status="in_progress"), "malformed"),
        (Http(200, {"output": 3}), "malformed"),
    ],
)
async def test_its_faults_have_the_usual_names(model, ask, reply, fault):
    model.otherwise = reply
    with pytest.raises(ModelError) as caught:
        await ask(model_api="responses")
    assert caught.value.fault == fault
