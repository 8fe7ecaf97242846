"""What one model on one server accepts, learnt from its refusals."""

import re
from dataclasses import dataclass, field
from typing import Any, get_args

from sagaplan.llm.exchange import Format, Request
from sagaplan.llm.settings import Mode, ModelSettings

_MODES: tuple[Mode, ...] = get_args(Mode)
_ABOUT_FORMAT = re.compile(r"response.format|json.(object|mode)|schema|grammar|structured.output|guided")


@dataclass
class Dialect:
    model: str
    settings: ModelSettings
    _quirks: set[str] = field(default_factory=set)
    # A refusal of a plan author's `returns` says nothing about our own strict schemas, so each has a count.
    _steps_down: dict[bool, int] = field(default_factory=lambda: {True: 0, False: 0})

    def body(self, request: Request) -> dict[str, Any]:
        """The request's JSON. `tool_choice` is never sent: some servers refuse it and some ignore it."""
        settings, quirks = self.settings, self._quirks
        body: dict[str, Any] = {"model": self.model, "messages": request.messages}
        if settings.model_temperature is not None and "temperature" not in quirks:
            body["temperature"] = settings.model_temperature
        if settings.model_max_tokens is not None:
            # The older name goes first, because Ollama ignores the newer one in silence.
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
            body |= self._formatted(request, request.format)
        return body | settings.model_extra_body | {"stream": settings.model_stream}

    def _formatted(self, request: Request, shape: Format) -> dict[str, Any]:
        strict = shape.strict_note is not None
        start = _MODES.index(self.settings.model_format)
        mode = _MODES[max(start, self._steps_down[True], self._steps_down[strict])]
        if mode != "json_schema":
            return {} if mode == "text" else {"response_format": {"type": mode}}
        schema = {"name": shape.name, "strict": strict, "schema": shape.schema}
        system, *rest = request.messages
        content = "\n\n".join(filter(None, [system["content"], shape.strict_note]))
        return {
            "messages": [{**system, "content": content}, *rest],
            "response_format": {"type": mode, "json_schema": schema},
        }

    def learn(self, request: Request, sent: dict[str, Any], complaint: str) -> bool:
        """Take in the server's complaint, and say whether the request would now be different."""
        complaint = complaint.lower()
        applies = {
            "temperature": "temperature" in sent,
            "max_tokens": "max_tokens" in sent and re.search("max_completion_tokens|support", complaint),
            "stream_options": "stream_options" in sent,
            "enable_thinking": "enable_thinking" not in sent,
            "reasoning_effort": "tools" in sent and "reasoning_effort" not in sent,
        }
        named = {quirk for quirk, fits in applies.items() if fits and quirk in complaint}
        self._quirks |= named
        mode = sent.get("response_format", {}).get("type")
        if not named and request.format and mode in _MODES[:-1] and _ABOUT_FORMAT.search(complaint):
            strict = request.format.strict_note is not None
            self._steps_down[strict] = max(self._steps_down[strict], _MODES.index(mode) + 1)
        return self.body(request) != sent
