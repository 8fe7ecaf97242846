"""Adapts requests to what one model on one server accepts, by learning from the server's errors."""

import json
import logging
import re
from dataclasses import dataclass, field
from typing import Any, get_args

from sagaplan.llm import responses, tool_schemas
from sagaplan.llm.addresses import Operation
from sagaplan.llm.exchange import Format, Message, ModelError, Request
from sagaplan.llm.loose_json import is_json_object
from sagaplan.llm.settings import Mode, ModelSettings

_log = logging.getLogger(__name__)

_MODES: tuple[Mode, ...] = get_args(Mode)
_FORMAT_ERROR = re.compile(
    r"(response|text).format|json.(object|mode)|schema|grammar|structured.output|guided|invalid argument"
)
_TOOL_SCHEMA_ERROR = re.compile(r"schema|grammar|function.?declaration|invalid argument")
_NEEDS_RESPONSES = re.compile(r"/responses|responses (api|endpoint)|chatcompletion operation does not work")
_UNKNOWN_FIELD = re.compile(r"unsupported|not (supported|permitted|allowed)|unknown|unrecognized")
_GUESSES = {"responses", "no_responses", "plain_tools", "no_effort_with_tools"}
"""What is tried without being sure that it is needed. It is forgotten if the request is still rejected."""


@dataclass(frozen=True)
class Prepared:
    """A request as it is sent."""

    operation: Operation
    body: dict[str, Any]
    chat: dict[str, Any]
    """What the body says in the terms of Chat Completions, without the user's extra fields."""


