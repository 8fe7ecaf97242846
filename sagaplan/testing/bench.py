"""Running a user's plans on real Temporal, with failures put into their tools."""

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

from sagaplan.errors import BadInput, ToolError
from sagaplan.plan.model import Plan
from sagaplan.plan.policy import AttemptPolicy, Policy
from sagaplan.plan.problems import did_you_mean
from sagaplan.settings import Settings
from sagaplan.starter import Client, Run, StartOptions
from sagaplan.store.views import RequestView, RunView
from sagaplan.testing.injection import Fault, around
from sagaplan.testing.model import ScriptedModel
from sagaplan.tools.context import Context
from sagaplan.tools.tool import Job, Tool
from sagaplan.tools.toolbox import Toolbox
from sagaplan.worker import Worker

_PAUSE = 0.01


@dataclass(frozen=True)
class Attempted:
    """One attempt of a tool or of a compensation, whether or not a failure was put into it."""

    name: str
    step: str
    args: dict[str, Any]
    idempotency_key: str


class Bench:
    """What the `saga` fixture gives a test."""

    def __init__(self, settings: Settings, model: ScriptedModel) -> None:
        self.model = model
        self.attempts: list[Attempted] = []
        self._settings = settings
        self._faults: dict[str, Fault] = {}
        self._lock = threading.Lock()

    @property
    def calls(self) -> list[str]:
        """The names in `attempts`, in order."""
        return [attempt.name for attempt in self.attempts]

    def fail(self, name: str, error: Exception | None = None, *, times: int | None = None) -> None:
        """Raise in place of a tool or a compensation: always, or on its next `times` attempts.

        The default is `ToolError(retry=True)`, which says that the attempt had no effect.
        """
        self._faults[name] = Fault(before=error or ToolError("Injected failure.", retry=True), times=times)

    def lose_reply(self, name: str, *, times: int | None = None) -> None:
        """Let it run and then crash, so that the effect lands and the outcome is unknown."""
        self._faults[name] = Fault(after=ConnectionError("Injected loss of the reply."), times=times)

    def stub(self, name: str, result: Any = None) -> None:
        """Give this result in place of running it."""
        self._faults[name] = Fault(stubbed=True, result=result)

    def run(
        self,
        goal: str | Plan | Mapping[str, Any],
        tools: Toolbox,
        *,
        approve: bool | Callable[[RequestView], bool] | None = None,
        answers: Mapping[str, Any] | None = None,
        playbooks: str | Path | None = None,
        **options: Unpack[StartOptions],
    ) -> RunView:
        """Run a goal or a plan until it ends, or waits for a person whom the test does not play.

        `approve` decides every approval, and `answers` maps the ids of `ask` steps to their answers.
        """
        what = goal if isinstance(goal, str | Plan) else tools.check(goal).accepted()
        rigged = self._rigged(tools)

        async def work() -> RunView:
            async with (
                await Client.connect(rigged, settings=self._settings) as client,
                Worker(rigged, playbooks=playbooks, grace=0, settings=self._settings),
            ):
                return await _play(await client.start(what, **options), approve, answers or {})

        # On a thread of its own, so that it can be called from an async test too.
        pool = ThreadPoolExecutor(1)
        try:
            return pool.submit(asyncio.run, work()).result()
        finally:
            pool.shutdown(wait=False)

    def _rigged(self, tools: Toolbox) -> Toolbox:
        """A copy on a queue of its own, whose retries do not wait."""
        undos = [tool.spec.policy.undo.name for tool in tools if tool.spec.policy.undo]
        known = [*(tool.name for tool in tools), *undos]
        for name in self._faults.keys() - set(known):
            raise BadInput(f"No tool or compensation is named {name!r}.{did_you_mean(name, known)}")
        rigged = Toolbox(f"test-{uuid4().hex}").include(tools)
        rigged._tools = {tool.name: self._rig(tool) for tool in tools}
        return rigged

    def _rig(self, tool: Tool[..., Any]) -> Tool[..., Any]:
        twin, undo = copy(tool), tool.spec.policy.undo
        twin.spec = tool.spec.model_copy(update={"policy": _hurried(tool.spec.policy)})
        vars(twin)["call_job"] = lambda ctx: self._watched(tool.name, ctx, tool.call_job(ctx))
        if undo:
            vars(twin)["undo_job"] = lambda ctx, result: self._watched(
                undo.name, ctx, tool.undo_job(ctx, result)
            )
        return twin

    def _watched(self, name: str, ctx: Context, job: Job | None) -> Job | None:
        return job and around(job, functools.partial(self._begin, name, ctx))

    def _begin(self, name: str, ctx: Context) -> Fault:
        with self._lock:
            self.attempts.append(Attempted(name, ctx.step_id, ctx.args, ctx.idempotency_key))
            return self._faults.get(name, Fault()).strike()


def _hurried(policy: Policy) -> Policy:
    def prompt(attempt_policy: AttemptPolicy) -> AttemptPolicy:
        return attempt_policy.model_copy(update={"delay": _PAUSE, "max_delay": _PAUSE})

    undo = policy.undo and policy.undo.model_copy(
        update={"attempt_policy": prompt(policy.undo.attempt_policy)}
    )
    return policy.model_copy(
        update={"queue": None, "attempt_policy": prompt(policy.attempt_policy), "undo": undo}
    )


async def _play(
    run: Run, approve: bool | Callable[[RequestView], bool] | None, answers: Mapping[str, Any]
) -> RunView:
    while not (view := await run.wait()).ended:
        if question := next((one for one in view.questions if one.step in answers), None):
            await run.answer(question.request, answers[question.step], by="tester", roles=question.roles)
        elif view.approvals and approve is not None:
            asked = view.approvals[0]
            agreed = approve(asked) if callable(approve) else approve
            # A quorum takes as many people, and the role `requester` takes the one who started the run.
            by = (
                f"tester-{len(asked.votes) + 1}"
                if asked.votes or "requester" not in asked.roles
                else view.actor
            )
            await (run.approve if agreed else run.reject)(asked.request, by=by, roles=asked.roles)
        else:
            break
    return view
