"""Assembles a stream into the reply that a call without streaming would return.

Servers agree on little here. A tool call's `index` may be missing, or the same for all calls, and so may its
`id`. No one field is trusted to tell calls apart.
"""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from sagaplan.llm.completions import ECHOED_FIELDS
from sagaplan.llm.loose_json import as_object, as_objects, is_json_object, text_of


def read_events(body: str) -> tuple[list[dict[str, Any]], bool]:
    """Return a stream's events, and whether it ended with `[DONE]`. Raise ValueError if one is not JSON."""
    events: list[dict[str, Any]] = []
    for data in _data_of_events(body):
        if data.startswith("[DONE]"):
            return events, True
        events.append(as_object(json.loads(data)))
    return events, False


def _data_of_events(body: str) -> Iterator[str]:
    # `splitlines` would also split at characters that JSON allows inside a string.
    for event in re.sub(r"\r\n?", "\n", body.removeprefix("\ufeff")).split("\n\n"):
        lines = [line.removeprefix("data:") for line in event.split("\n") if line.startswith("data:")]
        if data := "\n".join(lines).strip():
            yield data


def join_chunks(chunks: list[dict[str, Any]], tools: Collection[str], *, done: bool) -> dict[str, Any]:
    """Return the chat completion that the chunks add up to. `tools` has the names that were declared."""
    message: dict[str, Any] = {}
    calls = _Calls(tools)
    usage = finish = None
    for chunk in chunks:
        if chunk.get("error"):
            return {"error": chunk["error"]}
        usage = chunk.get("usage") or usage
        # One choice is asked for, so all are parts of it, however they are numbered.
        for choice in as_objects(chunk.get("choices")):
            if finish in (None, "stop", "tool_calls"):
                finish = choice.get("finish_reason") or finish
            delta = as_object(choice.get("delta"))
            if not (delta or message or calls.all):
                delta = as_object(choice.get("message"))
            if text := text_of(delta.get("content")):
                message["content"] = message.get("content", "") + text
            for name in ("refusal", *ECHOED_FIELDS):
                if delta.get(name) is not None:
                    message[name] = _appended(message.get(name), delta[name])
            for piece in as_objects(delta.get("tool_calls")):
                calls.add(piece)
    if not (finish or (done and (message or calls.all))):
        # The stream was interrupted. Its partial reply is treated as no reply.
        return {"choices": None, "usage": usage}
    message["tool_calls"] = calls.joined()
    return {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}


def _appended(before: Any, piece: Any) -> Any:
    if type(before) is type(piece) and type(piece) in (str, list):
        return before + piece
    return piece if before is None else _merged(before, piece)


def _merged(before: Any, piece: Any) -> Any:
    if isinstance(before, dict) and isinstance(piece, dict):
        return before | {key: _merged(before.get(key), value) for key, value in piece.items()}
    return piece or before


@dataclass
class _Call:
    """A tool call, or one delta of one."""

    index: Any
    id: str
    name: str
    fragments: list[str]
    extras: dict[str, Any]
    """Its other fields, among which Gemini puts its thought signature."""

    @classmethod
    def of(cls, piece: dict[str, Any]) -> "_Call":
        function = as_object(piece.get("function"))
        arguments = function.get("arguments") or ""
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        known = ("index", "id", "type", "function")
        extras = {key: value for key, value in piece.items() if value and key not in known}
        name = str(function.get("name") or "")
        return cls(piece.get("index"), str(piece.get("id") or ""), name, [text] if text else [], extras)

    @property
    def arguments(self) -> str:
        joined = "".join(self.fragments)
        if self.fragments[1:] and not is_json_object(joined):
            # Some servers send all the arguments so far in each delta, or all of them again at the end.
            *earlier, last = self.fragments
            if is_json_object(last) and any(map(last.startswith, (earlier[-1], "".join(earlier)))):
                return last
        return joined

    @property
    def is_whole(self) -> bool:
        ends = next((text.rstrip() for text in reversed(self.fragments) if text.strip()), "")
        return ends.endswith("}") and is_json_object(self.arguments)

    def has_other_id(self, other: "_Call") -> bool:
        return bool(self.id and other.id and self.id != other.id)

    def take(self, piece: "_Call") -> None:
        self.id, self.name = self.id or piece.id, self.name or piece.name
        self.fragments += piece.fragments
        self.extras = _merged(self.extras, piece.extras)


@dataclass
class _Calls:
    tools: Collection[str]
    all: list[_Call] = field(default_factory=list)

    def add(self, delta: dict[str, Any]) -> None:
        piece = _Call.of(delta)
        call = self._latest_like(piece)
        if call and self._completes_name(call, piece):
            call.name += piece.name
        elif call and not piece.name and not call.has_other_id(piece) and call.arguments == "{}":
            # An empty object may only hold the place of the arguments that follow.
            call.fragments = [] if piece.arguments.strip() else call.fragments
        elif call is None or _begins_another(call, piece):
            self.all.append(piece)
            return
        call.take(piece)

    def _latest_like(self, piece: _Call) -> _Call | None:
        """The call that the piece would go on with: by its index, then by its id, and else the latest."""
        alike = [call for call in self.all if piece.index in (None, call.index)]
        if not alike and not piece.name:
            # Some servers number the deltas and not the calls, or number only some of them.
            alike = [call for call in self.all if piece.id in ("", call.id)]
        same_id = [call for call in alike if piece.id and call.id == piece.id]
        return next(reversed(same_id or alike), None)

    def _completes_name(self, call: _Call, piece: _Call) -> bool:
        if not piece.name or call.fragments or call.has_other_id(piece):
            return False
        return any(tool.startswith(call.name + piece.name) for tool in self.tools)

    def joined(self) -> list[dict[str, Any]]:
        calls: list[_Call] = []
        for call in self.all:
            if echoed := next((earlier for earlier in reversed(calls) if _echoes(earlier, call)), None):
                echoed.extras = _merged(echoed.extras, call.extras)
                continue
            call.name = call.name or (calls[-1].name if calls else "")
            calls.append(call)
        return [
            call.extras | {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
            for call in calls
        ]


def _begins_another(call: _Call, piece: _Call) -> bool:
    if call.name and piece.name and (call.name != piece.name or call.has_other_id(piece)):
        return True
    return call.is_whole and bool(
        (call.name and piece.name) or call.has_other_id(piece) or piece.arguments.lstrip().startswith("{")
    )


def _echoes(earlier: _Call, call: _Call) -> bool:
    """Whether what looked like another call only said again what an earlier one had."""
    if not call.name:
        return call.arguments.strip() in ("", "{}", earlier.arguments)
    if (call.name, call.index) != (earlier.name, earlier.index) or call.has_other_id(earlier):
        return False
    return not call.fragments or (bool(call.id) and call.arguments == earlier.arguments)
