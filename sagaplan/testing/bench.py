"""Runs a user's plans on real Temporal, with failures injected into their tools."""

import asyncio
import functools
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack
from uuid import uuid4

from sagaplan.engine.decisions import is_among
from sagaplan.engine.ids import CallPath
from sagaplan.errors import BadInput, ToolError
from sagaplan.plan.model import Plan
from sagaplan.plan.policy import AttemptPolicy, Policy
from sagaplan.plan.problems import did_you_mean
from sagaplan.settings import Settings
from sagaplan.starter import Client, Run, StartOptions
from sagaplan.store.views import RequestView, RunView
from sagaplan.testing.injection import Fault, wrap_job
from sagaplan.testing.model import ScriptedModel
from sagaplan.tools.context import Context
from sagaplan.tools.functions import Job
from sagaplan.tools.tool import Tool
from sagaplan.tools.toolbox import Toolbox
from sagaplan.worker import Worker

_RETRY_DELAY_SECONDS = 0.01


@dataclass(frozen=True)
class Attempted:
    """One attempt of a tool or a compensation, whether or not a failure was injected into it."""

    name: str
    step: str
    args: dict[str, Any]
    idempotency_key: str


class Bench:
    """Runs plans in a test. The `saga` fixture provides one."""

    def __init__(self, settings: Settings, model: ScriptedModel) -> None:
        self.model = model
        self.attempts: list[Attempted] = []
        # A test's tools must not hand out the address of a real server.
        self._settings = settings.model_copy(update={"callback_url": "http://sagaplan.invalid"})
        self._faults: dict[tuple[str, str | None], Fault] = {}
        """By the name of a tool or a compensation, and the step to which the fault is confined."""
        self._lock = threading.Lock()

    @property
    def calls(self) -> list[str]:
        """The names in `attempts`, in order."""
        return [attempt.name for attempt in self.attempts]

    def fail(
        self, name: str, error: Exception | None = None, *, times: int | None = None, step: str | None = None
    ) -> None:
        """Make a tool or a compensation raise instead of running: always, or on its next `times` attempts.

        The default error is `ToolError(retry=True)`, which says that the attempt had no effect. With
        `step`, such as `people[3]`, only the calls of that step or item, or inside it, fail.
        """
        self._faults[name, step] = Fault(
            before=error or ToolError("Injected failure.", retry=True), times=times
        )

    def lose_reply(self, name: str, *, times: int | None = None, step: str | None = None) -> None:
        """Let a tool or a compensation run and then raise, so it takes effect but its outcome is unknown."""
        self._faults[name, step] = Fault(after=ConnectionError("Injected loss of the reply."), times=times)

    def stub(self, name: str, result: Any = None, *, step: str | None = None) -> None:
        """Return this result instead of running the tool or compensation."""
        self._faults[name, step] = Fault(stubbed=True, result=result)

    def run(
        self,
        goal: str | Plan | Mapping[str, Any],
        tools: Toolbox,
        *,
        approve: bool | Callable[[RequestView], bool] | None = None,
        answers: Mapping[str, Any] | None = None,
        callbacks: Mapping[str, Any] | None = None,
        playbooks: str | Path | None = None,
        **options: Unpack[StartOptions],
    ) -> RunView:
        """Run a goal or a plan until it ends, or until it waits for input that the test does not supply.

        `approve` decides every approval, and `answers` maps the ids of `ask` steps to their answers.
        `callbacks` maps the ids of `receive` steps to the values that they are sent once they wait.
        """
        goal_or_plan = (
            goal if isinstance(goal, str | Plan) else tools.check(goal, playbooks=playbooks).accepted()
        )
        instrumented = self._instrument_toolbox(tools)

        async def work() -> RunView:
            async with (
                await Client.connect(instrumented, playbooks=playbooks, settings=self._settings) as client,
                Worker(instrumented, playbooks=playbooks, grace=0, settings=self._settings),
            ):
                return await _respond_to_requests(
                    await client.start(goal_or_plan, **options), approve, answers or {}, callbacks or {}
                )

        # The run gets its own thread, so that this method can also be called from an async test.
        pool = ThreadPoolExecutor(1)
        try:
            return pool.submit(asyncio.run, work()).result()
        finally:
            pool.shutdown(wait=False)

    def _instrument_toolbox(self, tools: Toolbox) -> Toolbox:
        """Copy the toolbox onto its own queue, with tools that record attempts and inject the faults."""
        compensations = [tool.spec.policy.undo.name for tool in tools if tool.spec.policy.undo]
        known = [*(tool.name for tool in tools), *compensations]
        for name in {name for name, _ in self._faults} - set(known):
            raise BadInput(f"No tool or compensation is named {name!r}.{did_you_mean(name, known)}")
        instrumented = Toolbox(f"test-{uuid4().hex}").include(tools)
        instrumented._tools = {tool.name: self._instrument_tool(tool) for tool in tools}
        return instrumented

    def _instrument_tool(self, tool: Tool[..., Any]) -> Tool[..., Any]:
        clone, compensation = copy(tool), tool.spec.policy.undo
        clone.spec = tool.spec.model_copy(update={"policy": _policy_for_tests(tool.spec.policy)})
        vars(clone)["call_job"] = lambda ctx, keywords=None: self._instrument_job(
            tool.name, ctx, tool.call_job(ctx, keywords)
        )
        if compensation:
            vars(clone)["undo_job"] = lambda ctx, result, vault=None: self._instrument_job(
                compensation.name, ctx, tool.undo_job(ctx, result, vault)
            )
        return clone

    def _instrument_job(self, name: str, ctx: Context, job: Job | None) -> Job | None:
        return job and wrap_job(job, functools.partial(self._begin_attempt, name, ctx))

    def _begin_attempt(self, name: str, ctx: Context) -> Fault:
        with self._lock:
            self.attempts.append(Attempted(name, ctx.step_id, ctx.args, ctx.idempotency_key))
            around = CallPath.parse(ctx.step_id).ancestry
            steps = [*(step for path in around for step in _names_of(path)), None]
            faults = (self._faults[name, step] for step in steps if (name, step) in self._faults)
            return next(faults, Fault()).consume()


