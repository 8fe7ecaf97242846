"""A scripted model: a real OpenAI-compatible server on loopback that returns the replies it is given."""

import json
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from sagaplan.llm.context import compact, count_tokens
from sagaplan.llm.settings import ModelSettings
from sagaplan.plan.model import Plan


@dataclass(frozen=True)
class Says:
    """A complete reply: the fields of the assistant's message, and its finish reason."""

    message: Mapping[str, Any]
    finish_reason: str = "stop"
    usage: tuple[int, int] | None = None
    """Input and output tokens. If this is None, they are counted from the text."""


@dataclass(frozen=True)
class Http:
    """A raw HTTP response. The body is text, JSON data, or an iterator of strings to stream."""

    status: int
    body: Any = ""
    headers: Mapping[str, str] = field(default_factory=dict)


def tool_calls(*calls: tuple[str, Any], **fields: Any) -> Says:
    """Build a reply that calls tools, for a task's turn. Each call is a tool's name and its arguments."""
    entries = [
        {
            "id": f"call_{index}",
            "type": "function",
            "function": {"name": name, "arguments": args if isinstance(args, str) else json.dumps(args)},
        }
        for index, (name, args) in enumerate(calls)
    ]
    return Says({"content": None, "tool_calls": entries, **fields}, "tool_calls")


class ScriptedModel:
    """Returns its replies in order, and records the requests. Use it in a `with` block.

    A reply is text, JSON data, a `Plan`, `tool_calls(...)`, `Says`, `Http`, or a function from the request's
    body to one of those. Once the script is used up, `otherwise` answers; by default that is an HTTP 400.
    """

    def __init__(self, *replies: Any, otherwise: Any = None) -> None:
        self.otherwise = otherwise
        self.requests: list[dict[str, Any]] = []
        self.usage = {"model_calls": 0, "input_tokens": 0, "output_tokens": 0}
        """What this server has counted, in the form of a run's `usage`."""
        self._script = deque(replies)
        self._lock = threading.Lock()
        self._server = _Server(self)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def add(self, *replies: Any) -> None:
        self._script.extend(replies)

    @property
    def env(self) -> dict[str, str]:
        """The variables that point sagaplan at this model."""
        return {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": "none", "SAGAPLAN_MODEL": "scripted"}

    def settings(self, **changes: Any) -> ModelSettings:
        defaults = {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": "none", "model": "scripted"}
        return ModelSettings.load(**defaults | changes)

    def prompt(self, index: int = -1) -> str:
        """Return the text of all the messages of one request, by default the latest."""
        return "\n\n".join(message.get("content") or "" for message in self.requests[index]["messages"])

    def _respond(self, request: dict[str, Any]) -> Http:
        with self._lock:
            self.requests.append(request)
            reply = self._script.popleft() if self._script else self.otherwise
        try:
            reply = reply(request) if callable(reply) else reply
        except Exception as error:
            return Http(400, {"error": {"message": f"The script's function raised {error!r}."}})
        if reply is None:
            return Http(400, {"error": {"message": f"The script has no reply number {len(self.requests)}."}})
        if isinstance(reply, Http):
            return reply
        if isinstance(reply, Plan):
            reply = reply.document()
        if not isinstance(reply, Says):
            reply = Says({"content": reply if isinstance(reply, str) else compact(reply)})
        return self._complete(request, reply)

    def _complete(self, request: dict[str, Any], reply: Says) -> Http:
        prompt_text = compact([request.get("messages"), request.get("tools")])
        input_tokens, output_tokens = reply.usage or (
            count_tokens(prompt_text),
            count_tokens(compact(reply.message)),
        )
        with self._lock:
            self.usage["model_calls"] += 1
            self.usage["input_tokens"] += input_tokens
            self.usage["output_tokens"] += output_tokens
        usage = {
            "prompt_tokens": input_tokens,
            "completion_tokens": output_tokens,
            "total_tokens": input_tokens + output_tokens,
        }
        envelope = {"id": "scripted", "created": 0, "model": request.get("model")}
        if not request.get("stream"):
            message = {"role": "assistant", **reply.message}
            choice = {"index": 0, "message": message, "finish_reason": reply.finish_reason}
            return Http(200, envelope | {"object": "chat.completion", "choices": [choice], "usage": usage})
        chunks: list[dict[str, Any]] = [
            *({"choices": [{"index": 0, "delta": delta}]} for delta in _deltas(reply.message)),
            {"choices": [{"index": 0, "delta": {}, "finish_reason": reply.finish_reason}]},
            {"choices": [], "usage": usage},
        ]
        events = [json.dumps(envelope | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
        lines = (f"data: {event}\n\n" for event in [*events, "[DONE]"])
        return Http(200, lines, {"Content-Type": "text/event-stream"})


def _deltas(message: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Split a message into the deltas of a streamed reply."""
    for name, value in message.items():
        if name == "tool_calls":
            for index, call in enumerate(value):
                function = call["function"]
                yield {name: [{**call, "index": index, "function": {**function, "arguments": ""}}]}
                for piece in _halves(function["arguments"]):
                    yield {name: [{"index": index, "function": {"arguments": piece}}]}
        else:
            yield from ({name: piece} for piece in (_halves(value) if isinstance(value, str) else [value]))


def _halves(text: str) -> list[str]:
    return [text[: len(text) // 2], text[len(text) // 2 :]]


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, model: ScriptedModel) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model = model


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._send(self.server.model._respond(request))

    def do_GET(self) -> None:
        self._send(Http(200, {"object": "list", "data": [{"id": "scripted", "object": "model"}]}))

    def _send(self, reply: Http) -> None:
        pieces: Iterable[str] = reply.body
        if not isinstance(reply.body, Iterator):
            pieces = [reply.body if isinstance(reply.body, str) else json.dumps(reply.body)]
        # The caller may have been killed or may have timed out meanwhile.
        with suppress(ConnectionError):
            self.send_response(reply.status)
            for name, value in {"Content-Type": "application/json", **reply.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            for piece in pieces:
                self.wfile.write(piece.encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass
