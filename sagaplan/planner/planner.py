"""The planner's entry points: a goal's first plan, a decision during a run, and a task's next turn."""

import asyncio
import inspect
import logging
from pathlib import Path
from typing import Any

from sagaplan.engine.commands import CallPlanner
from sagaplan.engine.state import RunOptions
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
from sagaplan.planner.drafting import DraftResult, Goal
from sagaplan.planner.formats import decision_format, plan_format
from sagaplan.planner.offer import OfferedTools, tools_in
from sagaplan.planner.playbooks import Playbooks, read_slots
from sagaplan.planner.progress import Progress
from sagaplan.planner.repair import Conversation
from sagaplan.planner.situation import Situation
from sagaplan.planner.tool_selection import Catalogue
from sagaplan.tools.context import Context, deps_for
from sagaplan.tools.program_loop import AsyncCall, on_program_loop
from sagaplan.tools.toolbox import Toolbox

_log = logging.getLogger(__name__)

_MAX_EXAMPLES = 2
_MAX_PLAYBOOKS = 20
_MAX_PASSAGES = 3
_SEARCH_SECONDS = 20.0
_DEFAULT_OPTIONS = RunOptions()


class Planner:
    def __init__(
        self, tools: Toolbox, *, playbooks: Path | None = None, model: ModelSettings | None = None
    ) -> None:
        self.settings = model or ModelSettings.load()
        self._tools = tools
        self.playbooks = Playbooks(playbooks)
        self._model = Model(self.settings)
        self._catalogue = Catalogue({})

    async def close(self) -> None:
        await self._model.close()

    async def draft(self, goal: Goal, meter: Meter, *, search: bool = True) -> DraftResult:
        """Return a checked plan: the playbook that matches the goal, or else the model's.

        The only tool that this may run is `search_knowledge`, and `search=False` forbids that too.
        """
        if matched := await asyncio.to_thread(self._from_playbook, goal):
            return matched
        try:
            self.settings.require()
        except SetupError as error:
            explanation = await asyncio.to_thread(self.playbooks.explain_miss, goal.text)
            raise SetupError("\n".join([*explanation, error.message]), code=error.code) from None
        offered = await asyncio.to_thread(self._offer_tools, goal)
        examples = await asyncio.to_thread(self._examples, goal, offered)
        passages = await self._search_knowledge(goal) if search else []
        tokens = self.settings.context_tokens
        (plan, inputs), drafts = await Conversation(
            "plan",
            offered,
            self._tools.instructions,
            await asyncio.to_thread(drafting.build_prompt, goal, examples, passages, tokens),
            plan_format(),
            lambda reply: drafting.validate_draft(reply, goal, offered.usable, self.playbooks.folder),
        ).hold(self._model, meter)
        return DraftResult(plan, inputs, "model", drafts)

    async def replan(
        self, goal: Goal, progress: Progress, command: CallPlanner, meter: Meter
    ) -> replanning.ReplanDecision:
        """Ask the model what the run should do next.

        If it gives up, raise an error with the code `GAVE_UP`.
        """
        offered = await asyncio.to_thread(self._offer_tools, goal)
        offered.add(tools_in(progress.plan))
        if command.reason == "failure":
            await asyncio.to_thread(offered.widen, command.failure.message if command.failure else "")
        # A plan that the model drafted has the goal's text, and was drafted with these passages in sight.
        passages = await self._search_knowledge(goal) if progress.plan.goal == goal.text else []
        tokens = self.settings.context_tokens
        validator = replanning.DecisionValidator(
            goal, progress, command, self._tools, offered.usable, self.playbooks.folder, passages
        )
        decision, _ = await Conversation(
            "replan",
            offered,
            self._tools.instructions,
            await asyncio.to_thread(replanning.build_prompt, goal, progress, command, passages, tokens),
            decision_format(replanning.allowed_actions(command)),
            validator,
            lambda expressions: validator.show_values(expressions, tokens),
        ).hold(self._model, meter)
        return decision

    async def run_task_turn(
        self,
        task: tasks.Task,
        transcript: tasks.Transcript,
        meter: Meter,
        *,
        turn: int,
        last: bool,
        options: RunOptions = _DEFAULT_OPTIONS,
    ) -> tasks.TaskTurn:
        """Run one turn of a task, which is one model call."""
        request = await asyncio.to_thread(tasks.build_request, task, transcript, self.settings.context_tokens)
        situation = Situation(options.timezone, options.budget)
        request = situation.added_to_task(request, options.actor, self._tools.instructions)
        reply = await self._model.ask(request, meter)
        return await asyncio.to_thread(tasks.read_turn, task, transcript, reply, turn, last)

    def _offer_tools(self, goal: Goal) -> OfferedTools:
        if (specs := self._tools.specs()) != self._catalogue.specs:
            self._catalogue = Catalogue(specs)
        offered = OfferedTools(self._catalogue, goal.actor, goal.query(), self.settings.tools_shown)
        for playbook in self.playbooks.described(goal.query()):
            # A playbook is left out if it names a tool that the actor may not use, or cannot be a block.
            report = check(playbook.plan, offered.usable, playbooks=self.playbooks.folder)
            if report.ok and playbook.plan.steps and not any(step.reflect for step in playbook.plan.steps):
                offered.playbooks[playbook.name] = report.accepted()
            if len(offered.playbooks) == _MAX_PLAYBOOKS:
                break
        return offered

    def _from_playbook(self, goal: Goal) -> DraftResult | None:
        for playbook, slots in self.playbooks.matching(goal.text):
            report = check(
                playbook.plan,
                self._tools.specs(),
                actor=goal.actor,
                review=goal.review,
                playbooks=self.playbooks.folder,
            )
            if report.problems:
                raise InvalidPlan(report.problems, f"The playbook {playbook.name!r}, which matches the goal,")
            plan = report.accepted()
            if (filled := read_slots(plan, slots)) is not None:
                return DraftResult(
                    plan, bind_inputs(plan, filled | dict(goal.inputs)), f"playbook:{playbook.name}"
                )
        return None

    def _examples(self, goal: Goal, offered: OfferedTools) -> list[Plan]:
        """Choose related playbooks to show the model as examples, and add their tools to those it is shown.

        A playbook is left out if it names a tool that the actor may not use.
        """
        examples: list[Plan] = []
        for playbook in self.playbooks.related(goal.text):
            fits = count_tokens(compact(playbook.plan.document())) <= self.settings.context_tokens // 8
            if (
                len(examples) < _MAX_EXAMPLES
                and fits
                and check(playbook.plan, offered.usable, playbooks=self.playbooks.folder).ok
            ):
                examples.append(playbook.plan)
                offered.add(tools_in(playbook.plan))
        return examples

    async def _search_knowledge(self, goal: Goal) -> list[dict[str, Any]]:
        """Return passages about the goal, if `search_knowledge` is a plain read that the actor may use."""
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
                args = tool.parameters.complete({"query": goal.text[:1000], "limit": _MAX_PASSAGES})
                ctx = Context(
                    run_id="",
                    step_id="plan",
                    idempotency_key="",
                    args=args,
                    actor=goal.actor,
                    deps=deps_for(tool.name),
                )
                found = await asyncio.to_thread(tool.call_job(ctx))
                if inspect.isawaitable(search := found):
                    found = await on_program_loop(lambda: search, AsyncCall(f"the tool {tool.name!r}"))
                hits = tool.returns.dump(found)
            return [{name: hit[name] for name in ("id", "source", "text")} for hit in hits[:_MAX_PASSAGES]]
        except Exception as error:
            _log.warning("Planning without the knowledge base: search_knowledge failed with %r", error)
            return []
