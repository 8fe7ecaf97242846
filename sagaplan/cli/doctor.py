"""The checks of `sagaplan doctor`. Each goes the way that a worker would, and none runs a tool."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, chdir
from dataclasses import dataclass
from functools import partial
from typing import Literal

from sqlalchemy import Connection, false
from sqlalchemy.exc import DatabaseError

from sagaplan.cli.config import Config, load_config
from sagaplan.cli.project import Project, load_project
from sagaplan.client.reconciliation import is_polled
from sagaplan.client.session import Session
from sagaplan.connectors.secrets import redact
from sagaplan.errors import SagaplanError, SetupError
from sagaplan.llm.client import Model
from sagaplan.llm.exchange import Request, UsageCounter
from sagaplan.llm.settings import ModelSettings
from sagaplan.plan.check import check_file
from sagaplan.plan.durations import format_duration
from sagaplan.planner.playbooks import Playbooks
from sagaplan.settings import Settings
from sagaplan.store import tables
from sagaplan.store.core import Store
from sagaplan.store.schema import REVISIONS
from sagaplan.telemetry.interceptor import tracer_for
from sagaplan.temporal import connection as temporal

Status = Literal["ok", "warning", "skipped", "failed"]
Verdict = tuple[Status, str]

_MODEL_SECONDS = 60.0
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|_PWD|HEADERS", re.IGNORECASE)
_SHORTEST_SECRET = 8
_CREDENTIALS = re.compile(r"(?<=://)([^/:@\s]*):[^\s/]+@|\b(\w*password)=[^\s&]+", re.IGNORECASE)


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    message: str
    code: str | None = None


async def examine(tools: str | None) -> AsyncIterator[Check]:
    async with AsyncExitStack() as stack:
        doctor = _Doctor(Settings.load(), stack)
        yield await _checked("store", doctor.store)
        yield await _checked("temporal", doctor.temporal)
        yield await _checked("model", _model)
        try:
            config = load_config()
        except SagaplanError:
            # The check of the tools says why.
            config = Config()
        for name in config.mcp:
            yield await _checked(f"mcp.{name}", partial(_mcp, config, name))
        yield await _checked("tools", partial(doctor.tools, tools))
        yield await _checked("playbooks", doctor.playbooks)
        yield await _checked("workers", doctor.workers)
        yield await _checked("traces", doctor.traces)


async def _checked(name: str, test: Callable[[], Awaitable[Verdict]]) -> Check:
    try:
        status, message = await test()
    except SagaplanError as error:
        return Check(name, "failed", _without_secrets(error.message), error.code)
    return Check(name, status, _without_secrets(message))


def _without_secrets(text: str) -> str:
    """People paste this report, and a server or a tool's own module may have quoted anything."""
    for name, value in sorted(os.environ.items(), key=lambda pair: -len(pair[1])):
        if _SECRET_NAME.search(name) and len(value.strip()) >= _SHORTEST_SECRET:
            text = text.replace(value.strip(), f"${{{name}}}")
    return _CREDENTIALS.sub(lambda found: f"{found[2]}=***" if found[2] else f"{found[1]}:***@", redact(text))


