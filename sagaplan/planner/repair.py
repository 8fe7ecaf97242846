"""Asks the model until its reply is usable, sending back the problems with each reply that is not."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from sagaplan.errors import SagaplanError
from sagaplan.llm.client import Model
from sagaplan.llm.exchange import RAW_CHARACTERS, Format, Message, Meter, Purpose, Reply, Request
from sagaplan.plan.jsondata import OverLimit, shorten
from sagaplan.plan.problems import Problem
from sagaplan.planner import prompts
from sagaplan.planner.offer import OfferedTools
from sagaplan.planner.reply_parser import UnreadableReply, read_object

T = TypeVar("T")

MAX_DRAFTS = 3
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


async def ask_with_repair(
    model: Model,
    meter: Meter,
    offered: OfferedTools,
    *,
    purpose: Purpose,
    prompt: Message,
    reply_format: Callable[[list[str]], Format],
    validate: Callable[[dict[str, Any]], T],
) -> tuple[T, int]:
    """Ask until `validate` accepts a reply. Return its result and the number of drafts that it took."""
    messages = [prompts.system(offered), prompt]
    for draft in range(1, MAX_DRAFTS + 1):
        reply = await model.ask(Request(purpose, messages, reply_format(list(offered.shown))), meter)
        try:
            return await asyncio.to_thread(_parse_and_validate, validate, reply), draft
        except UnusableReply as unusable:
            rejection = unusable
        more_tools = (
            []
            if rejection.code == "UNSUPPORTED_ANSWER"
            else await asyncio.to_thread(offered.widen, reply.text)
        )
        if rejection.final or not (rejection.problems or more_tools):
            break
        # The earlier messages are not changed, so that the provider's prompt cache stays valid.
        messages = [
            *messages,
            {name: value for name, value in reply.message.items() if name != "tool_calls"}
            | {"content": reply.text or "(no reply)"},
            prompts.user(
                prompts.section("Problems", *(f"- {problem}" for problem in rejection.problems)),
                prompts.section("More tools", prompts.listing(more_tools)),
                "Reply again, with the whole JSON object.",
            ),
        ]
    raise rejection.error(reply, draft)


def _parse_and_validate(validate: Callable[[dict[str, Any]], T], reply: Reply) -> T:
    try:
        fields = read_object(reply.text)
    except (UnreadableReply, OverLimit) as error:
        raise UnusableReply([Problem(code=error.code, path="", message=error.message)]) from None
    return validate(fields)
