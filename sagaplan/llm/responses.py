"""Translates between Chat Completions, in which sagaplan keeps a transcript, and OpenAI's Responses API.

Nothing is stored at the provider. A reply's items, with its encrypted reasoning, are kept in the assistant's
message, so whichever worker takes the next turn can send them back.
"""

from typing import Any

from sagaplan.llm.exchange import OUTPUT_ITEMS, Message
from sagaplan.llm.loose_json import as_object, as_objects, text_of

_RENAMED = {"max_tokens": "max_output_tokens", "max_completion_tokens": "max_output_tokens"}
_FINISH_REASONS = {"max_output_tokens": "length", "content_filter": "content_filter"}
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def request_of(chat: dict[str, Any]) -> dict[str, Any]:
    """Translate the body of a Chat Completions request."""
    body = {_RENAMED.get(name, name): value for name, value in chat.items() if name != "stream_options"}
    body["input"] = [item for message in body.pop("messages") for item in _items_of(message, chat["model"])]
    if "tools" in body:
        # Here tools are strict by default, which would make every optional argument required.
        body["tools"] = [{"type": "function", **tool["function"], "strict": False} for tool in body["tools"]]
    if reply_format := body.pop("response_format", None):
        body["text"] = {"format": {"type": reply_format["type"], **reply_format.get("json_schema", {})}}
    if effort := body.pop("reasoning_effort", None):
        body["reasoning"] = {"effort": effort}
    return body | {"store": False}


def own_items(message: Message, model: str) -> list[dict[str, Any]]:
    """The items of an earlier reply, if this model wrote it. No other model can read its reasoning."""
    kept = as_object(message.get(OUTPUT_ITEMS))
    return as_objects(kept.get("items")) if kept.get("model") == model else []


def without_items(messages: list[Message]) -> list[Message]:
    return [{key: value for key, value in one.items() if key != OUTPUT_ITEMS} for one in messages]


def _items_of(message: Message, model: str) -> list[dict[str, Any]]:
    if message["role"] == "tool":
        return [
            {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
        ]
    calls = [
        {"type": "function_call", "call_id": call["id"], **call["function"]}
        for call in message.get("tool_calls", [])
    ]
    items = own_items(message, model)
    if items and sum(item.get("type") == "function_call" for item in items) == len(calls):
        # The transcript's calls have the ids that their results answer to.
        return [item | calls.pop(0) if item.get("type") == "function_call" else item for item in items]
    said = [{"role": message["role"], "content": message["content"]}] if message.get("content") else []
    return said + calls


def completion_of(response: dict[str, Any], model: str) -> dict[str, Any]:
    """Translate a response into a chat completion. One that is no finished response has no choices."""
    usage = as_object(response.get("usage"))
    if response.get("error") or not isinstance(response.get("output"), list):
        return response
    counts = {"prompt_tokens": usage.get("input_tokens"), "completion_tokens": usage.get("output_tokens")}
    finish = "stop"
    if response.get("status") == "incomplete":
        finish = _FINISH_REASONS.get(
            str(as_object(response.get("incomplete_details")).get("reason")), "length"
        )
    elif response.get("status") not in (None, "completed"):
        return response
    message = _message_of(as_objects(response["output"]), model)
    return {"choices": [{"message": message, "finish_reason": finish}], "usage": counts}


def _message_of(items: list[dict[str, Any]], model: str) -> Message:
    said = [item for item in items if item.get("type") == "message"]
    answers = [item for item in said if item.get("phase") != "commentary"] or said
    parts = [part for item in said for part in as_objects(item.get("content"))]
    message: Message = {
        "content": text_of([item.get("content") for item in answers]) or None,
        "refusal": next((part["refusal"] for part in parts if part.get("refusal")), None),
        "tool_calls": [
            {"id": item.get("call_id"), "function": {key: item.get(key) for key in ("name", "arguments")}}
            for item in items
            if item.get("type") == "function_call"
        ],
    }
    # The API refuses reasoning that it would have to look up, and reasoning that nothing follows.
    reasoning = [item for item in items if item.get("type") == "reasoning"]
    whole = all(item.get("encrypted_content") or item.get("content") for item in reasoning)
    if items and whole and items[-1].get("type") != "reasoning":
        message[OUTPUT_ITEMS] = {"model": model, "items": items}
    return message


def join_events(events: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the response with which a stream ends, or an empty one if the stream was interrupted."""
    for event in events:
        if event.get("type") == "error" or event.get("error"):
            return {"error": event.get("error") or event}
        if event.get("type") in _LAST_EVENTS:
            response = as_object(event.get("response"))
            # Some servers do not repeat the items at the end.
            items = [one.get("item") for one in events if one.get("type") == "response.output_item.done"]
            return response | {"output": response.get("output") or items}
    return {}