@dataclass
class Dialect:
    model: str
    settings: ModelSettings
    _quirks: set[str] = field(default_factory=set)
    # The first of `_MODES` that the server has not rejected, keyed by whether the schema is ours. They are
    # separate because rejecting a plan author's `returns` says nothing about our own schemas.
    _mode_index: dict[bool, int] = field(default_factory=lambda: {True: 0, False: 0})

    def prepare(self, request: Request) -> Prepared:
        chat = self._chat_body(request)
        last = self.settings.model_extra_body | {"stream": self.settings.model_stream}
        # Only the Responses API takes these, and their encrypted reasoning says nothing of a prompt's size.
        without_items = chat | {"messages": responses.without_items(chat["messages"])}
        if not self._uses_responses(request):
            return Prepared("chat/completions", without_items | last, without_items)
        include = {} if "encrypted" in self._quirks else {"include": ["reasoning.encrypted_content"]}
        return Prepared("responses", responses.request_of(chat) | include | last, without_items)

    def _uses_responses(self, request: Request) -> bool:
        if self.settings.model_api != "auto":
            return self.settings.model_api == "responses"
        # The transcript may show what another worker has learned.
        began_there = any(responses.own_items(message, self.model) for message in request.messages)
        return (began_there or "responses" in self._quirks) and "no_responses" not in self._quirks

    def _chat_body(self, request: Request) -> dict[str, Any]:
        """`tool_choice` is never sent, because some servers reject it and some ignore it."""
        settings, quirks = self.settings, self._quirks
        messages = [self._sendable(message) for message in request.messages]
        body: dict[str, Any] = {"model": self.model, "messages": messages}
        if settings.model_temperature is not None and "temperature" not in quirks:
            body["temperature"] = settings.model_temperature
        if settings.model_max_tokens is not None:
            # The older name is tried first, because Ollama silently ignores the newer one.
            body["max_completion_tokens" if "max_tokens" in quirks else "max_tokens"] = (
                settings.model_max_tokens
            )
        if settings.model_stream and "stream_options" not in quirks:
            body["stream_options"] = {"include_usage": True}
        if "enable_thinking" in quirks:
            body["enable_thinking"] = False
        if settings.model_reasoning_effort and "no_effort" not in quirks:
            body["reasoning_effort"] = settings.model_reasoning_effort
        if request.tools:
            body["tools"] = [self._declared(tool) for tool in request.tools]
            if "no_effort_with_tools" in quirks and not self._uses_responses(request):
                body["reasoning_effort"] = "none"
        if request.format:
            body |= self._format_fields(messages, request.format)
        return body

    def _sendable(self, message: Message) -> Message:
        if message["role"] != "assistant":
            return message
        if "reasoning_content_refused" in self._quirks:
            message = {key: value for key, value in message.items() if key != "reasoning_content"}
        elif "reasoning_content_needed" in self._quirks:
            message = {"reasoning_content": ""} | message
        if "tool_calls" in message:
            message = message | {"tool_calls": [_with_json_arguments(one) for one in message["tool_calls"]]}
        return message

    def _declared(self, tool: dict[str, Any]) -> dict[str, Any]:
        schema = tool_schemas.portable(tool["function"]["parameters"])
        if "plain_tools" in self._quirks:
            schema = tool_schemas.plain(schema)
        return tool | {"function": tool["function"] | {"parameters": schema}}

    def _format_fields(self, messages: list[Message], reply_format: Format) -> dict[str, Any]:
        """Return the fields that ask for the reply's format, in the strictest mode not yet rejected."""
        strict = reply_format.strict_note is not None
        start = _MODES.index(self.settings.model_format)
        mode = _MODES[max(start, self._mode_index[True], self._mode_index[reply_format.is_ours])]
        if mode != "json_schema":
            return {} if mode == "text" else {"response_format": {"type": mode}}
        schema = {"name": reply_format.name, "strict": strict, "schema": reply_format.schema}
        system, *rest = messages
        content = "\n\n".join(filter(None, [system["content"], reply_format.strict_note]))
        return {
            "messages": [{**system, "content": content}, *rest],
            "response_format": {"type": mode, "json_schema": schema},
        }

    def learn(self, request: Request, sent: Prepared, error: ModelError) -> bool:
        """Adapt to the server's error, and return whether the request would now be different."""
        text = error.details["reply"].lower()
        named = self._about_the_api(sent, text, error.http_status) or _about_fields(sent, text)
        self._quirks |= named
        mode = sent.chat.get("response_format", {}).get("type")
        if not named and request.format and mode in _MODES[:-1] and _FORMAT_ERROR.search(text):
            ours = request.format.is_ours
            self._mode_index[ours] = max(self._mode_index[ours], _MODES.index(mode) + 1)
        elif not named and request.tools and _TOOL_SCHEMA_ERROR.search(text):
            self._quirks.add("plain_tools")
        if self.prepare(request) != sent:
            level = logging.WARNING if named & {"no_effort", "no_effort_with_tools"} else logging.INFO
            _log.log(level, "Asking %s again without what it refused. %s", self.model, error.message)
            return True
        if error.fault == "rejected":
            self._quirks -= _GUESSES
        return False

    def _about_the_api(self, sent: Prepared, text: str, status: int | None) -> set[str]:
        """Choose between the two APIs, and give up reasoning only if the Responses API is no way out."""
        is_free = self.settings.model_api == "auto" and "no_responses" not in self._quirks
        effort = sent.chat.get("reasoning_effort")
        if sent.operation == "responses":
            if status in (404, 405, 501):
                return {"no_responses"}
            return {"no_effort"} if effort and re.search("reasoning.effort", text) else set()
        about_effort = "reasoning_effort" in text
        if is_free and (_NEEDS_RESPONSES.search(text) or (about_effort and effort and "tools" in sent.chat)):
            return {"responses"}
        if about_effort and "tools" in sent.chat and (not effort or "tool" in text):
            return {"no_effort_with_tools"}
        is_ours = effort == "none" and "no_effort_with_tools" in self._quirks
        return {"no_effort"} if about_effort and effort and not is_ours else set()


def _about_fields(sent: Prepared, text: str) -> set[str]:
    """Return the quirks that an error's text names."""
    body = sent.body
    applies = {
        "temperature": "temperature" in body,
        "max_tokens": "max_tokens" in body and re.search("max_completion_tokens|support", text),
        "stream_options": "stream_options" in body,
        "enable_thinking": "enable_thinking" not in body,
        "encrypted": "include" in body,
    }
    named = {quirk for quirk, applicable in applies.items() if applicable and quirk in text}
    if "reasoning_content" in text:
        named.add("reasoning_content_refused" if _UNKNOWN_FIELD.search(text) else "reasoning_content_needed")
    return named


def _with_json_arguments(call: dict[str, Any]) -> dict[str, Any]:
    """Ollama and older vLLM parse the arguments of earlier calls, and refuse the request if they cannot."""
    function = call["function"]
    if is_json_object(function["arguments"]):
        return call
    return call | {"function": function | {"arguments": json.dumps({"unparsed": function["arguments"]})}}
