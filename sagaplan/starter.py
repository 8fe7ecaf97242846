"""The client: starting runs, and finding them again."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack
from uuid import uuid4

from sagaplan.client.launcher import launch
from sagaplan.client.names import actor_of, new_id, valid_id
from sagaplan.client.reconciliation import reconcile_all
from sagaplan.client.run import Run
from sagaplan.client.session import Session
from sagaplan.client.signals import build
from sagaplan.engine.events import RunStatus
from sagaplan.engine.state import RunOptions
from sagaplan.errors import BadInput
from sagaplan.plan import limits
from sagaplan.plan.check import check
from sagaplan.plan.check.inputs import bind_inputs
from sagaplan.plan.check.playbooks import names_playbooks
from sagaplan.plan.jsondata import clean, clean_text, digest, encode
from sagaplan.plan.model import OnFailure, Plan
from sagaplan.plan.policy import Actor, Budget
from sagaplan.plan.problems import did_you_mean
from sagaplan.plan.transport import pack
from sagaplan.secrets.given import seal_inputs
from sagaplan.settings import Settings
from sagaplan.store import queries, requests, runs, secrets
from sagaplan.store.core import Store
from sagaplan.store.runs import RunRow
from sagaplan.store.views import RequestView, RunSummary
from sagaplan.tools.toolbox import Toolbox

__all__ = ["Client", "Run"]

_GOAL_CHARACTERS = 100_000


class StartOptions(TypedDict, total=False):
    id: str | None
    inputs: Mapping[str, Any] | None
    actor: Actor | str | None
    roles: Sequence[str]
    review: bool
    reflect: bool
    budget: Budget | Mapping[str, Any] | None
    on_failure: OnFailure | None
    follows: "Run | str | None"


class Client:
    def __init__(self, session: Session, tools: Toolbox | str | None, playbooks: Path | None = None) -> None:
        self._session, self._playbooks = session, playbooks
        self._tools = tools if isinstance(tools, Toolbox) else None
        self._queue = tools.name if isinstance(tools, Toolbox) else tools and Toolbox(tools).name

    @classmethod
    async def connect(
        cls,
        tools: Toolbox | str | None = None,
        *,
        playbooks: str | os.PathLike[str] | None = None,
        settings: Settings | None = None,
    ) -> Self:
        """`tools` is a toolbox or just its name. With neither, the client only reads and steers.

        With the workers' `playbooks`, it knows which inputs of a goal are secret, and checks playbook steps.
        """
        settings = settings or Settings.load()
        folder = None if playbooks is None else Path(playbooks)
        return cls(Session(settings, await Store.open(settings)), tools, folder)

    async def close(self) -> None:
        await self._session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def start(self, goal: str | Plan, /, **options: Unpack[StartOptions]) -> Run:
        """Start a run of a goal or a plan. A used id with the same input gives the existing run."""
        row = await asyncio.to_thread(self._row, goal, options)
        if row.follows:
            await self._session.store.read(runs.progress, row.follows)
        # Before the row, so that a Temporal that cannot be reached leaves no run behind.
        await self._session.temporal()
        await launch(self._session, await self._session.add_run(runs.create, row))
        return self.run(row.id)

    def run(self, run_id: str) -> Run:
        return Run(self._session, run_id)

    async def runs(
        self, *, status: RunStatus | Sequence[RunStatus] = (), limit: int = 50, before: str | None = None
    ) -> list[RunSummary]:
        """The toolbox's runs, or with no toolbox all runs, newest first. Page with `before`, a run's id."""
        statuses = [status] if isinstance(status, str) else status

        async def page() -> list[RunSummary]:
            return await self._session.store.read(
                queries.summaries, statuses=statuses, queue=self._queue, before=before, limit=limit
            )

        found = await page()
        return (
            await page()
            if await reconcile_all(self._session, [one.id for one in found if not one.ended])
            else found
        )

    async def approvals(self) -> list[RequestView]:
        """The open approvals and questions of the toolbox's runs, or with no toolbox of all runs."""
        found = await self._session.store.read(requests.open_requests, queue=self._queue)
        if await reconcile_all(self._session, list({request.run for request in found})):
            return await self._session.store.read(requests.open_requests, queue=self._queue)
        return found

    def _row(self, goal: str | Plan, options: StartOptions) -> RunRow:
        if self._queue is None:
            raise BadInput("To start a run, connect with its tools: Client.connect(tools).")
        for name in options.keys() - StartOptions.__optional_keys__:
            raise BadInput(
                f"A run has no option {name!r}.{did_you_mean(name, StartOptions.__optional_keys__)}"
            )
        chosen, follows = _run_options(options), options.get("follows")
        run_id = new_id() if (given_id := options.get("id")) is None else valid_id(given_id)
        vault = secrets.vault_of_new(self._session.settings, self._session.store, run_id)
        inputs = vault.seal_objects(dict(options.get("inputs") or {}))
        if isinstance(goal, Plan):
            # Without the playbooks that it names, the check is left to the worker.
            if self._tools is not None and (self._playbooks or not names_playbooks(goal)):
                checked = check(
                    goal,
                    self._tools.specs(),
                    actor=chosen.actor,
                    review=chosen.review,
                    playbooks=self._playbooks,
                ).accepted()
                bind_inputs(checked, inputs)
            text, plan = goal.goal, pack(goal)
        elif not isinstance(goal, str) or not goal.strip() or len(goal) > _GOAL_CHARACTERS:
            raise BadInput(f"Give a Plan, or a goal of 1 to {_GOAL_CHARACTERS:,} characters.")
        else:
            text, plan = goal, None
        inputs = clean(inputs, limits.NESTING)
        if inputs and (declaring := goal if isinstance(goal, Plan) else self._playbook_for(goal)):
            inputs = seal_inputs(vault, declaring, inputs)
        encode(inputs)
        same = {
            "queue": self._queue,
            "goal": text and clean_text(text),
            "plan": plan,
            "inputs": inputs,
            "terms": chosen.model_dump(mode="json", exclude_defaults=True),
            "follows": follows.id if isinstance(follows, Run) else follows,
        }
        new: dict[str, Any] = {"id": run_id, "salt": uuid4().hex, "key_id": vault.key_id}
        # The time zone is not in the fingerprint, so that a machine with another may repeat the start.
        new["terms"] = chosen.model_copy(update={"timezone": self._session.settings.timezone})
        return RunRow.model_validate(same | new | {"fingerprint": digest(same)})

    def _playbook_for(self, goal: str) -> Plan | None:
        if self._playbooks is None:
            return None
        # Imported here because it is slow to load, and most commands only read and steer.
        from sagaplan.planner.playbooks import Playbooks

        return Playbooks(self._playbooks).answering(goal)


def _run_options(options: StartOptions) -> RunOptions:
    budget = options.get("budget") or {}
    return build(
        RunOptions,
        "An option",
        actor=actor_of(options.get("actor"), options.get("roles", ())).model_dump(),
        budget=budget.model_dump() if isinstance(budget, Budget) else dict(budget),
        **{name: options.get(name) for name in ("review", "reflect", "on_failure") if name in options},
    )
