"""Parses a model server's responses, without assuming that they are well formed."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from sagaplan.connectors.retry_after import retry_after
from sagaplan.llm.context import compact, count_tokens
from sagaplan.llm.exchange import Message, ModelError, Reply
from sagaplan.plan.jsondata import shorten

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")
_THINK_BLOCK = re.compile(
    r"\A\s*<(think|thinking|reasoning)>.*?(</\1>|\Z)|\A.*?(\n</think>|</think>(?=\n|\{))", re.S
)
_QUOTA_SPENT = re.compile(
    "insufficient_quota|credit_balance_exhausted|billing_not_active|_spend_limit_exceeded"
)
_TOO_LONG = re.compile(r"context.(length|size|window)|prompt is too long|too many tokens", re.I)
_CONTEXT_WINDOWS = [1 << power for power in range(11, 18)]
_CONTEXT_ADVICE = (
    "Raise the server's context size, or lower SAGAPLAN_CONTEXT_TOKENS and SAGAPLAN_TOOLS_SHOWN."
)


def _as_object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _as_objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def token_counts(completion: Mapping[str, Any]) -> tuple[int, int]:
    """Return the input and output tokens that the server reports. A missing count is zero."""
    usage = _as_object(completion.get("usage"))
    input_tokens, output_tokens = usage.get("prompt_tokens"), usage.get("completion_tokens")
    return _as_count(input_tokens), _as_count(output_tokens)


def _as_count(given: Any) -> int:
    return int(given) if isinstance(given, int | float) and 0 <= given < 2**31 else 0


def read_reply(completion: dict[str, Any], sent: Mapping[str, Any]) -> Reply:
    """Extract the reply from a completion, or raise ModelError. `sent` is the body of the request."""
    raw = compact(completion)
    choice = next(iter(_as_objects(completion.get("choices"))), {})
    message = _as_object(choice.get("message"))
    if not message:
        raise _error_without_choices(completion, raw)
    truncation_hint = _check_prompt_truncation(token_counts(completion)[0], sent, raw)
    if message.get("refusal") or choice.get("finish_reason") == "content_filter":
        why = shorten(str(message.get("refusal") or "the provider's content filter stopped it"), 300)
        raise ModelError("refusal", f"The model refused ({why}). Reword the goal, or use another model.", raw)
    if choice.get("finish_reason") == "length":
        raise ModelError(
            "truncated",
            f"The model's reply was truncated at its token limit ({token_counts(completion)[1]:,} tokens). "
            "Raise SAGAPLAN_MODEL_MAX_TOKENS or the server's context size, or ask for less.",
            raw,
        )
    assistant = _to_assistant_message(message)
    text = _THINK_BLOCK.sub("", assistant["content"] or "", count=1).strip()
    if not assistant["content"] and "tool_calls" not in assistant:
        # vLLM's reasoning parser sometimes puts the whole answer in the reasoning field.
        text = next(
            (assistant[name].strip() for name in _REASONING_FIELDS if isinstance(assistant.get(name), str)),
            "",
        )
    if "tool_calls" not in assistant:
        # Some servers refuse an assistant's message that is empty.
        assistant["content"] = text or "(no reply)"
    return Reply(text, assistant, truncation_hint)


def _error_without_choices(completion: dict[str, Any], raw: str) -> ModelError:
    # Gateways report their upstream's errors in the body of a 200.
    status = _as_object(completion.get("error")).get("code")
    if completion.get("error"):
        return error_from_status(status if isinstance(status, int) and status >= 400 else 502, completion, {})
    return ModelError("malformed", "The model server's reply has no choices. Check the server's log.", raw)


def _to_assistant_message(message: dict[str, Any]) -> Message:
    """Normalize the model's message, so that it can be sent back to the server in a later request."""
    content = message.get("content")
    if isinstance(content, list):
        content = "".join(
            str(part.get("text", "")) for part in _as_objects(content) if part.get("type") == "text"
        )
    elif not isinstance(content, str | None):
        content = compact(content)
    assistant: Message = {"role": "assistant", "content": content}
    assistant |= {name: message[name] for name in _REASONING_FIELDS if message.get(name)}
    calls: dict[str, dict[str, Any]] = {}
    for index, call in enumerate(_as_objects(message.get("tool_calls"))):
        function = _as_object(call.get("function"))
        arguments = function.get("arguments") or "{}"
        name = str(call.get("id") or "call")
        if name in calls or not call.get("id"):
            name = f"{name}_{index}"
        # The other fields are kept, because Gemini puts its thought signatures there.
        calls[name] = {key: value for key, value in call.items() if key != "index"} | {
            "id": name,
            "type": "function",
            "function": {
                "name": str(function.get("name") or "unnamed"),
                "arguments": arguments if isinstance(arguments, str) else compact(arguments),
            },
        }
    return assistant | {"tool_calls": list(calls.values())} if calls else assistant


