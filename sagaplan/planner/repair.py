"""Asks the model until its reply is usable, sending back the problems with each reply that is not."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sagaplan.errors import SagaplanError
from sagaplan.llm.client import Model
from sagaplan.llm.exchange import RAW_CHARACTERS, Format, Message, Meter, Purpose, Reply, Request
from sagaplan.plan.jsondata import OverLimit, shorten
from sagaplan.plan.policy import ToolSpec
from sagaplan.plan.problems import Problem
from sagaplan.planner import prompts, signatures
from sagaplan.planner.offer import OfferedTools
from sagaplan.planner.reply_parser import UnreadableReply, read_object

T = TypeVar("T")

MAX_DRAFTS = 3
MAX_LOOKS = 3
"""How often in one conversation the model may ask to be shown more. That is no draft."""
_MAX_PROBLEMS_REPORTED = 20


class UnusableReply(Exception):
    """A reply that is sent back to the model for repair.

    If no attempts are left, `code` and `summary` become the error that is raised. `final` means that the
    model is not asked again.
    """

    def __init__(
        self,
        problems: Sequence[Problem],
        code: str = "INVALID_PLAN",
        summary: str = "",
        *,
        final: bool = False,
    ) -> None:
        self.problems, self.code, self.summary, self.final = (
            problems[:_MAX_PROBLEMS_REPORTED],
            code,
            summary,
            final,
        )

    def error(self, reply: Reply, drafts: int) -> SagaplanError:
        summary = self.summary or (
            f"The model wrote no valid plan in {drafts} drafts. Reword the goal, use a stronger model, "
            "or write a plan file. What is wrong with the last draft:"
        )
        return SagaplanError(
            "\n  ".join([summary, *(shorten(str(problem), 400) for problem in self.problems)])
            + reply.truncation_hint,
            code=self.code,
            details={
                "reply": shorten(reply.text, RAW_CHARACTERS),
                "drafts": drafts,
                "problems": [problem.model_dump() for problem in self.problems],
            },
        )


class _WantsToSee(Exception):
    """A reply that asks for tools' signatures or for values, and decides nothing yet."""

    def __init__(self, wanted: list[str]) -> None:
        self.wanted = wanted


@dataclass
class Conversation(Generic[T]):
    """One question to the model, with the turns that it takes to get a usable reply."""

    purpose: Purpose
    offered: OfferedTools
    instructions: str
    prompt: Message
    reply_format: Format
    validate: Callable[[dict[str, Any]], T]
    show_values: Callable[[list[str]], str] | None = None
    """Returns the section that shows the values of these expressions."""
    _looks: int = 0

    async def hold(self, model: Model, meter: Meter) -> tuple[T, int]:
        """Ask until `validate` accepts a reply. Return its result and the number of drafts that it took."""
        messages = [await asyncio.to_thread(prompts.system, self.offered, self.instructions), self.prompt]
        draft = 1
        while True:
            reply = await model.ask(Request(self.purpose, messages, self.reply_format), meter)
            try:
                return await asyncio.to_thread(self._read, reply), draft
            except _WantsToSee as request:
                response = await asyncio.to_thread(self._show, request.wanted)
            except UnusableReply as rejection:
                response = await asyncio.to_thread(self._send_back, rejection, reply, draft)
                draft += 1
            # The earlier messages are not changed, so that the provider's prompt cache stays valid.
            messages = [
                *messages,
                {name: value for name, value in reply.message.items() if name != "tool_calls"}
                | {"content": reply.text or "(no reply)"},
                response,
            ]

    def _read(self, reply: Reply) -> T:
        try:
            fields = read_object(reply.text)
        except (UnreadableReply, OverLimit) as error:
            raise UnusableReply([Problem(code=error.code, path="", message=error.message)]) from None
        wanted = fields.pop("show", None)
        if not wanted or fields.get("steps") or fields.get("answer"):
            return self.validate(fields)
        if self._looks == MAX_LOOKS:
            message = f"You have asked to be shown more {MAX_LOOKS} times, which is the limit. Decide now."
            raise UnusableReply([Problem(code="INVALID_PLAN", path="show", message=message)])
        self._looks += 1
        raise _WantsToSee([str(one) for one in (wanted if isinstance(wanted, list) else [wanted])])

    def _show(self, wanted: list[str]) -> Message:
        expressions = [text for text in wanted if "${" in text]
        shown = prompts.paragraphs(
            self._more_tools(self.offered.request([text for text in wanted if "${" not in text])),
            self.show_values(expressions) if self.show_values else "",
        )
        return prompts.user(shown or "There is nothing more to show.", "Now reply as you were first asked.")

    def _send_back(self, rejection: UnusableReply, reply: Reply, draft: int) -> Message:
        """Return the message that asks for a repair, or raise if another draft is of no use."""
        if rejection.final or draft == MAX_DRAFTS:
            raise rejection.error(reply, draft) from None
        more_tools = [] if rejection.code == "UNSUPPORTED_ANSWER" else self.offered.widen(reply.text)
        if not (rejection.problems or more_tools):
            raise rejection.error(reply, draft) from None
        return prompts.user(
            prompts.section("Problems", *(f"- {problem}" for problem in rejection.problems)),
            self._more_tools(more_tools),
            "Reply again, with the whole JSON object.",
        )

    def _more_tools(self, tools: list[ToolSpec]) -> str:
        return prompts.section("More tools", signatures.of_tools(tools, self.offered.notation))
