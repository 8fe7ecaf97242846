"""One turn of a `task` step: builds the prompt from the transcript, and interprets the model's reply."""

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

MAX_CALLS_PER_TURN = 16
_STUB_TOKENS = 60
_WORD = re.compile(r'"?[A-Za-z0-9_.-]{1,40}"?')
"""A value that is too short to carry an instruction. It reads better without <data> tags."""

CallPosition = tuple[int, int]
"""The turn in which a tool call was made, and its number in that turn."""


@dataclass(frozen=True)
class Task:
    text: str
    """The text as it is in the plan. This module fills in its references, to mark their values as data."""
    environment: Environment = field(default_factory=Environment)
    returns: Schema | None = None
    tools: Mapping[str, Tool[..., Any]] = field(default_factory=dict)


class RequestedCall(BaseModel, frozen=True):
    """A tool call that the model asked for.

    `place` is the position of the call that answers it. If no call was made, `error` says why.
    """

    id: str
    identity: str
    place: CallPosition | None = None
    error: str | None = None


class TaskTurn(BaseModel, frozen=True):
    """A finished turn, as it is stored."""

    turn: int
    message: Message
    wishes: list[RequestedCall] = []
    """Every tool call that the model asked for, including repeated and invalid ones."""
    calls: list[tuple[str, dict[str, Any]]] = []
    """The tool and arguments of each new call that is to be made."""
    answered: bool = False
    result: Any = None
    complaint: Failure | None = None
    """Why the turn's answer was rejected and sent back to the model."""
    stale: bool = False
    """Whether the turn only repeated what earlier turns had done."""
    failure: Failure | None = None


@dataclass(frozen=True)
class Transcript:
    """A task's earlier turns, and the results of their tool calls."""

    turns: Sequence[TaskTurn] = ()
    results: Mapping[CallPosition, Value] = field(default_factory=dict)
    """The result of a call that failed is `{"error": ...}`."""
    fetch: Callable[[Value], Any] = attrgetter("data")
    """Loads a value that is stored behind a handle. A long task has too many to load them all each turn."""

    def result(self, place: CallPosition) -> Any:
        value = self.results[place]
        return self.fetch(value) if value.handle else value.data


