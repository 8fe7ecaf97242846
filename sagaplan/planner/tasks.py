"""One turn of a `task` step: the prompt that its transcript makes, and what the reply asks for."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from pydantic import BaseModel

from sagaplan.engine.values import Failure, Value
from sagaplan.errors import BadInput
from sagaplan.llm.context import as_data, compact, count_tokens, cut, share
from sagaplan.llm.exchange import RAW_CHARACTERS, Format, Message, Reply, Request
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.expr.references import as_text, follow, parse_text, references_in
from sagaplan.plan.jsondata import digest, shorten
from sagaplan.plan.policy import Schema
from sagaplan.plan.problems import did_you_mean
from sagaplan.plan.schemas import SchemaMismatch, SchemaValidator
from sagaplan.planner import prompts
from sagaplan.planner.evidence import mentions, read_citations
from sagaplan.planner.reply_parser import read_json
from sagaplan.planner.tool_calls import aliases, declaration, identity
from sagaplan.tools.tool import Tool

CALLS_A_TURN = 16
_STUB_TOKENS = 60
_WORD = re.compile(r'"?[A-Za-z0-9_.-]{1,40}"?')
"""A value too small to carry an instruction, which reads better without a fence."""

Place = tuple[int, int]
"""A tool call's turn, and its number in that turn."""


@dataclass(frozen=True)
class Task:
    text: str
    """As the plan has it. Its references are filled in here, so that what they bring is marked as data."""
    environment: Environment = field(default_factory=Environment)
    returns: Schema | None = None
    tools: Mapping[str, Tool[..., Any]] = field(default_factory=dict)


class RequestedCall(BaseModel, frozen=True):
    """A tool call as the model asked for it: either the call that answers it, or why there is none."""

    id: str
    identity: str
    place: Place | None = None
    error: str | None = None


class TaskTurn(BaseModel, frozen=True):
    """A finished turn, as it is kept."""

    turn: int
    message: Message
    wishes: list[RequestedCall] = []
    calls: list[tuple[str, dict[str, Any]]] = []
    answered: bool = False
    result: Any = None
    complaint: Failure | None = None
    """Why its answer was sent back."""
    stale: bool = False
    """It did nothing that an earlier turn had not."""
    failure: Failure | None = None


@dataclass(frozen=True)
class Transcript:
    thoughts: Sequence[TaskTurn] = ()
    results: Mapping[Place, Value] = field(default_factory=dict)
    """For a call that failed, `{"error": ...}`."""
    fetch: Callable[[Value], Any] = attrgetter("data")
    """Opens a value that is a handle. A long task has too many to open them all on each turn."""

    def result(self, place: Place) -> Any:
        value = self.results[place]
        return self.fetch(value) if value.handle else value.data