def _check_prompt_truncation(reported: int, sent: Mapping[str, Any], raw: str) -> str:
    """Raise if the server has certainly truncated the prompt. Return a warning if it only may have.

    Our token count is an estimate, and some servers leave cached tokens out of theirs. A low count is
    therefore proof only if it also equals the size of a common context window.
    """
    size = count_tokens(prompt := compact([sent["messages"], sent.get("tools")]))
    # For Chinese and most other non-ASCII scripts, a good tokenizer needs little more than half of the tokens
    # that we estimate.
    lower_bound = (size + count_tokens(prompt.encode("ascii", "ignore").decode())) // 2
    comparison = f"counted {reported:,} tokens of a prompt of about {size:,}"
    if lower_bound > reported * 1.3 and any(
        abs(reported - window) <= window // 100 for window in _CONTEXT_WINDOWS
    ):
        raise ModelError(
            "prompt_cut", f"The model server cut the prompt: it {comparison}. {_CONTEXT_ADVICE}", raw
        )
    return (
        f" The server {comparison}, so it may have cut the prompt. {_CONTEXT_ADVICE}"
        if 0 < reported < lower_bound / 2
        else ""
    )


def join_chunks(chunks: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Assemble the chunks of a stream into the completion that a call without streaming would return."""
    message: dict[str, Any] = {}
    calls: dict[Any, dict[str, Any]] = {}
    usage = finish = None
    for chunk in chunks:
        usage = chunk.get("usage") or usage
        for choice in _as_objects(chunk.get("choices"))[:1]:
            finish = choice.get("finish_reason") or finish
            delta = _as_object(choice.get("delta"))
            for name in ("content", "refusal", *_REASONING_FIELDS):
                piece = delta.get(name)
                if isinstance(piece, str | list):
                    message[name] = message[name] + piece if type(message.get(name)) is type(piece) else piece
            for call in _as_objects(delta.get("tool_calls")):
                _join_call(calls.setdefault(str(call.get("index", call.get("id"))), {}), call)
    # A stream that was interrupted has no finish reason. Its partial reply is treated as no reply.
    choices = [{"message": message | {"tool_calls": list(calls.values())}, "finish_reason": finish}]
    return {"choices": choices if finish else None, "usage": usage}


def _join_call(call: dict[str, Any], piece: dict[str, Any]) -> None:
    before, added = call.get("function", {}), _as_object(piece.get("function"))
    call.update({key: value for key, value in piece.items() if value})
    call["function"] = {
        "name": added.get("name") or before.get("name"),
        "arguments": f"{before.get('arguments', '')}{added.get('arguments') or ''}",
    }


def error_from_status(status: int, body: Any, headers: Mapping[str, str]) -> ModelError:
    """Classify an HTTP error response as a ModelError."""
    raw = body if isinstance(body, str) else compact(body)
    error = _as_object(body).get("error", body)
    detail = shorten(" ".join(str(_as_object(error).get("message", error)).split()), 300)
    detail = f"(HTTP {status}: {detail})"
    if status == 402 or _QUOTA_SPENT.search(raw):
        return ModelError("quota", f"The model account's quota is spent {detail}. Add credit.", raw)
    if status in (401, 403):
        return ModelError(
            "unauthorized", f"The model server refused the key {detail}. Check OPENAI_API_KEY.", raw
        )
    if status == 413 or (status != 429 and _TOO_LONG.search(raw)):
        return ModelError(
            "prompt_too_long", f"The prompt is too long for the model {detail}. {_CONTEXT_ADVICE}", raw
        )
    if status in (408, 409, 429) or (status >= 500 and status != 501):
        message = f"The model server is busy or failing {detail}. Try again later."
        return ModelError("overloaded", message, raw, retry_after=retry_after(headers))
    advice = (
        "Check SAGAPLAN_MODEL, and OPENAI_BASE_URL, which usually ends in /v1."
        if status in (404, 405)
        else "Check SAGAPLAN_MODEL and SAGAPLAN_MODEL_EXTRA_BODY, or try SAGAPLAN_MODEL_FORMAT=text."
    )
    return ModelError("rejected", f"The model server rejected the request {detail}. {advice}", raw)
