"""Reading what a server sent, which may be anything."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from sagaplan.llm.context import compact, count_tokens
from sagaplan.llm.exchange import Message, ModelError, Reply
from sagaplan.plan.jsondata import shorten

_REASONING = ("reasoning_content", "reasoning", "reasoning_details")
_THOUGHT = re.compile(
    r"\A\s*<(think|thinking|reasoning)>.*?(</\1>|\Z)|\A.*?(\n</think>|</think>(?=\n|\{))", re.S
)
_SPENT = re.compile("insufficient_quota|credit_balance_exhausted|billing_not_active|_spend_limit_exceeded")
_TOO_LONG = re.compile(r"context.(length|size|window)|prompt is too long|too many tokens", re.I)
_WINDOWS = [1 << power for power in range(11, 18)]
_WIDEN = "Raise the server's context size, or lower SAGAPLAN_CONTEXT_TOKENS and SAGAPLAN_TOOLS_SHOWN."


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _objects(value: Any) -> list[dict[str, Any]]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def counted(completion: Mapping[str, Any]) -> tuple[int, int]:
    """The input and output tokens that the server reports; zero where it reports none."""
    usage = _object(completion.get("usage"))
    given, made = usage.get("prompt_tokens"), usage.get("completion_tokens")
    return _count(given), _count(made)


def _count(given: Any) -> int:
    return int(given) if isinstance(given, int | float) and 0 <= given < 2**31 else 0


def read_reply(completion: dict[str, Any], sent: Mapping[str, Any]) -> Reply:
    raw = compact(completion)
    choice = next(iter(_objects(completion.get("choices"))), {})
    message = _object(choice.get("message"))
    if not message:
        raise _in_place_of_choices(completion, raw)
    doubt = _judge_prompt(counted(completion)[0], sent, raw)
    if message.get("refusal") or choice.get("finish_reason") == "content_filter":
        why = shorten(str(message.get("refusal") or "the provider's content filter stopped it"), 300)
        raise ModelError("refusal", f"The model refused ({why}). Reword the goal, or use another model.", raw)
    if choice.get("finish_reason") == "length":
        raise ModelError(
            "truncated",
            f"The model's reply was truncated at its token limit ({counted(completion)[1]:,} tokens). "
            "Raise SAGAPLAN_MODEL_MAX_TOKENS or the server's context size, or ask for less.",
            raw,
        )
    kept = _sendable(message)
    text = _THOUGHT.sub("", kept["content"] or "", count=1).strip()
    if not kept["content"] and "tool_calls" not in kept:
        # vLLM's reasoning parser can file the whole answer as reasoning.
        text = next((kept[name].strip() for name in _REASONING if isinstance(kept.get(name), str)), "")
    if "tool_calls" not in kept:
        # Some servers refuse an assistant's message that is empty.
        kept["content"] = text or "(no reply)"
    return Reply(text, kept, doubt)


def _in_place_of_choices(completion: dict[str, Any], raw: str) -> ModelError:
    # Gateways report their upstream's errors in the body of a 200.
    status = _object(completion.get("error")).get("code")
    if completion.get("error"):
        return refusal_of(status if isinstance(status, int) and status >= 400 else 502, completion, {})
    return ModelError("malformed", "The model server's reply has no choices. Check the server's log.", raw)


def _sendable(message: dict[str, Any]) -> Message:
    content = message.get("content")
    if isinstance(content, list):
        content = "".join(
            str(part.get("text", "")) for part in _objects(content) if part.get("type") == "text"
        )
    elif not isinstance(content, str | None):
        content = compact(content)
    kept: Message = {"role": "assistant", "content": content}
    kept |= {name: message[name] for name in _REASONING if message.get(name)}
    calls: dict[str, dict[str, Any]] = {}
    for index, call in enumerate(_objects(message.get("tool_calls"))):
        function = _object(call.get("function"))
        arguments = function.get("arguments") or "{}"
        name = str(call.get("id") or "call")
        if name in calls or not call.get("id"):
            name = f"{name}_{index}"
        # Other fields stay: Gemini signs its thoughts there.
        calls[name] = {key: value for key, value in call.items() if key != "index"} | {
            "id": name,
            "type": "function",
            "function": {
                "name": str(function.get("name") or "unnamed"),
                "arguments": arguments if isinstance(arguments, str) else compact(arguments),
            },
        }
    return kept | {"tool_calls": list(calls.values())} if calls else kept


def _judge_prompt(read: int, sent: Mapping[str, Any], raw: str) -> str:
    """Our count is rough and some servers leave cached tokens out, so only a full window is proof."""
    size = count_tokens(prompt := compact([sent["messages"], sent.get("tools")]))
    # A good tokenizer needs little over half of what we count for Chinese, and for most other scripts.
    least = (size + count_tokens(prompt.encode("ascii", "ignore").decode())) // 2
    account = f"counted {read:,} tokens of a prompt of about {size:,}"
    if least > read * 1.3 and any(abs(read - window) <= window // 100 for window in _WINDOWS):
        raise ModelError("prompt_cut", f"The model server cut the prompt: it {account}. {_WIDEN}", raw)
    return f" The server {account}, so it may have cut the prompt. {_WIDEN}" if 0 < read < least / 2 else ""


def join_chunks(chunks: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Put a streamed reply together as if it had come whole."""
    message: dict[str, Any] = {}
    calls: dict[Any, dict[str, Any]] = {}
    usage = finish = None
    for chunk in chunks:
        usage = chunk.get("usage") or usage
        for choice in _objects(chunk.get("choices"))[:1]:
            finish = choice.get("finish_reason") or finish
            delta = _object(choice.get("delta"))
            for name in ("content", "refusal", *_REASONING):
                piece = delta.get(name)
                if isinstance(piece, str | list):
                    message[name] = message[name] + piece if type(message.get(name)) is type(piece) else piece
            for call in _objects(delta.get("tool_calls")):
                _join_call(calls.setdefault(str(call.get("index", call.get("id"))), {}), call)
    # A stream that broke off has no finish reason, and half a reply is none.
    choices = [{"message": message | {"tool_calls": list(calls.values())}, "finish_reason": finish}]
    return {"choices": choices if finish else None, "usage": usage}