def request(task: Task, transcript: Transcript, tokens: int) -> Request:
    shape = "Reply with the answer as plain text."
    if task.returns not in (None, {"type": "string"}):
        shape = f"Reply with JSON alone, fitting this schema: {compact(task.returns)}"
    messages = [
        {"role": "system", "content": prompts.TASK},
        prompts.user(
            prompts.section("Task", _filled(task, tokens // 2 if task.tools else tokens)),
            prompts.section("Answer", shape),
        ),
        *_conversation(transcript, tokens // 2),
    ]
    tools = [declaration(task.tools[name].spec, alias) for name, alias in aliases(task.tools).items()]
    # Held to a format, many servers can no longer call a tool.
    held = task.returns if task.returns and task.returns.get("type") == "object" and not tools else None
    return Request("task", messages, Format("answer", held) if held else None, tools)


def _brought(task: Task) -> list[Any]:
    return [follow(reference, task.environment) for reference in references_in(task.text)]


def _filled(task: Task, tokens: int) -> str:
    values = _brought(task)
    texts = (
        as_text(value) if _WORD.fullmatch(text) else as_data(text)
        for value, text in zip(values, share(values, tokens), strict=True)
    )
    return "".join(part if isinstance(part, str) else next(texts) for part in parse_text(task.text))


def _conversation(transcript: Transcript, room: int) -> list[Message]:
    """Newer results get the room, and older ones shrink to a stub once it is used up."""
    backwards: list[Message] = []
    each = room // 2
    for thought in reversed(transcript.thoughts):
        if thought.complaint:
            backwards.append(prompts.user(thought.complaint.message))
        allowance = each // max(1, len(thought.wishes))
        for wish in reversed(thought.wishes):
            text = _told(wish, thought, transcript, min(allowance, room))
            room -= count_tokens(text)
            backwards.append({"role": "tool", "tool_call_id": wish.id, "content": text})
        backwards.append(thought.message)
    return backwards[::-1]


def _told(wish: RequestedCall, thought: TaskTurn, transcript: Transcript, tokens: int) -> str:
    if wish.place is None or wish.place not in transcript.results:
        return cut({"error": wish.error or "The call left no record."}, max(tokens, _STUB_TOKENS))
    if tokens < _STUB_TOKENS and (size := transcript.results[wish.place].size):
        return compact(f"[… {size:,} bytes cut …]")
    result = transcript.result(wish.place)
    if wish.place[0] != thought.turn:
        result = {"note": "You made this call before. Do something else, or answer.", "result": result}
    return cut(result, max(tokens, _STUB_TOKENS))


def read_turn(task: Task, transcript: Transcript, reply: Reply, turn: int, last: bool) -> TaskTurn:
    earlier = transcript.thoughts
    thought = TaskTurn(turn=turn, message=reply.message)
    if "tool_calls" in reply.message:
        thought = _with_calls(thought, task, earlier)
    else:
        thought = _with_answer(thought, task, transcript, reply.text)
    if thought.answered:
        return thought
    why = thought.complaint.message if thought.complaint else "It was still calling tools."
    miscited = [
        one for one in (*earlier, thought) if one.complaint and one.complaint.code == "UNSUPPORTED_ANSWER"
    ]
    if len(miscited) > 1:
        code, message = "UNSUPPORTED_ANSWER", f"The task's answer is withheld. {why}"
    elif thought.stale and earlier[-1].stale:
        code, message = "REPEATED_ACTION", f"The task kept repeating itself, and was stopped. {why}"
    elif last:
        code = "STEP_BUDGET"
        message = f"The task had no result after {len(earlier) + 1} turns; the budget's task_turns. {why}"
    else:
        return thought
    made = [tool for one in earlier for tool, _ in one.calls]
    details = {"reply": shorten(compact(reply.message), RAW_CHARACTERS), "called": made[-50:]}
    return thought.model_copy(
        update={"calls": [], "failure": Failure.of(code, message + reply.doubt, details)}
    )


def _with_calls(thought: TaskTurn, task: Task, earlier: Sequence[TaskTurn]) -> TaskTurn:
    before = {wish.identity: wish for one in earlier for wish in one.wishes}
    places = {key: wish.place for key, wish in before.items() if wish.place}
    calls: list[tuple[str, dict[str, Any]]] = []
    wishes = []
    for asked in thought.message["tool_calls"]:
        try:
            tool, args, key = _read_call(asked["function"], task)
            if key not in places:
                if len(calls) == CALLS_A_TURN:
                    raise BadInput(f"Not run: a turn makes {CALLS_A_TURN} calls at most. Ask again.")
                calls.append((tool, args))
                places[key] = (thought.turn, len(calls))
            wishes.append(RequestedCall(id=asked["id"], identity=key, place=places[key]))
        except BadInput as error:
            wishes.append(
                RequestedCall(id=asked["id"], identity=digest(asked["function"]), error=error.message)
            )
    stale = all(wish.identity in before for wish in wishes)
    return thought.model_copy(update={"wishes": wishes, "calls": calls, "stale": stale})


def _read_call(function: Mapping[str, str], task: Task) -> tuple[str, dict[str, Any], str]:
    named = {alias: name for name, alias in aliases(task.tools).items()}
    asked = function["name"]
    if (tool := task.tools.get(named.get(asked, asked))) is None:
        hint = did_you_mean(asked, named) or f" Its tools are: {', '.join(named) or 'none'}."
        raise BadInput(f"This task has no tool named {asked!r:.100}.{hint}")
    try:
        args = read_json(function["arguments"])
        if not isinstance(args, dict):
            raise SchemaMismatch("they must be a JSON object")
        return tool.name, args, identity(tool.name, tool.parameters.complete(args))
    except Exception as error:
        # A validator in the tool's own types may raise anything.
        raise BadInput(f"Not run: the arguments are wrong: {error}") from None


def _with_answer(thought: TaskTurn, task: Task, transcript: Transcript, text: str) -> TaskTurn:
    try:
        result = _fitted(text, task.returns or {"type": "string"})
        _hold_citations(result, task, transcript)
    except BadInput as error:
        stale = any(one.message["content"] == thought.message["content"] for one in transcript.thoughts)
        return thought.model_copy(update={"complaint": Failure.from_error(error), "stale": stale})
    return thought.model_copy(update={"answered": True, "result": result})


def _fitted(text: str, returns: Schema) -> Any:
    if not text:
        raise BadInput("The reply is empty. Give the answer.")
    readings: list[Any] = [text]
    if returns != {"type": "string"}:
        with suppress(BadInput):
            value = read_json(text)
            # Asked for JSON, models like to wrap a bare value in an object.
            inner = list(value.values()) if isinstance(value, dict) and len(value) == 1 else []
            wants_text = returns.get("type") == "string" and not isinstance(value, str)
            readings = [text, *inner] if wants_text else [value, *inner, text]
    shape, faults = SchemaValidator(returns), []
    for reading in readings:
        try:
            return shape.fit(reading)
        except SchemaMismatch as misfit:
            faults.append(misfit.message)
    raise BadInput(f"The answer does not fit the schema: {faults[0]}.")


def _hold_citations(result: Any, task: Task, transcript: Transcript) -> None:
    if not isinstance(result, dict) or not (citations := read_citations(result.get("citations"))):
        return
    # An error may quote the model's own arguments back.
    results = map(transcript.result, transcript.results)
    found = [one for one in results if not (isinstance(one, dict) and list(one) == ["error"])]
    seen = compact([task.text, _brought(task), found])
    if unseen := [name for name in citations if not mentions(seen, name)]:
        raise BadInput(
            f"The answer cites {shorten(', '.join(map(repr, unseen)), 200)}, which the task never saw. "
            "Cite only what is in the data, or say that the evidence is not enough.",
            code="UNSUPPORTED_ANSWER",
        )
