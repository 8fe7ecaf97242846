"""The client: starting runs, and finding them again."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack
from uuid import uuid4

from sagaplan.client import schedules
from sagaplan.client.launcher import launch
from sagaplan.client.names import actor_of, new_id, valid_id
from sagaplan.client.reconciliation import reconcile_all
from sagaplan.client.run import Run
from sagaplan.client.schedules import Schedule
from sagaplan.client.session import Session
from sagaplan.client.signals import build
from sagaplan.engine.events import RunStatus
from sagaplan.engine.state import RunOptions
from sagaplan.errors import BadInput
from sagaplan.plan import limits
from sagaplan.plan.check.cache import check_packed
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
from sagaplan.store.views import RequestView, RunSummary, ScheduleView
from sagaplan.tools.toolbox import Toolbox

__all__ = ["Client", "Run", "Schedule"]

_GOAL_CHARACTERS = 100_000


class ScheduleOptions(TypedDict, total=False):
    inputs: Mapping[str, Any] | None
    actor: Actor | str | None
    roles: Sequence[str]
    review: bool
    reflect: bool
    budget: Budget | Mapping[str, Any] | None
    on_failure: OnFailure | None


class StartOptions(ScheduleOptions, total=False):
    id: str | None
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
        project: str | os.PathLike[str] | None = None,
    ) -> Self:
        """`tools` is a toolbox or just its name. With neither, the client only reads and steers.

        With the workers' `playbooks`, it knows which inputs of a goal are secret, and checks playbook steps.
        `project` is a folder with a sagaplan.toml, and gives the other three as the command has them there.
        """
        if project is not None:
            tools, playbooks, settings = from_project(project, tools, playbooks, settings)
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
        _refuse_unknown("A run", options, StartOptions.__optional_keys__)
        run_id = new_id() if (given_id := options.get("id")) is None else valid_id(given_id)
        row = await asyncio.to_thread(self._row, run_id, goal, options, options.get("follows"))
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

    async def add_schedule(
        self,
        name: str,
        goal: str | Plan,
        /,
        *,
        cron: str,
        timezone: str | None = None,
        **options: Unpack[ScheduleOptions],
    ) -> Schedule:
        """Start a run at each time that `cron` names. A used name with the same input gives that schedule."""
        _refuse_unknown("A schedule", options, ScheduleOptions.__optional_keys__)
        return await schedules.add(
            self._session, name, cron, timezone, lambda run_id: self._row(run_id, goal, options)
        )

    def schedule(self, name: str) -> Schedule:
        return Schedule(self._session, name)

    async def schedules(self) -> list[ScheduleView]:
        """The toolbox's schedules, or with no toolbox all of them."""
        return await schedules.views(self._session, lambda row: self._queue in (None, row.template.queue))

    def _row(
        self, run_id: str, goal: str | Plan, options: ScheduleOptions, follows: Run | str | None = None
    ) -> RunRow:
        if self._queue is None:
            raise BadInput(
                "To start a run, the client needs the toolbox. Connect with: Client.connect(tools)."
            )
        chosen = _run_options(options)
        vault = secrets.vault_of_new(self._session.settings, self._session.store, run_id)
        inputs = vault.seal_objects(dict(options.get("inputs") or {}))
        if isinstance(goal, Plan):
            text, plan = goal.goal, pack(goal)
            # Without the playbooks that it names, the check is left to the worker.
            if self._tools is not None and (self._playbooks or not names_playbooks(goal)):
                checked = check_packed(
                    plan,
                    self._tools.specs(),
                    goal,
                    actor=chosen.actor,
                    review=chosen.review,
                    playbooks=self._playbooks,
                )
                bind_inputs(checked, inputs)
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


def from_project(
    project: str | os.PathLike[str],
    tools: Toolbox | str | None,
    playbooks: str | os.PathLike[str] | None,
    settings: Settings | None,
) -> tuple[Toolbox, str | os.PathLike[str] | None, Settings]:
    """The tools, playbooks and settings of a project. Playbooks and settings that are given win."""
    # Imported here because the connectors are slow to load.
    from sagaplan.project.loading import open_project

    if tools is not None:
        raise BadInput("Give tools or project=, not both. A project names its tools in sagaplan.toml.")
    loaded, its_settings = open_project(project)
    return loaded.tools, playbooks or loaded.playbooks, settings or its_settings


def _refuse_unknown(what: str, options: Mapping[str, object], known: frozenset[str]) -> None:
    for name in options.keys() - known:
        raise BadInput(f"{what} has no option {name!r}.{did_you_mean(name, known)}")


def _run_options(options: ScheduleOptions) -> RunOptions:
    budget = options.get("budget") or {}
    return build(
        RunOptions,
        "An option",
        actor=actor_of(options.get("actor"), options.get("roles", ())).model_dump(),
        budget=budget.model_dump() if isinstance(budget, Budget) else dict(budget),
        **{name: options.get(name) for name in ("review", "reflect", "on_failure") if name in options},
    )
