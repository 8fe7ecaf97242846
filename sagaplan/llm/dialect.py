"""Adapts requests to what one model on one server accepts, by learning from the server's errors."""

import re
from dataclasses import dataclass, field
from typing import Any, get_args

from sagaplan.llm.exchange import Format, Request
from sagaplan.llm.settings import Mode, ModelSettings

_MODES: tuple[Mode, ...] = get_args(Mode)
_FORMAT_ERROR = re.compile(r"response.format|json.(object|mode)|schema|grammar|structured.output|guided")


@dataclass
class Dialect:
    model: str
    settings: ModelSettings
    _quirks: set[str] = field(default_factory=set)
    # The first of `_MODES` that the server has not rejected, keyed by whether the schema is ours. They are
    # separate because rejecting a plan author's `returns` says nothing about our own schemas.
    _mode_index: dict[bool, int] = field(default_factory=lambda: {True: 0, False: 0})

    def body(self, request: Request) -> dict[str, Any]:
        """Return the request's JSON body.

        `tool_choice` is never sent, because some servers reject it and some ignore it.
        """
        settings, quirks = self.settings, self._quirks
        body: dict[str, Any] = {"model": self.model, "messages": request.messages}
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
        if request.tools:
            body["tools"] = request.tools
            if "reasoning_effort" in quirks:
                body["reasoning_effort"] = "none"
        if request.format:
            body |= self._format_fields(request, request.format)
        return body | settings.model_extra_body | {"stream": settings.model_stream}

    def _format_fields(self, request: Request, reply_format: Format) -> dict[str, Any]:
        """Return the fields that ask for the reply's format, in the strictest mode not yet rejected."""
        strict = reply_format.strict_note is not None
        start = _MODES.index(self.settings.model_format)
        mode = _MODES[max(start, self._mode_index[True], self._mode_index[reply_format.is_ours])]
        if mode != "json_schema":
            return {} if mode == "text" else {"response_format": {"type": mode}}
        schema = {"name": reply_format.name, "strict": strict, "schema": reply_format.schema}
        system, *rest = request.messages
        content = "\n\n".join(filter(None, [system["content"], reply_format.strict_note]))
        return {
            "messages": [{**system, "content": content}, *rest],
            "response_format": {"type": mode, "json_schema": schema},
        }

    def learn(self, request: Request, sent: dict[str, Any], error_text: str) -> bool:
        """Adapt to the server's error message, and return whether the request would now be different."""
        error_text = error_text.lower()
        applies = {
            "temperature": "temperature" in sent,
            "max_tokens": "max_tokens" in sent and re.search("max_completion_tokens|support", error_text),
            "stream_options": "stream_options" in sent,
            "enable_thinking": "enable_thinking" not in sent,
            "reasoning_effort": "tools" in sent and "reasoning_effort" not in sent,
        }
        named = {quirk for quirk, applicable in applies.items() if applicable and quirk in error_text}
        self._quirks |= named
        mode = sent.get("response_format", {}).get("type")
        if not named and request.format and mode in _MODES[:-1] and _FORMAT_ERROR.search(error_text):
            ours = request.format.is_ours
            self._mode_index[ours] = max(self._mode_index[ours], _MODES.index(mode) + 1)
        return self.body(request) != sent
