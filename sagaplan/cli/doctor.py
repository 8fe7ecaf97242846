"""The checks of `sagaplan doctor`. Each one takes the same path as a worker, and none runs a tool."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, chdir
from dataclasses import dataclass
from functools import partial
from typing import Literal

from sagaplan.cli.affected_runs import affected_runs
from sagaplan.cli.model_check import check_model
from sagaplan.client.reconciliation import is_polled
from sagaplan.client.session import Session
from sagaplan.connectors.secrets import redact
from sagaplan.errors import SagaplanError, SetupError
from sagaplan.messages import private_queue
from sagaplan.plan.check import check_file
from sagaplan.plan.library import playbook_files
from sagaplan.project.config import Config, load_config
from sagaplan.project.loading import Project, load_project
from sagaplan.settings import Settings
from sagaplan.store.core import Store, try_writing
from sagaplan.store.schema import REVISIONS
from sagaplan.telemetry.interceptor import tracer_for
from sagaplan.temporal import connection as temporal

Status = Literal["ok", "warning", "skipped", "failed"]
CheckResult = tuple[Status, str]

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|_PWD|HEADERS", re.IGNORECASE)
_MIN_SECRET_LENGTH = 8
_CREDENTIALS = re.compile(r"(?<=://)([^/:@\s]*):[^\s/]+@|\b(\w*password)=[^\s&]+", re.IGNORECASE)


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    message: str
    code: str | None = None


async def run_checks(tools: str | None) -> AsyncIterator[Check]:
    async with AsyncExitStack() as stack:
        doctor = _Doctor(Settings.load(), stack)
        yield await _run_check("store", doctor.store)
        yield await _run_check("temporal", doctor.temporal)
        yield await _run_check("model", check_model)
        try:
            config = load_config()
        except SagaplanError:
            # The check of the tools reports this error.
            config = Config()
        for name in config.mcp:
            yield await _run_check(f"mcp.{name}", partial(_mcp, config, name))
        yield await _run_check("tools", partial(doctor.tools, tools))
        yield await _run_check("playbooks", doctor.playbooks)
        yield await _run_check("open runs", doctor.open_runs)
        yield await _run_check("workers", doctor.workers)
        yield await _run_check("traces", doctor.traces)


async def _run_check(name: str, test: Callable[[], Awaitable[CheckResult]]) -> Check:
    try:
        status, message = await test()
    except SagaplanError as error:
        return Check(name, "failed", _without_secrets(error.message), error.code)
    return Check(name, status, _without_secrets(message))


def _without_secrets(text: str) -> str:
    """Redact secrets. People share this report, and a server or a tool's module may have quoted anything."""
    for name, value in sorted(os.environ.items(), key=lambda pair: -len(pair[1])):
        if _SECRET_NAME.search(name) and len(value.strip()) >= _MIN_SECRET_LENGTH:
            text = text.replace(value.strip(), f"${{{name}}}")
    return _CREDENTIALS.sub(lambda match: f"{match[2]}=***" if match[2] else f"{match[1]}:***@", redact(text))


class _Doctor:
    def __init__(self, settings: Settings, stack: AsyncExitStack) -> None:
        self._settings, self._stack = settings, stack
        self._store: Store | None = None
        self._temporal: temporal.Connection | None = None
        self._project: Project | None = None

    async def store(self) -> CheckResult:
        store = await Store.open(self._settings)
        self._stack.callback(store.close)
        await store.write(try_writing)
        self._store = store
        url = store.engine.url.set(drivername=store.engine.dialect.name, query={})
        return "ok", f"{url!r}, at schema {REVISIONS[-1]}, accepts writes."

    async def temporal(self) -> CheckResult:
        self._temporal = connection = await temporal.connect(self._settings)
        self._stack.push_async_callback(connection.close)
        if connection.embedded:
            return "ok", f"The embedded server is up at {connection.address}. Stop it with: sagaplan down"
        message = f"{connection.address} has the namespace {connection.namespace!r}."
        if self._store and self._store.engine.dialect.name == "sqlite":
            advice = "Workers on other machines cannot share a SQLite store: set SAGAPLAN_DATABASE_URL."
            return "warning", f"{message} {advice}"
        return "ok", message

    async def tools(self, option: str | None) -> CheckResult:
        try:
            # The project is loaded on this thread, as in a worker, because a tool's module may set a signal
            # handler.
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

    async def playbooks(self) -> CheckResult:
        if self._project is None:
            return "skipped", "They are checked against the tools, which did not load."
        specs, files = self._project.tools.specs(), playbook_files(self._project.playbooks)
        if not files:
            return "skipped", "There are none. Plan files in playbooks/ answer goals with no model call."
        problems = [
            f"{report.problems[0].message} See all its problems: sagaplan check {os.path.relpath(file)}"
            for file in files
            if not (report := check_file(file, specs, playbooks=self._project.playbooks)).ok
        ]
        if problems:
            raise SetupError("\n".join(problems), code="INVALID_PLAN")
        return "ok", f"{len(files)} of {len(files)} pass the check."

    async def open_runs(self) -> CheckResult:
        if not (self._store and self._project):
            return "skipped", "This check needs the store and the tools."
        if not (affected := await self._store.read(affected_runs, self._project.tools)):
            return "ok", "These tools can serve every open run as it was planned."
        heading = (
            "These runs began with other tools. None is rolled back for that, but some may need a person."
        )
        return "warning", "\n".join(
            [heading, *(f"{run}: {'; '.join(faults)}." for run, faults in affected.items())]
        )

    async def workers(self) -> CheckResult:
        if not (self._store and self._temporal and self._project):
            return "skipped", "This check needs the store, Temporal and the tools."
        session = Session(self._settings, self._store)
        session.connection, tools = self._temporal, self._project.tools
        queues = dict.fromkeys([tools.name, *filter(None, (tool.spec.policy.queue for tool in tools))])
        # Another toolbox's workers may poll a queue of the same name, but never the private one.
        idle = [queue for queue in queues if not await is_polled(session, private_queue(queue, tools.name))]
        if not idle:
            return "ok", f"A worker polls {', '.join(map(repr, queues))}."
        advice = (
            "`sagaplan run` starts its own worker. For runs started elsewhere, start one with: "
            "sagaplan worker"
        )
        return "warning", f"No worker polls {', '.join(map(repr, idle))}. {advice}"

    async def traces(self) -> CheckResult:
        if self._store is None:
            return "skipped", "This check needs the store."
        if (tracer := tracer_for(self._store)) is None:
            return "skipped", "They are off. To send them, set OTEL_EXPORTER_OTLP_ENDPOINT."
        tracer.close()
        return "ok", "They are on. The collector itself was not tested."


async def _mcp(config: Config, name: str) -> CheckResult:
    from sagaplan.connectors.mcp import probe

    try:
        with chdir(config.root):
            tool_names = await asyncio.to_thread(probe, name, config.mcp[name])
    except SetupError as error:
        if config.mcp[name].required:
            raise
        return "warning", f"{error.message} It is not required, so runs go on without its tools."
    return "ok", f"It offers {len(tool_names)} tool{'' if len(tool_names) == 1 else 's'}."
