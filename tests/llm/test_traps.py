"""What servers refuse in schemas and histories, and how they word their errors."""

import json

import pytest
from jsonschema import Draft202012Validator

from sagaplan.llm.exchange import Format, ModelError
from sagaplan.planner.tool_calls import declaration
from sagaplan.testing import Http, Says, tool_calls
from tests.llm.wire import refusal, result, tool

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
BY_ID = {"type": "object", "properties": {"id": NUMBER, "kind": {"const": "id"}}, "required": ["id"]}
BY_NAME = {"type": "object", "properties": {"name": TEXT, "kind": {"const": "name"}}, "required": ["name"]}
SPENT = "You exceeded your current quota, please check your plan and billing details."
INVALID_ARGUMENT = Http(400, [{"error": {"code": 400, "message": "Request contains an invalid argument."}}])


def objects_in(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(inner)


def sent_schema(request):
    return request["tools"][0]["function"]["parameters"]


def like_openai(request):
    schema = sent_schema(request)
    if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}:
        return refusal("It must have type 'object', and no 'oneOf' or 'anyOf' at the top level.")
    if any(
        one.get("type") == "array" and not isinstance(one.get("items"), dict) for one in objects_in(schema)
    ):
        return refusal("An array is missing items.")
    return "Dry."


async def test_a_tuple_of_a_python_tool_is_given_items(model, ask, tools):
    @tools.read
    def near(point: tuple[float, str], route: list[tuple[int, int]] | None = None) -> None: ...

    model.otherwise = like_openai
    await ask(tools=[declaration(near.spec, "near")])

    sent = Draft202012Validator(sent_schema(model.requests[0]))
    assert sent.is_valid({"point": [1.5, "N"], "route": [[1, 2]]})
    assert not sent.is_valid({"point": ["N", 1.5]})


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"anyOf": [BY_ID, BY_NAME]}, {"name": "a", "kind": "name"}, {"id": "a"}),
        ({"oneOf": [{"$ref": "#/$defs/a"}, BY_NAME], "$defs": {"a": BY_ID}}, {"id": 1}, {"id": "a"}),
        ({"allOf": [BY_ID, {"$ref": "#"}]}, {"id": 1}, {"kind": "name"}),
        ({"$ref": "#/$defs/a", "$defs": {"a": BY_ID}}, {"id": 1}, {}),
        ({**BY_ID, "oneOf": [{"required": ["id"]}, {"required": ["x"]}]}, {"id": 1}, {}),
        ({"properties": {"items": {"type": "array", "items": [TEXT]}}}, {"items": ["a"]}, {"items": [1]}),
        (
            {"properties": {"a": {"type": "array", "prefixItems": [TEXT], "items": False}}},
            {},
            {"a": ["", ""]},
        ),
        ({"properties": {"anyOf": {"type": "array"}}}, {"anyOf": [1]}, {"anyOf": 1}),
    ],
)
async def test_a_tool_schema_is_put_in_a_form_that_openai_takes(model, ask, schema, valid, invalid):
    model.otherwise, before = like_openai, json.dumps(schema)
    await ask(tools=[tool(**schema)])

    [sent] = map(sent_schema, model.requests)
    assert [Draft202012Validator(sent).is_valid(one) for one in (valid, invalid)] == [True, False]
    assert all(key in sent["description"] for key in schema.keys() & {"anyOf", "oneOf", "allOf"})
    assert json.dumps(schema) == before


async def test_a_schema_with_too_many_unions_for_anthropic_is_given_up(model, ask):
    def server(request):
        asked = request.get("response_format", {})
        if sum("anyOf" in one for one in objects_in(asked)) > 16:
            return refusal("Schemas contains too many parameters with union types (17, limit: 16).")
        return refusal("response_format.type: Input should be 'json_schema'") if len(asked) == 1 else "{}"

    model.otherwise = server
    schema = {"type": "object", "properties": {f"p{n}": {"anyOf": [TEXT, NUMBER]} for n in range(17)}}
    assert (await ask(format=Format("plan", schema, "Be strict.", is_ours=True))).text == "{}"
    assert len(model.requests) == 3


async def test_gemini_s_invalid_argument_loosens_the_format(model, ask):
    model.add(INVALID_ARGUMENT, "{}")
    await ask(format=Format("plan", BY_ID, "Be strict.", is_ours=True))
    assert model.requests[1]["response_format"] == {"type": "json_object"}


