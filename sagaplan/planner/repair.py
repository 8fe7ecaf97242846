"""Asking until a reply is usable, with its problems sent back."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from sagaplan.errors import SagaplanError
from sagaplan.llm.client import Model
from sagaplan.llm.exchange import RAW_CHARACTERS, Format, Message, Meter, Purpose, Reply, Request
from sagaplan.plan.jsondata import OverLimit, shorten
from sagaplan.plan.problems import Problem
from sagaplan.planner import prompts
from sagaplan.planner.offer import Offer
from sagaplan.planner.reply_parser import UnreadableReply, read_object

T = TypeVar("T")

DRAFTS = 3
_PROBLEMS_TOLD = 20


class UnusableReply(Exception):
    """A reply that goes back for repair. `code` and `summary` make the error if no draft is left."""

    def __init__(
        self,
        problems: Sequence[Problem],
        code: str = "INVALID_PLAN",
        summary: str = "",
        *,
        final: bool = False,
    ) -> None:
        self.problems, self.code, self.summary, self.final = problems[:_PROBLEMS_TOLD], code, summary, final

    def error(self, reply: Reply, drafts: int) -> SagaplanError:
        summary = self.summary or (
            f"The model wrote no valid plan in {drafts} drafts. Reword the goal, use a stronger model, "
            "or write a plan file. What is wrong with the last draft:"
        )
        return SagaplanError(
            "\n  ".join([summary, *(shorten(str(problem), 400) for problem in self.problems)]) + reply.doubt,
            code=self.code,
            details={
                "reply": shorten(reply.text, RAW_CHARACTERS),
                "drafts": drafts,
                "problems": [problem.model_dump() for problem in self.problems],
            },
        )


async def converse(
    model: Model,
    meter: Meter,
    offer: Offer,
    *,
    purpose: Purpose,
    question: Message,
    shape: Callable[[list[str]], Format],
    judge: Callable[[dict[str, Any]], T],
) -> tuple[T, int]:
    """Return what `judge` makes of the first reply that it takes, and how many drafts that took."""
    messages = [prompts.system(offer.shown.values()), question]
    for draft in range(1, DRAFTS + 1):
        reply = await model.ask(Request(purpose, messages, shape(list(offer.shown))), meter)
        try:
            return await asyncio.to_thread(_judged, judge, reply), draft
        except UnusableReply as unusable:
            fault = unusable
        more = [] if fault.code == "UNSUPPORTED_ANSWER" else await asyncio.to_thread(offer.widen, reply.text)
        if fault.final or not (fault.problems or more):
            break
        # The earlier messages stay as they were, so that the provider's cache still holds.
        messages = [
            *messages,
            {name: value for name, value in reply.message.items() if name != "tool_calls"}
            | {"content": reply.text or "(no reply)"},
            prompts.user(
                prompts.section("Problems", *(f"- {problem}" for problem in fault.problems)),
                prompts.section("More tools", prompts.listing(more)),
                "Reply again, with the whole JSON object.",
            ),
        ]
    raise fault.error(reply, draft)


def _judged(judge: Callable[[dict[str, Any]], T], reply: Reply) -> T:
    try:
        fields = read_object(reply.text)
    except (UnreadableReply, OverLimit) as error:
        raise UnusableReply([Problem(code=error.code, path="", message=error.message)]) from None
    return judge(fields)
