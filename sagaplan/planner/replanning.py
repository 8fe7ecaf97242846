"""Asks the model, during a run, whether to continue, revise the plan, answer or give up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from sagaplan.engine.commands import CallPlanner
from sagaplan.engine.ids import CallPath
from sagaplan.errors import SagaplanError
from sagaplan.llm.context import as_data, compact, cut, share
from sagaplan.llm.exchange import Message
from sagaplan.plan.checked import CheckedPlan
from sagaplan.plan.expr.references import as_text, references_in
from sagaplan.plan.jsondata import shorten
from sagaplan.plan.model import Plan
from sagaplan.plan.parts import names_in
from sagaplan.plan.policy import ToolSpec
from sagaplan.plan.problems import Problem
from sagaplan.planner import history, prompts, rules
from sagaplan.planner.computing import compute
from sagaplan.planner.drafting import Goal
from sagaplan.planner.evidence import documents_in, read_citations
from sagaplan.planner.outlines import outline, size_in_tokens
from sagaplan.planner.progress import Progress
from sagaplan.planner.repair import UnusableReply
from sagaplan.planner.revisions import revise
from sagaplan.tools.toolbox import Toolbox

_INSTRUCTIONS_BY_REASON = {
    "failure": "A step has failed, after its retries. Find another way, or give up.",
    "reflect": "Look at what the steps have found, and decide whether the rest of the plan still fits.",
    "outdated": (
        "The run was rolled back, and its earlier steps have run again with new results. The steps not yet "
        "started were written for the old results. Write them again for the new ones, or give up."
    ),
    "end": "No steps remain. If an action that the goal asks for is not done, add steps. Otherwise answer.",
}
_STOPPED_TO_LOOK = (
    "The plan stopped at {} so that you could see the result and plan on, and it has no further steps. Add "
    "those that the goal still needs. Answer only if every action that it asks for is done, or is not due."
)
_FELL_BACK = "A fallback's result is a substitute for what its step was to give. An answer must say so."
_MAX_VALUES_SHOWN = 10
_REJECTED = "A person has rejected the steps not yet started. Write others, or give up."
_LEFT_OUT = (
    "The items that were left out are not done, and are not in their step's result. An answer must say so."
)
_NO_REVISION = "No more steps can be added: the revisions are spent. Never present unfinished work as done."


@dataclass(frozen=True)
class ReplanDecision:
    """What the model decided. Giving up is raised as an error instead."""

    action: Literal["continue", "replan", "respond"]
    plan: Plan | None = None
    """The complete revised plan: the started steps, unchanged, followed by the new ones."""
    result: dict[str, Any] | None = None
    dropped: Sequence[str] = ()
    """Steps that the model left out, and that stay in `plan` only for what an earlier run finished."""


def allowed_actions(command: CallPlanner) -> list[str]:
    availability = {
        "continue": command.reason == "reflect" and not command.feedback,
        "replan": command.may_replan,
        "respond": command.may_respond,
        "give_up": True,
    }
    return [action for action, available in availability.items() if available]


def build_prompt(
    goal: Goal, progress: Progress, command: CallPlanner, passages: Sequence[Any], tokens: int
) -> Message:
    plan, started = prompts.spelled(progress.plan), set(command.started)
    remaining = {
        "steps": [step for step in plan["steps"] if step["id"] not in started],
        "result": plan.get("result"),
    }
    so_far = history.steps_so_far(plan["steps"], progress, started, tokens)
    standing = [{"id": call.id, "tool": call.tool, "args": call.args} for call in progress.standing]
    left_out = [
        {"id": call.id, "args": call.args, "error": call.error} for call in progress.calls if call.left_out
    ]
    fallbacks = history.fallbacks_used(progress)

    def data_section(title: str, value: Any, room: int = tokens // 8) -> str:
        return prompts.section(title, as_data(cut(value, room)) if value else "")

    # A way round a failure must leave out each write that stands. Otherwise the steps' results tell enough.
    mends = command.reason in ("failure", "outdated")
    return prompts.user(
        *goal.sections(passages, tokens // 4),
        prompts.section("The plan's reasoning", shorten(progress.plan.reasoning or "", 2000)),
        prompts.section("Steps so far", *map(as_data, share(so_far, tokens // 2))),
        data_section("Fallbacks that were used", fallbacks, tokens // 32),
        data_section("Items that failed and were left out", left_out),
        data_section("Writes that stand", standing, tokens // (8 if mends else 32)),
        data_section("What people decided", list(progress.human_decisions)),
        data_section("The failure", command.failure and command.failure.model_dump(exclude_defaults=True)),
        prompts.section(
            "Not yet started",
            cut(remaining, tokens // 4) if remaining["steps"] or remaining["result"] else "Nothing.",
        ),
        goal.situation.for_planning(goal.actor),
        rules.OUTLINED if any(history.OUTLINE in entry for entry in so_far) else "",
        _FELL_BACK if fallbacks else "",
        _LEFT_OUT if left_out else "",
        _question(progress.plan, command, has_more=bool(remaining["steps"])),
        "" if command.may_replan else _NO_REVISION,
        prompts.actions(allowed_actions(command)),
    )


def _question(plan: Plan, command: CallPlanner, *, has_more: bool) -> str:
    if command.feedback:
        return _REJECTED
    reflects = [step.id for step in plan.steps if step.reflect and step.id in command.reflects]
    if reflects and not has_more and command.reason in ("reflect", "end"):
        return _STOPPED_TO_LOOK.format(", ".join(reflects))
    return _INSTRUCTIONS_BY_REASON[command.reason]


@dataclass
class DecisionValidator:
    """Turns the model's reply into a decision, or raises UnusableReply to have it repaired."""

    goal: Goal
    progress: Progress
    command: CallPlanner
    tools: Toolbox
    usable: Mapping[str, ToolSpec]
    playbooks: Path | None = None
    passages: Sequence[Any] = ()
    _had_bad_citations: bool = False

    def __call__(self, reply: dict[str, Any]) -> ReplanDecision:
        implied = "replan" if reply.get("steps") else "respond" if "answer" in reply else None
        # The system prompt, which is shared with drafting, teaches the form `"give_up": TEXT`.
        implied = implied or ("give_up" if reply.get("give_up") else None)
        action = str(reply.get("action", implied)).strip().lower()
        if action == "give_up" or (action == "respond" and not self.command.may_respond):
            reasons = (reply.get(key) for key in ("reason", "give_up", "answer", "reasoning"))
            why = next(filter(None, reasons), "it gave no reason")
            raise SagaplanError(f"The model gave up: {shorten(as_text(why), 1000)}", code="GAVE_UP")
        if action == "respond":
            return ReplanDecision("respond", result=self._validate_answer(reply))
        if action == "replan" and not self.command.may_replan:
            raise SagaplanError(
                "The model needs another revision of the plan, but the budget's revisions are used up.",
                code="BUDGET",
                details={"budget": "revisions"},
            )
        if action == "replan":
            plan, dropped = revise(
                reply, self.goal, self.progress, self.command.started, self.tools, self.usable, self.playbooks
            )
            return ReplanDecision("replan", plan, dropped=dropped)
        if action == "continue" and self.command.reason in ("reflect", "end") and not self.command.feedback:
            return ReplanDecision("continue")
        message = (
            f"{action!r:.60} is no answer here. Choose one of: {', '.join(allowed_actions(self.command))}."
        )
        raise UnusableReply([Problem(code="INVALID_PLAN", path="action", message=message)])

    def _validate_answer(self, reply: dict[str, Any]) -> dict[str, Any]:
        """Return the answer and its citations. The model gets one chance to correct bad citations."""
        if not (answer := as_text(reply.get("answer", "")).strip()):
            raise UnusableReply(
                [Problem(code="INVALID_PLAN", path="answer", message="Give the answer, as text.")]
            )
        citations, citable = read_citations(reply.get("citations")), self._citable()
        if unseen := [name for name in citations if name not in citable]:
            message = (
                f"The run never saw {shorten(', '.join(map(repr, unseen)), 200)}. Cite only the ids of "
                f"finished steps or of documents in their results: {shorten(', '.join(citable), 1000)}."
            )
            final, self._had_bad_citations = self._had_bad_citations, True
            raise UnusableReply(
                [Problem(code="UNSUPPORTED_ANSWER", path="citations", message=message)],
                "UNSUPPORTED_ANSWER",
                "The model's answer cites evidence that the run does not have, so it is withheld.",
                final=final,
            )
        answered = {"answer": self._filled(answer), "citations": citations}
        if "result" in reply:
            answered["result"] = compute(reply["result"], "result", self.goal, self.progress, self.usable)
        return answered

    def _filled(self, answer: str) -> str:
        """Work out the expressions over steps. An answer that has none may be quoting, as in `${HOME}`."""
        try:
            names = set(names_in(references_in(answer)))
        except SagaplanError:
            return answer
        if names.isdisjoint(step.id for step in self.progress.plan.steps):
            return answer
        return as_text(compute(answer, "answer", self.goal, self.progress, self.usable))

    def show_values(self, expressions: list[str], tokens: int) -> str:
        """Return the section with the values that the model has asked to see, or what is wrong with each."""
        entries, wanted = [], expressions[:_MAX_VALUES_SHOWN]
        room = tokens // 2 // max(1, len(wanted))
        for text in wanted:
            try:
                value = compute(text, "show", self.goal, self.progress, self.usable)
                found = (
                    {"value": value} if size_in_tokens(value) <= room else {"outline": outline(value, room)}
                )
            except UnusableReply as unusable:
                found = {"error": " ".join(problem.message for problem in unusable.problems)}
            entries.append(as_data(compact({"expression": text} | found)))
        if len(expressions) > len(wanted):
            entries.append(f"Only {len(wanted)} values are shown at a time.")
        return prompts.section("Values", *entries)

    def _citable(self) -> dict[str, None]:
        """Return the ids that an answer may cite: the finished calls and the documents in their results."""
        done = [call for call in self.progress.calls if call.status == "done"]
        # The model writes a task's result, and may write a value or a block's result. An id there is not
        # evidence. The calls inside a block count for themselves.
        composed = {
            names
            for names, step, _ in CheckedPlan(self.progress.plan).walk()
            if step.kind in ("task", "value") or step.bodies
        }
        results: Sequence[Any] = [
            call.result for call in done if CallPath.parse(call.id).names not in composed
        ]
        documents = documents_in([*results, *self.progress.task_results, *self.passages])
        return dict.fromkeys([*(call.id for call in done), *sorted(documents)])
