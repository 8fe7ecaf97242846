"""Parses a model server's responses, without assuming that they are well formed."""

import re
from collections.abc import Mapping
from typing import Any

from sagaplan.llm.context import compact, count_tokens
from sagaplan.llm.exchange import OUTPUT_ITEMS, Message, ModelError, Reply
from sagaplan.llm.faults import CONTEXT_ADVICE, error_in_body
from sagaplan.llm.loose_json import as_object, as_objects, text_of
from sagaplan.plan.jsondata import shorten

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")
ECHOED_FIELDS = (*_REASONING_FIELDS, "extra_content")
"""The fields of an assistant's message that some server wants back in the next turn."""
_THINK_BLOCK = re.compile(
    r"\A\s*<(think|thinking|thought|reasoning)>.*?(</\1>|\Z)|\A\s*\[THINK\].*?(\[/THINK\]|\Z)"
    r"|\A.*?(\n</think>|</think>(?=\n|\{))",
    re.S,
)
_CONTEXT_WINDOWS = [1 << power for power in range(11, 18)]


def token_counts(completion: Mapping[str, Any]) -> tuple[int, int]:
    """Return the input and output tokens that the server reports. A missing count is zero."""
    usage = as_object(completion.get("usage"))
    input_tokens, output_tokens = usage.get("prompt_tokens"), usage.get("completion_tokens")
    return _as_count(input_tokens), _as_count(output_tokens)


def _as_count(given: Any) -> int:
    return int(given) if isinstance(given, int | float) and 0 <= given < 2**31 else 0


def read_reply(completion: dict[str, Any], sent: Mapping[str, Any], server: str) -> Reply:
    """Extract the reply from a completion, or raise ModelError. `sent` is the body of the request."""
    raw = compact(completion)
    choice = next(iter(as_objects(completion.get("choices"))), {})
    message = as_object(choice.get("message"))
    if completion.get("error") and not message:
        raise error_in_body(completion, server)
    if choice.get("finish_reason") in ("error", "insufficient_system_resource"):
        raise error_in_body({"error": choice.get("error") or "it stopped in the middle of its reply"}, server)
    if not message:
        raise ModelError("malformed", "The model server's reply has no choices. Check the server's log.", raw)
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
        thoughts = (assistant.get(name) for name in _REASONING_FIELDS)
        text = next((one.strip() for one in thoughts if one and isinstance(one, str)), "")
    if "tool_calls" not in assistant:
        # Some servers refuse an assistant's message that is empty.
        assistant["content"] = text or "(no reply)"
    return Reply(text, assistant, truncation_hint)


def _to_assistant_message(message: dict[str, Any]) -> Message:
    """Normalize the model's message, so that it can be sent back to the server in a later request."""
    content = message.get("content")
    if isinstance(content, list):
        content = text_of(content)
    elif not isinstance(content, str | None):
        content = compact(content)
    assistant: Message = {"role": "assistant", "content": content}
    assistant |= {name: message[name] for name in ECHOED_FIELDS if message.get(name)}
    if message.get("reasoning_content") == "":
        # DeepSeek wants it back all the same.
        assistant["reasoning_content"] = ""
    calls: dict[str, dict[str, Any]] = {}
    for index, call in enumerate(as_objects(message.get("tool_calls"))):
        function = as_object(call.get("function"))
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
    if calls:
        assistant["tool_calls"] = list(calls.values())
    return assistant | {OUTPUT_ITEMS: message[OUTPUT_ITEMS]} if OUTPUT_ITEMS in message else assistant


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
            "prompt_cut", f"The model server cut the prompt: it {comparison}. {CONTEXT_ADVICE}", raw
        )
    return (
        f" The server {comparison}, so it may have cut the prompt. {CONTEXT_ADVICE}"
        if 0 < reported < lower_bound / 2
        else ""
    )
