"""Builds the prompt for a goal's first plan, and validates the model's reply."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sagaplan.llm.context import as_data, compact, cut, share
from sagaplan.llm.exchange import Message
from sagaplan.plan.check import check
from sagaplan.plan.check.inputs import bind_inputs
from sagaplan.plan.jsondata import shorten
from sagaplan.plan.model import Plan
from sagaplan.plan.policy import Actor, ToolSpec
from sagaplan.plan.problems import InvalidPlan
from sagaplan.plan.sealed import has_sealed, is_sealed
from sagaplan.planner import prompts
from sagaplan.planner.outlines import outline, size_in_tokens
from sagaplan.planner.repair import UnusableReply
from sagaplan.planner.situation import Situation

_IGNORED_KEYS = ("on_failure", "matches", "action", "give_up")
"""`on_failure` is the caller's choice, and the other keys are not part of a plan that a model writes."""
_LARGE_INPUTS = "The inputs are too large to show. Expressions read all of them, so compute over them."
_SECRETS = "Asterisks stand for a secret. Pass it as ${inputs.NAME}, whole, and only to a password parameter."


@dataclass(frozen=True)
class Goal:
    text: str
    actor: Actor = field(default_factory=Actor)
    inputs: Mapping[str, Any] = field(default_factory=dict)
    review: bool = False
    earlier: Sequence[Mapping[str, Any]] = ()
    """The runs that this one follows, oldest first, each with its goal, status and results."""
    rejected: tuple[Mapping[str, Any], str] | None = None
    """The plan that a person rejected, and their reason."""
    situation: Situation = field(default_factory=Situation)

    def query(self) -> str:
        """Return the text to search for tools with.

        It includes the latest earlier goals, because a follow-up such as "now stop it" suggests no tool.
        """
        return "\n".join([self.text, *(str(run.get("goal") or "") for run in self.earlier[-2:])])

    def sections(self, passages: Sequence[Any], tokens: int) -> list[str]:
        """Return the sections of a prompt that describe the goal, with its data cut to a token budget."""
        given = dict(self.inputs)
        inputs = [as_data(compact(given))] if given else []
        if size_in_tokens(given) > tokens:
            inputs = [as_data(compact(outline(given, tokens))), _LARGE_INPUTS]
        inputs += [_SECRETS] if has_sealed(given) else []
        return [
            prompts.section("From the knowledge base", *map(as_data, share(passages, tokens // 2))),
            prompts.section("Earlier runs in this conversation", *map(as_data, share(self.earlier, tokens))),
            prompts.section("Inputs", *inputs),
            prompts.section("Goal", self.text),
        ]


@dataclass(frozen=True)
class DraftResult:
    """A checked first plan and the inputs to run it with."""

    plan: Plan
    inputs: dict[str, Any]
    """The inputs, including their defaults and, for a playbook, the values taken from the goal."""
    source: str
    """`model` or `playbook:NAME`."""
    drafts: int = 0


def build_prompt(goal: Goal, examples: Sequence[Plan], passages: Sequence[Any], tokens: int) -> Message:
    shown = (
        {key: value for key, value in prompts.spelled(plan).items() if key not in _IGNORED_KEYS}
        | {"goal": plan.goal or next(iter(plan.matches), None)}
        for plan in examples
    )
    rejected = []
    if goal.rejected:
        plan, reason = goal.rejected
        rejected = [cut(prompts.spelled(Plan.model_validate(plan)), tokens // 4), f"Why: {reason}"]
    return prompts.user(
        prompts.section("Plans written for related goals", *map(compact, shown)),
        *goal.sections(passages, tokens // 4),
        prompts.section("A plan that a person rejected", *rejected),
        goal.situation.for_planning(goal.actor),
        "Reply with the plan, as JSON.",
    )


def validate_draft(
    reply: dict[str, Any], goal: Goal, tools: Mapping[str, ToolSpec], playbooks: Path | None
) -> tuple[Plan, dict[str, Any]]:
    """Check the model's draft. Return the plan and its bound inputs, or raise UnusableReply."""
    if not reply.get("steps") and (reply.get("give_up") or reply.get("action") == "give_up"):
        why = shorten(str(reply.get("give_up") or reply.get("reason") or "it gave no reason"), 1000)
        raise UnusableReply(
            [], "GAVE_UP", f"The model found no way to reach the goal with these tools: {why}"
        )
    draft = {key: value for key, value in reply.items() if key not in _IGNORED_KEYS} | {"goal": goal.text}
    if isinstance(declared := draft.get("inputs", {}), dict):
        draft["inputs"] = declared | {
            name: {"secret": True} if is_sealed(value) else {} for name, value in goal.inputs.items()
        }
    try:
        plan = check(draft, tools, actor=goal.actor, review=goal.review, playbooks=playbooks).accepted()
        return plan, bind_inputs(plan, goal.inputs)
    except InvalidPlan as invalid:
        raise UnusableReply(invalid.problems) from None
