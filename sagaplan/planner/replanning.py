"""Consulting the model in mid-run: go on, change course, answer or give up."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sagaplan.engine.commands import CallPlanner
from sagaplan.errors import SagaplanError
from sagaplan.llm.context import as_data, cut, share
from sagaplan.llm.exchange import Message
from sagaplan.plan.expr.references import as_text
from sagaplan.plan.jsondata import shorten
from sagaplan.plan.model import Plan
from sagaplan.plan.policy import ToolSpec
from sagaplan.plan.problems import Problem
from sagaplan.planner import prompts
from sagaplan.planner.drafting import Goal
from sagaplan.planner.evidence import documents_in, read_citations
from sagaplan.planner.progress import Progress
from sagaplan.planner.repair import UnusableReply
from sagaplan.planner.revisions import revise
from sagaplan.tools.toolbox import Toolbox

_OCCASIONS = {
    "failure": "A step has failed, after its retries. Find another way, or give up.",
    "reflect": "Look at what the steps have found, and decide whether the rest of the plan still fits.",
    "end": "The plan has run to its end. Answer the goal, or add the steps that are still needed.",
}
_REJECTED = "A person has rejected the steps not yet started. Write others, or give up."
_NO_REVISION = "No more steps can be added: the revisions are spent. Never present unfinished work as done."


@dataclass(frozen=True)
class Verdict:
    action: Literal["continue", "replan", "respond"]
    plan: Plan | None = None
    """The whole plan: the started steps unchanged, then the new ones."""
    result: dict[str, Any] | None = None


def allowed(consult: CallPlanner) -> list[str]:
    open_ = {
        "continue": consult.reason == "reflect" and not consult.feedback,
        "replan": consult.may_replan,
        "respond": consult.may_respond,
        "give_up": True,
    }
    return [action for action, is_open in open_.items() if is_open]


def question(goal: Goal, progress: Progress, consult: CallPlanner, tokens: int) -> Message:
    plan, started = progress.plan.document(), set(consult.started)
    rest = {
        "steps": [step for step in plan["steps"] if step["id"] not in started],
        "result": plan.get("result"),
    }
    standing = [{"id": call.id, "tool": call.tool, "args": call.args} for call in progress.standing]

    def data(title: str, value: Any) -> str:
        return prompts.section(title, as_data(cut(value, tokens // 8)) if value else "")

    return prompts.user(
        *goal.sections(tokens // 8),
        prompts.section("The plan's reasoning", shorten(progress.plan.reasoning or "", 2000)),
        prompts.section("Steps so far", *map(as_data, share(_account(progress, started), tokens // 2))),
        data("Writes that stand", standing),
        data("What people decided", list(progress.people)),
        data("The failure", consult.failure and consult.failure.model_dump(exclude_defaults=True)),
        prompts.section(
            "Not yet started", cut(rest, tokens // 4) if rest["steps"] or rest["result"] else "Nothing."
        ),
        _REJECTED if consult.feedback else _OCCASIONS[consult.reason],
        "" if consult.may_replan else _NO_REVISION,
        prompts.actions(allowed(consult)),
    )


def _account(progress: Progress, started: Collection[str]) -> list[dict[str, Any]]:
    entries: dict[str, dict[str, Any]] = {}
    for step in progress.plan.steps:
        if step.id in started:
            entries[step.id] = step.model_dump(mode="json", exclude_defaults=True)
    items: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for call in progress.calls:
        seen = {"status": call.status, "tool": call.tool, "args": call.args, "error": call.error}
        seen = {key: value for key, value in seen.items() if value}
        seen |= {"result": call.result} if call.status == "done" else {}
        if call.id in entries:
            entries[call.id] |= seen
        else:
            items[call.step].append({"id": call.id} | seen)
    for name, entry in entries.items():
        if items[name] and "result" not in entry:
            # Failures go first, because a cut takes the end of a list.
            entry["items"] = sorted(items[name], key=lambda item: "error" not in item)
    return list(entries.values())


@dataclass
class Judge:
    goal: Goal
    progress: Progress
    consult: CallPlanner
    tools: Toolbox
    usable: Mapping[str, ToolSpec]
    _miscited: bool = False

    def __call__(self, reply: dict[str, Any]) -> Verdict:
        implied = "replan" if reply.get("steps") else "respond" if "answer" in reply else None
        # The rules, which a draft shares, teach `"give_up": TEXT`.
        implied = implied or ("give_up" if reply.get("give_up") else None)
        action = str(reply.get("action", implied)).strip().lower()
        if action == "give_up" or (action == "respond" and not self.consult.may_respond):
            said = (reply.get(key) for key in ("reason", "give_up", "answer", "reasoning"))
            why = next(filter(None, said), "it gave no reason")
            raise SagaplanError(f"The model gave up: {shorten(as_text(why), 1000)}", code="GAVE_UP")
        if action == "respond":
            return Verdict("respond", result=self._answer(reply))
        if action == "replan" and not self.consult.may_replan:
            raise SagaplanError(
                "The model needs another revision of the plan, and the budget's revisions are spent.",
                code="BUDGET",
                details={"budget": "revisions"},
            )
        if action == "replan":
            plan = revise(reply, self.goal, self.progress, self.consult.started, self.tools, self.usable)
            return Verdict("replan", plan)
        if action == "continue" and self.consult.reason != "failure" and not self.consult.feedback:
            return Verdict("continue")
        message = f"{action!r:.60} is no answer here. Choose one of: {', '.join(allowed(self.consult))}."
        raise UnusableReply([Problem(code="INVALID_PLAN", path="action", message=message)])

    def _answer(self, reply: dict[str, Any]) -> dict[str, Any]:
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
            final, self._miscited = self._miscited, True
            raise UnusableReply(
                [Problem(code="UNSUPPORTED_ANSWER", path="citations", message=message)],
                "UNSUPPORTED_ANSWER",
                "The model's answer cites evidence that the run does not have, so it is withheld.",
                final=final,
            )
        return {"answer": answer, "citations": citations}

    def _citable(self) -> dict[str, None]:
        done = [call for call in self.progress.calls if call.status == "done"]
        # A task's result is the model's own writing, so an id in it proves nothing.
        tasks = {step.id for step in self.progress.plan.steps if step.kind == "task"}
        results: Sequence[Any] = [call.result for call in done if call.step not in tasks]
        documents = documents_in([*results, *self.progress.task_results])
        return dict.fromkeys([*(call.id for call in done), *sorted(documents)])