def build_request(task: Task, transcript: Transcript, tokens: int) -> Request:
    answer_instruction = "Reply with the answer as plain text."
    if task.returns not in (None, {"type": "string"}):
        answer_instruction = f"Reply with JSON alone, fitting this schema: {compact(task.returns)}"
    messages = [
        {"role": "system", "content": prompts.TASK},
        prompts.user(
            prompts.section("Task", _fill_references(task, tokens // 2 if task.tools else tokens)),
            prompts.section("Answer", answer_instruction),
        ),
        *_conversation(transcript, tokens // 2),
    ]
    tools = [declaration(task.tools[name].spec, alias) for name, alias in aliases(task.tools).items()]
    # Many servers cannot call a tool when the request also sets a response format.
    enforced_schema = (
        task.returns if task.returns and task.returns.get("type") == "object" and not tools else None
    )
    return Request("task", messages, Format("answer", enforced_schema) if enforced_schema else None, tools)


def _referenced_values(task: Task) -> list[Any]:
    return [follow(reference, task.environment) for reference in references_in(task.text)]


def _fill_references(task: Task, tokens: int) -> str:
    """Return the task's text with its references filled in, within a token budget."""
    values = _referenced_values(task)
    texts = (
        as_text(value) if _WORD.fullmatch(text) else as_data(text)
        for value, text in zip(values, share(values, tokens), strict=True)
    )
    return "".join(part if isinstance(part, str) else next(texts) for part in parse_text(task.text))


def _conversation(transcript: Transcript, tokens_left: int) -> list[Message]:
    """Return the messages of the earlier turns.

    The token budget goes to the newest results first. Once it is used up, older results shrink to a stub.
    """
    newest_first: list[Message] = []
    tokens_per_turn = tokens_left // 2
    for turn in reversed(transcript.turns):
        if turn.complaint:
            newest_first.append(prompts.user(turn.complaint.message))
        allowance = tokens_per_turn // max(1, len(turn.wishes))
        for requested in reversed(turn.wishes):
            text = _tool_result_text(requested, turn, transcript, min(allowance, tokens_left))
            tokens_left -= count_tokens(text)
            newest_first.append({"role": "tool", "tool_call_id": requested.id, "content": text})
        newest_first.append(turn.message)
    return newest_first[::-1]


def _tool_result_text(requested: RequestedCall, turn: TaskTurn, transcript: Transcript, tokens: int) -> str:
    """Return the content of the tool message that answers one requested call."""
    if requested.place is None or requested.place not in transcript.results:
        return cut({"error": requested.error or "The call left no record."}, max(tokens, _STUB_TOKENS))
    if tokens < _STUB_TOKENS and (size := transcript.results[requested.place].size):
        return compact(f"[… {size:,} bytes cut …]")
    result = transcript.result(requested.place)
    if requested.place[0] != turn.turn:
        result = {"note": "You made this call before. Do something else, or answer.", "result": result}
    return cut(result, max(tokens, _STUB_TOKENS))


def read_turn(task: Task, transcript: Transcript, reply: Reply, turn: int, last: bool) -> TaskTurn:
    """Interpret the model's reply as tool calls or as an answer.

    The turn has a `failure` if the task must stop: it cited unseen evidence twice, kept repeating itself, or
    has no turns left.
    """
    earlier = transcript.turns
    current = TaskTurn(turn=turn, message=reply.message)
    if "tool_calls" in reply.message:
        current = _with_calls(current, task, earlier)
    else:
        current = _with_answer(current, task, transcript, reply.text)
    if current.answered:
        return current
    why = current.complaint.message if current.complaint else "It was still calling tools."
    bad_citations = [
        past for past in (*earlier, current) if past.complaint and past.complaint.code == "UNSUPPORTED_ANSWER"
    ]
    if len(bad_citations) > 1:
        code, message = "UNSUPPORTED_ANSWER", f"The task's answer is withheld. {why}"
    elif current.stale and earlier[-1].stale:
        code, message = "REPEATED_ACTION", f"The task kept repeating itself, and was stopped. {why}"
    elif last:
        code = "STEP_BUDGET"
        message = (
            f"The task had no result after {len(earlier) + 1} turns, which is the budget's task_turns. {why}"
        )
    else:
        return current
    made = [tool for past in earlier for tool, _ in past.calls]
    details = {"reply": shorten(compact(reply.message), RAW_CHARACTERS), "called": made[-50:]}
    return current.model_copy(
        update={"calls": [], "failure": Failure.of(code, message + reply.truncation_hint, details)}
    )


def _with_calls(current: TaskTurn, task: Task, earlier: Sequence[TaskTurn]) -> TaskTurn:
    """Add the requested tool calls to the turn. A repeated call reuses the earlier call's result."""
    before = {requested.identity: requested for past in earlier for requested in past.wishes}
    positions = {key: requested.place for key, requested in before.items() if requested.place}
    calls: list[tuple[str, dict[str, Any]]] = []
    requested_calls = []
    for tool_call in current.message["tool_calls"]:
        try:
            tool, args, key = _read_call(tool_call["function"], task)
            if key not in positions:
                if len(calls) == MAX_CALLS_PER_TURN:
                    raise BadInput(f"Not run: a turn makes {MAX_CALLS_PER_TURN} calls at most. Ask again.")
                calls.append((tool, args))
                positions[key] = (current.turn, len(calls))
            requested_calls.append(RequestedCall(id=tool_call["id"], identity=key, place=positions[key]))
        except BadInput as error:
            requested_calls.append(
                RequestedCall(id=tool_call["id"], identity=digest(tool_call["function"]), error=error.message)
            )
    stale = all(requested.identity in before for requested in requested_calls)
    return current.model_copy(update={"wishes": requested_calls, "calls": calls, "stale": stale})


def _read_call(function: Mapping[str, str], task: Task) -> tuple[str, dict[str, Any], str]:
    """Return the tool, arguments and identity of a requested call, or raise BadInput."""
    named = {alias: name for name, alias in aliases(task.tools).items()}
    asked_name = function["name"]
    if (tool := task.tools.get(named.get(asked_name, asked_name))) is None:
        hint = did_you_mean(asked_name, named) or f" Its tools are: {', '.join(named) or 'none'}."
        raise BadInput(f"This task has no tool named {asked_name!r:.100}.{hint}")
    try:
        args = read_json(function["arguments"])
        if not isinstance(args, dict):
            raise SchemaMismatch("they must be a JSON object")
        return tool.name, args, identity(tool.name, tool.parameters.complete(args))
    except Exception as error:
        # A validator in the tool's own types may raise anything.
        raise BadInput(f"Not run: the arguments are wrong: {error}") from None


def _with_answer(current: TaskTurn, task: Task, transcript: Transcript, text: str) -> TaskTurn:
    """Add the answer to the turn, or the reason why it is rejected."""
    try:
        result = _parse_answer(text, task.returns or {"type": "string"})
        _validate_citations(result, task, transcript)
    except BadInput as error:
        stale = any(past.message["content"] == current.message["content"] for past in transcript.turns)
        return current.model_copy(update={"complaint": Failure.from_error(error), "stale": stale})
    return current.model_copy(update={"answered": True, "result": result})


def _parse_answer(text: str, returns: Schema) -> Any:
    """Return the first interpretation of the text that is valid for `returns`, or raise BadInput."""
    if not text:
        raise BadInput("The reply is empty. Give the answer.")
    candidates: list[Any] = [text]
    if returns != {"type": "string"}:
        with suppress(BadInput):
            value = read_json(text)
            # When they are asked for JSON, models often wrap a bare value in an object.
            inner = list(value.values()) if isinstance(value, dict) and len(value) == 1 else []
            wants_text = returns.get("type") == "string" and not isinstance(value, str)
            candidates = [text, *inner] if wants_text else [value, *inner, text]
    validator, errors = SchemaValidator(returns), []
    for candidate in candidates:
        try:
            return validator.coerce(candidate)
        except SchemaMismatch as error:
            errors.append(error.message)
    raise BadInput(f"The answer does not fit the schema: {errors[0]}.")


def _validate_citations(result: Any, task: Task, transcript: Transcript) -> None:
    """Raise BadInput if the result cites anything that the task has not seen."""
    if not isinstance(result, dict) or not (citations := read_citations(result.get("citations"))):
        return
    # Errors are not evidence, because an error may quote the model's own arguments.
    results = map(transcript.result, transcript.results)
    found = [output for output in results if not (isinstance(output, dict) and list(output) == ["error"])]
    seen = compact([task.text, _referenced_values(task), found])
    if unseen := [name for name in citations if not mentions(seen, name)]:
        raise BadInput(
            f"The answer cites {shorten(', '.join(map(repr, unseen)), 200)}, which the task never saw. "
            "Cite only what is in the data, or say that the evidence is not enough.",
            code="UNSUPPORTED_ANSWER",
        )
