"""The front of the planner: a goal's first plan, a ruling in mid-run, and a task's next turn."""

import asyncio
import inspect
import logging
from pathlib import Path
from typing import Any

from sagaplan.engine.commands import CallPlanner
from sagaplan.errors import SetupError
from sagaplan.llm.client import Model
from sagaplan.llm.context import compact, count_tokens
from sagaplan.llm.exchange import Meter
from sagaplan.llm.settings import ModelSettings
from sagaplan.plan.check import check
from sagaplan.plan.check.inputs import bind_inputs
from sagaplan.plan.model import Plan
from sagaplan.plan.problems import InvalidPlan
from sagaplan.planner import drafting, replanning, tasks
from sagaplan.planner.drafting import Drafted, Goal
from sagaplan.planner.formats import decision_format, plan_format
from sagaplan.planner.offer import Offer, tools_in
from sagaplan.planner.playbooks import Playbooks, read_slots
from sagaplan.planner.progress import Progress
from sagaplan.planner.repair import converse
from sagaplan.planner.tool_selection import Catalogue
from sagaplan.tools.context import Context
from sagaplan.tools.toolbox import Toolbox

_log = logging.getLogger(__name__)

_EXAMPLES = 2
_PASSAGES = 3
_SEARCH_SECONDS = 20.0


class Planner:
    def __init__(
        self, tools: Toolbox, *, playbooks: Path | None = None, model: ModelSettings | None = None
    ) -> None:
        self.settings = model or ModelSettings.load()
        self._tools = tools
        self._playbooks = Playbooks(playbooks)
        self._model = Model(self.settings)
        self._catalogue = Catalogue({})

    async def close(self) -> None:
        await self._model.close()

    async def draft(self, goal: Goal, meter: Meter, *, search: bool = True) -> Drafted:
        """Return a checked plan: the playbook that matches the goal, or else the model's.

        The only tool that this may run is `search_knowledge`, and `search=False` forbids that too.
        """
        if matched := await asyncio.to_thread(self._from_playbook, goal):
            return matched
        try:
            self.settings.require()
        except SetupError as error:
            miss = await asyncio.to_thread(self._playbooks.explain_miss, goal.text)
            raise SetupError("\n".join([*miss, error.message]), code=error.code) from None
        offer = await asyncio.to_thread(self._offer, goal)
        examples = await asyncio.to_thread(self._examples, goal, offer)
        passages = await self._passages(goal) if search else []
        (plan, inputs), drafts = await converse(
            self._model,
            meter,
            offer,
            purpose="plan",
            question=drafting.question(goal, examples, passages, self.settings.context_tokens),
            shape=plan_format,
            judge=lambda reply: drafting.judge_draft(reply, goal, offer.usable),
        )
        return Drafted(plan, inputs, "model", drafts)

    async def replan(
        self, goal: Goal, progress: Progress, consult: CallPlanner, meter: Meter
    ) -> replanning.Verdict:
        """Ask what to do next. Giving up is raised, as `GAVE_UP`."""
        offer = await asyncio.to_thread(self._offer, goal)
        offer.add(tools_in(progress.plan))
        if consult.reason == "failure":
            await asyncio.to_thread(offer.widen, consult.failure.message if consult.failure else "")
        room = self.settings.context_tokens
        verdict, _ = await converse(
            self._model,
            meter,
            offer,
            purpose="replan",
            question=await asyncio.to_thread(replanning.question, goal, progress, consult, room),
            shape=lambda names: decision_format(names, replanning.allowed(consult)),
            judge=replanning.Judge(goal, progress, consult, self._tools, offer.usable),
        )
        return verdict

    async def think(
        self, task: tasks.Task, transcript: tasks.Transcript, meter: Meter, *, turn: int, last: bool
    ) -> tasks.TaskTurn:
        """Make one model call of a task."""
        request = await asyncio.to_thread(tasks.request, task, transcript, self.settings.context_tokens)
        reply = await self._model.ask(request, meter)
        return await asyncio.to_thread(tasks.read_turn, task, transcript, reply, turn, last)

    def _offer(self, goal: Goal) -> Offer:
        if (specs := self._tools.specs()) != self._catalogue.specs:
            self._catalogue = Catalogue(specs)
        return Offer(self._catalogue, goal.actor, goal.query(), self.settings.tools_shown)

    def _from_playbook(self, goal: Goal) -> Drafted | None:
        for playbook, slots in self._playbooks.matching(goal.text):
            report = check(playbook.plan, self._tools.specs(), actor=goal.actor, review=goal.review)
            if report.problems:
                raise InvalidPlan(report.problems, f"The playbook {playbook.name!r}, which matches the goal,")
            plan = report.accepted()
            if (filled := read_slots(plan, slots)) is not None:
                return Drafted(
                    plan, bind_inputs(plan, filled | dict(goal.inputs)), f"playbook:{playbook.name}"
                )
        return None

    def _examples(self, goal: Goal, offer: Offer) -> list[Plan]:
        """A playbook that names a tool that the actor may not use is not shown either."""
        examples: list[Plan] = []
        for playbook in self._playbooks.related(goal.text):
            fits = count_tokens(compact(playbook.plan.document())) <= self.settings.context_tokens // 8
            if len(examples) < _EXAMPLES and fits and check(playbook.plan, offer.usable).ok:
                examples.append(playbook.plan)
                offer.add(tools_in(playbook.plan))
        return examples

    async def _passages(self, goal: Goal) -> list[dict[str, Any]]:
        tool = self._tools.get("search_knowledge")
        if tool is None:
            return []
        policy = tool.spec.policy
        if (
            policy.writes
            or policy.gate
            or policy.requires
            or policy.prepares
            or not goal.actor.may_use(policy)
        ):
            return []
        try:
            async with asyncio.timeout(min(policy.attempt_policy.timeout, _SEARCH_SECONDS)):
                args = tool.parameters.complete({"query": goal.text[:1000], "limit": _PASSAGES})
                ctx = Context(run_id="", step_id="plan", idempotency_key="", args=args, actor=goal.actor)
                found = await asyncio.to_thread(tool.call_job(ctx))
                hits = tool.returns.dump(await found if inspect.isawaitable(found) else found)
            return [{name: hit[name] for name in ("id", "source", "text")} for hit in hits[:_PASSAGES]]
        except Exception as error:
            _log.warning("Planning without the knowledge base: search_knowledge failed with %r", error)
            return []