class _Doctor:
    def __init__(self, settings: Settings, stack: AsyncExitStack) -> None:
        self._settings, self._stack = settings, stack
        self._store: Store | None = None
        self._temporal: temporal.Connection | None = None
        self._project: Project | None = None

    async def store(self) -> Verdict:
        store = await Store.open(self._settings)
        self._stack.callback(store.close)
        await store.write(_try_writing)
        self._store = store
        url = store.engine.url.set(drivername=store.engine.dialect.name, query={})
        return "ok", f"{url!r}, at schema {REVISIONS[-1]}, takes writes."

    async def temporal(self) -> Verdict:
        self._temporal = found = await temporal.connect(self._settings)
        self._stack.push_async_callback(found.close)
        if found.embedded:
            return "ok", f"The embedded server is up at {found.address}. Stop it with: sagaplan down"
        message = f"{found.address} has the namespace {found.namespace!r}."
        if self._store and self._store.engine.dialect.name == "sqlite":
            advice = "Workers on other machines cannot share a SQLite store: set SAGAPLAN_DATABASE_URL."
            return "warning", f"{message} {advice}"
        return "ok", message

    async def tools(self, option: str | None) -> Verdict:
        try:
            # On this thread, as a worker does: a tool's module may set a signal handler.
            self._project = project = load_project(option)
        except SetupError as error:
            if error.code != "NO_TOOLS":
                raise
            return "warning", error.message
        specs = project.tools.specs().values()
        if not specs:
            return "warning", "The toolbox is empty. Declare a tool with @tools.read or @tools.write."
        writes = sum(spec.policy.writes for spec in specs)
        return "ok", f"{len(specs)} on the queue {project.tools.name!r}; {writes} of them can write."

    async def playbooks(self) -> Verdict:
        if self._project is None:
            return "skipped", "They are checked against the tools, which did not load."
        specs, files = self._project.tools.specs(), Playbooks(self._project.playbooks).files()
        if not files:
            return "skipped", "There are none. Plan files in playbooks/ answer goals with no model call."
        faults = [
            f"{report.problems[0].message} See all its problems: sagaplan check {os.path.relpath(file)}"
            for file in files
            if not (report := check_file(file, specs)).ok
        ]
        if faults:
            raise SetupError("\n".join(faults), code="INVALID_PLAN")
        return "ok", f"{len(files)} of {len(files)} pass the check."

    async def workers(self) -> Verdict:
        if not (self._store and self._temporal and self._project):
            return "skipped", "This needs the store, Temporal and the tools."
        session = Session(self._settings, self._store)
        session.connection, tools = self._temporal, self._project.tools
        queues = dict.fromkeys([tools.name, *filter(None, (tool.spec.policy.queue for tool in tools))])
        idle = [queue for queue in queues if not await is_polled(session, queue)]
        if not idle:
            return "ok", f"A worker polls {', '.join(map(repr, queues))}."
        advice = "`sagaplan run` brings its own; for runs started elsewhere: sagaplan worker"
        return "warning", f"No worker polls {', '.join(map(repr, idle))}. {advice}"

    async def traces(self) -> Verdict:
        if self._store is None:
            return "skipped", "This needs the store."
        if (tracer := tracer_for(self._store)) is None:
            return "skipped", "They are off. To send them, set OTEL_EXPORTER_OTLP_ENDPOINT."
        tracer.close()
        return "ok", "They are on. The collector itself was not tested."


def _try_writing(connection: Connection) -> None:
    """It changes nothing, and is refused by a replica or for lack of a grant."""
    try:
        connection.execute(tables.runs.update().where(false()).values(notified=0))
    except DatabaseError as error:
        fault = str(error.orig).strip().splitlines()[0]
        raise SetupError(
            f"The store takes no writes: {fault}. Point SAGAPLAN_DATABASE_URL at the primary, as its owner."
        ) from None


async def _model() -> Verdict:
    settings = ModelSettings.load()
    if not (settings.configured or settings.openai_base_url):
        advice = "To plan from goals, set OPENAI_BASE_URL and SAGAPLAN_MODEL."
        return "skipped", f"None is set, so only plan files and playbooks run. {advice}"
    answers = []
    for name in filter(None, (settings.require()[1], settings.fallback_model)):
        timeout = min(settings.model_timeout, _MODEL_SECONDS)
        once = {"model": name, "fallback_model": None, "model_attempts": 1, "model_timeout": timeout}
        model, meter = Model(settings.model_copy(update=once)), UsageCounter()
        try:
            await model.ask(Request("task", [{"role": "user", "content": "Reply with the word: ok"}]), meter)
        except SagaplanError as error:
            raise SetupError(f"{name}: {error.message}", code=error.code) from None
        finally:
            await model.close()
        answers.append(f"{name} answered in {format_duration(sum(call.seconds for call in meter.calls))}.")
    return "ok", " ".join(answers)


async def _mcp(config: Config, name: str) -> Verdict:
    from sagaplan.connectors.mcp import probe

    try:
        with chdir(config.root):
            offered = await asyncio.to_thread(probe, name, config.mcp[name])
    except SetupError as error:
        if config.mcp[name].required:
            raise
        return "warning", f"{error.message} It is not required, so runs go on without its tools."
    return "ok", f"It offers {len(offered)} tool{'' if len(offered) == 1 else 's'}."