async def test_gemini_s_invalid_argument_makes_tool_schemas_plain_and_loses_no_constraint(model, ask):
    part = {
        "type": "object",
        "properties": {"code": TEXT | {"pattern": "^P"}, "in": {"$ref": "#/$defs/Part"}},
    }
    properties = {"part": {"$ref": "#/$defs/Part"}, "title": {"type": ["integer", "null"], "enum": [1, None]}}
    model.add(INVALID_ARGUMENT, "Dry.")

    await ask(tools=[tool(properties=properties, additionalProperties=False, **{"$defs": {"Part": part}})])

    sent = sent_schema(model.requests[1])
    assert not any(
        one.keys() & {"$ref", "$defs", "pattern", "additionalProperties"} for one in objects_in(sent)
    )
    assert "^P" in sent["properties"]["part"]["properties"]["code"]["description"]
    assert sent["properties"]["title"]["anyOf"] == [{"type": "integer"}, {"type": "null"}]
    assert "[1,null]" in sent["properties"]["title"]["description"]


async def test_gemini_s_error_is_read_from_its_list_and_its_wait_from_the_body(model, ask):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "37.5s"}]
    model.otherwise = Http(429, [{"error": {"code": 429, "message": SPENT, "details": details}}])
    with pytest.raises(ModelError, match=r"\(HTTP 429: You exceeded") as caught:
        await ask(model_attempts=2)
    assert (caught.value.fault, ask.pauses) == ("overloaded", [37.5])


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        ("Allocated quota exceeded, please increase your quota limit.", "overloaded"),
        (f"{SPENT} See https://help.aliyun.com/zh/model-studio/error-code#token-limit", "overloaded"),
        ("Free allocated quota exceeded.", "quota"),
        (SPENT, "quota"),
    ],
)
async def test_dashscope_s_throttle_passes_and_a_spent_quota_does_not(model, ask, message, fault):
    model.otherwise = refusal(message, 429, "insufficient_quota")
    with pytest.raises(ModelError) as caught:
        await ask()
    assert (caught.value.fault, len(model.requests)) == (fault, 4 if fault == "overloaded" else 1)


async def test_a_fault_that_may_pass_is_not_hidden_by_a_broken_fallback(model, ask):
    model.add(refusal("Slow down", 429, headers={"retry-after": "9"}), refusal("No such model", 404))
    with pytest.raises(ModelError, match=r"Slow down.*No such model") as caught:
        await ask(fallback_model="spare", model_attempts=1)
    assert (caught.value.retryable, caught.value.retry_after) == (True, 9)


@pytest.mark.parametrize("stream", [False, True])
async def test_deepseek_gets_its_reasoning_back_even_when_it_is_empty(model, ask, stream):
    model.add(tool_calls(("weather", {}), reasoning_content=""), "Dry.")
    first = await ask(model_stream=stream)
    await ask(first.message, result("call_0"), model_stream=stream)
    assert model.requests[1]["messages"][2]["reasoning_content"] == ""


@pytest.mark.parametrize(
    ("had", "complaint", "sent"),
    [
        ({}, "The `reasoning_content` in the thinking mode must be passed back to the API.", ""),
        ({"reasoning_content": "Hm."}, "property 'reasoning_content' is unsupported", None),
    ],
)
async def test_reasoning_content_is_added_or_removed_as_the_server_asks(model, ask, had, complaint, sent):
    model.add(tool_calls(("weather", {}), **had), refusal(complaint), "Dry.")
    await ask((await ask()).message, result("call_0"))
    assert model.requests[2]["messages"][2].get("reasoning_content") == sent


async def test_an_empty_reasoning_field_does_not_hide_the_answer_in_another(model, ask):
    model.add(Says({"content": None, "reasoning_content": "", "reasoning": "Dry."}))
    assert (await ask()).text == "Dry."


@pytest.mark.parametrize(
    "arguments", ['{"city": "Os', "[1]", '{"city": NaN}', '```json\n{"city": "Oslo"}\n```']
)
async def test_the_history_holds_only_arguments_that_ollama_can_parse(model, ask, arguments):
    model.add(tool_calls(("weather", arguments), ("weather", {"city": "Lima"})), "Dry.")
    first = await ask()
    await ask(first.message, result("call_0"), result("call_1"))

    sent = [
        json.loads(call["function"]["arguments"]) for call in model.requests[1]["messages"][2]["tool_calls"]
    ]
    assert sent == [{"unparsed": arguments}, {"city": "Lima"}]
    assert first.message["tool_calls"][0]["function"]["arguments"] == arguments