def _names_of(path: CallPath) -> list[str]:
    """The names by which a test may mean a call, the most exact first."""
    return [path.id, (path.task or path).id, path.step_id, path.name_in_plan]


def _key_for(call: str, given: Mapping[str, Any]) -> str | None:
    return next((name for name in _names_of(CallPath.parse(call)) if name in given), None)


def _policy_for_tests(policy: Policy) -> Policy:
    """Return the policy with very short retry delays, and without the tool's own queue."""

    def with_short_delays(attempt_policy: AttemptPolicy) -> AttemptPolicy:
        return attempt_policy.model_copy(
            update={"delay": _RETRY_DELAY_SECONDS, "max_delay": _RETRY_DELAY_SECONDS}
        )

    compensation = policy.undo and policy.undo.model_copy(
        update={"attempt_policy": with_short_delays(policy.undo.attempt_policy)}
    )
    return policy.model_copy(
        update={
            "queue": None,
            "attempt_policy": with_short_delays(policy.attempt_policy),
            "undo": compensation,
        }
    )


async def _respond_to_requests(
    run: Run,
    approve: bool | Callable[[RequestView], bool] | None,
    answers: Mapping[str, Any],
    callbacks: Mapping[str, Any],
) -> RunView:
    """Answer questions, send values and decide approvals until the run ends or waits for something else."""
    sent: set[str] = set()

    def listening(view: RunView) -> list[str]:
        return [step.id for step in view.steps if step.awaits == "callback" and step.id not in sent]

    def needs_input(view: RunView) -> bool:
        return bool(view.approvals or view.questions or view.attention or listening(view))

    while not (view := await run._until_idle(needs_input)).ended:
        questions = ((one, key) for one in view.questions if (key := _key_for(one.step, answers)))
        if values := {call: callbacks[key] for call in listening(view) if (key := _key_for(call, callbacks))}:
            for call, value in values.items():
                await run.send(call, value)
            sent.update(values)
        elif found := next(questions, None):
            question, key = found
            await run.answer(
                question.request, answers[key], by=next(iter(question.by), "tester"), roles=question.roles
            )
        elif view.approvals and approve is not None:
            request = view.approvals[0]
            approved = approve(request) if callable(approve) else approve
            decide = run.approve if approved else run.reject
            await decide(request.request, by=_voter(request), roles=request.roles)
        else:
            break
    return view


def _voter(request: RequestView) -> str:
    """The name of someone who may decide, and has not voted yet."""
    requester = [request.requester] if "requester" in request.roles else []
    names = request.by or [*requester, f"tester-{len(request.votes) + 1}"]
    return next(name for name in names if not is_among(name, [*request.votes, *request.barred]))