def _join_call(call: dict[str, Any], piece: dict[str, Any]) -> None:
    before, added = call.get("function", {}), _object(piece.get("function"))
    call.update({key: value for key, value in piece.items() if value})
    call["function"] = {
        "name": added.get("name") or before.get("name"),
        "arguments": f"{before.get('arguments', '')}{added.get('arguments') or ''}",
    }


def refusal_of(status: int, body: Any, headers: Mapping[str, str]) -> ModelError:
    """Name an HTTP error."""
    raw = body if isinstance(body, str) else compact(body)
    error = _object(body).get("error", body)
    said = shorten(" ".join(str(_object(error).get("message", error)).split()), 300)
    said = f"(HTTP {status}: {said})"
    if status == 402 or _SPENT.search(raw):
        return ModelError("quota", f"The model account's quota is spent {said}. Add credit.", raw)
    if status in (401, 403):
        return ModelError(
            "unauthorized", f"The model server refused the key {said}. Check OPENAI_API_KEY.", raw
        )
    if status == 413 or (status != 429 and _TOO_LONG.search(raw)):
        return ModelError("prompt_too_long", f"The prompt is too long for the model {said}. {_WIDEN}", raw)
    if status in (408, 409, 429) or (status >= 500 and status != 501):
        message = f"The model server is busy or failing {said}. Try again later."
        return ModelError("overloaded", message, raw, retry_after=_retry_after(headers))
    advice = (
        "Check SAGAPLAN_MODEL, and OPENAI_BASE_URL, which usually ends in /v1."
        if status in (404, 405)
        else "Check SAGAPLAN_MODEL and SAGAPLAN_MODEL_EXTRA_BODY, or try SAGAPLAN_MODEL_FORMAT=text."
    )
    return ModelError("rejected", f"The model server rejected the request {said}. {advice}", raw)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    try:
        then = parsedate_to_datetime(headers.get("retry-after", ""))
    except ValueError:
        return None
    return max(0.0, (then.replace(tzinfo=then.tzinfo or UTC) - datetime.now(UTC)).total_seconds())
