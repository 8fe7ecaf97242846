"""The facts that only a run shows: names in Temporal, metrics, and the classes of what a program is given."""

import asyncio
import json
import os
from pathlib import Path
from typing import Any
from unittest.mock import patch
from uuid import uuid4

import httpx2
from prometheus_client.parser import text_string_to_metric_families
from temporalio import activity, workflow
from temporalio.client import Client as Temporal
from temporalio.worker import Worker as TemporalWorker

from sagaplan import Client, Plan, Run, SagaplanError, Toolbox, Worker
from sagaplan.settings import Settings
from sagaplan.temporal.ports import free_port
from sagaplan.testing import Bench, ScriptedModel
from tests.released.old.shop import toolbox
from tests.released.surface.facts import Fact, Facts
from tests.released.surface.python import public_names
from tests.support.world import World, call, chain

_STEPS = chain(
    {"id": "study", "task": "Look around"},
    call("pages", "pages"),
    call("file", "report", text="${pages[0]}"),
    call("limit", "set_limit", cents=900) | {"approval": True},
    {"id": "why", "ask": "Why?"},
    call("sent", "ship", trouble="crash"),
)


def describe(folder: Path) -> Facts:
    tools, port = toolbox(f"surface-{uuid4().hex[:8]}", World(folder)), free_port()
    tools.on("run_ended")(lambda event: None)
    with ScriptedModel({"steps": _STEPS}, "All is quiet.") as model, patch.dict(os.environ, model.env):
        bench = Bench(Settings.load(), model)
        given = bench.run({"steps": [call("seen", "look")]}, tools)
        yield from (("Bench.attempts[0]", "has", name) for name in vars(bench.attempts[0]))
        os.environ["SAGAPLAN_METRICS_PORT"] = str(port)
        spy = patch.object(TemporalWorker, "__init__", autospec=True, side_effect=TemporalWorker.__init__)
        with spy as made:
            yield from asyncio.run(_of_a_run(tools, port, given.id))
    for one in made.call_args_list:
        for kind in one.kwargs.get("workflows", []):
            yield "A worker", "serves the workflow", workflow._Definition.must_from_class(kind).name
        for function in one.kwargs.get("activities", []):
            name = activity._Definition.must_from_callable(function).name
            yield "A worker", "serves the activity", name or "any other name"


async def _of_a_run(tools: Toolbox, port: int, earlier: str) -> list[Fact]:
    async with await Client.connect(tools) as client, Worker(tools, grace=0):
        run = await client.start("Send the parcel", on_failure="compensate")
        given = await _steer(client, run) | await _check(client, tools, earlier)
        async with httpx2.AsyncClient(trust_env=False) as http:
            scraped = (await http.get(f"http://127.0.0.1:{port}/metrics")).raise_for_status().text
    temporal = await Temporal.connect(os.environ["TEMPORAL_ADDRESS"])
    histories = [await temporal.get_workflow_handle(name).fetch_history() for name in (earlier, run.id)]
    events = [event for history in histories for event in history.events]
    return [*sorted(_names_in(events)), *sorted(_metrics(scraped)), *_classes(given)]


async def _steer(client: Client, run: Run) -> dict[str, Any]:
    """Take the run to its end, and return what was handed out on the way."""
    request = (await run.wait()).approvals[0]
    finding = await run.approve(request.request)
    await run.wait()
    await run.answer("why", "It is due.")
    await run.wait()
    await run.resolve("sent", "fail")
    view = await run.result()
    events = [event async for event in run.events()]
    return {
        "Client.start()": run,
        "Client.runs()[0]": (await client.runs())[0],
        "Run.approve()": finding,
        "Run.result()": view,
        "Run.events()[0]": events[0],
        "Run.revisions()[0]": (await run.revisions())[0],
        "RunView.approvals[0]": request,
        "RunView.error": view.error,
        "RunView.usage": view.usage,
        "RunView.steps[0]": view.steps[0],
        "StepView.failed_attempts[0]": view.step("sent").failed_attempts[0],
    }


async def _check(client: Client, tools: Toolbox, completed: str) -> dict[str, Any]:
    """Return what a wrong plan and other mistakes hand out."""
    plan = Plan(steps=[call("seen", "lok") | {"fallback": {"value": 1}}])
    given = {
        "Plan.steps[0]": plan.steps[0],
        "Step.fallback": plan.steps[0].fallback,
        "Toolbox.get()": tools.get("look"),
        "Tool.spec": tools.get("look").spec,
        "Toolbox.check()": tools.check(plan),
        "Report.problems[0]": tools.check(plan).problems[0],
    }
    mistakes = {
        "starting a wrong plan": lambda: client.start(plan),
        "reading an unknown run": client.run("unknown").status,
        "retrying a completed run": client.run(completed).retry,
    }
    for name, mistake in mistakes.items():
        try:
            await mistake()
        except SagaplanError as error:
            given[f"The error of {name}"] = error
    return given


def _classes(given: dict[str, Any]) -> Facts:
    """A released path must give the class that is in use, and not a copy that was left behind."""
    classes = {path: thing for path, thing in public_names().items() if isinstance(thing, type)}
    for name, value in given.items():
        yield from ((name, "is a", path) for path, kind in classes.items() if isinstance(value, kind))


def _names_in(events: list[Any]) -> Facts:
    for event in events:
        found = getattr(event, kind := event.WhichOneof("attributes"))
        if kind.startswith("workflow_execution_started"):
            yield "A history", "has the workflow", found.workflow_type.name
        elif kind.startswith("workflow_execution_signaled"):
            yield "A history", "has the signal", found.signal_name
        elif kind.startswith("activity_task_scheduled"):
            yield "A history", "has the activity", found.activity_type.name
        elif kind.startswith("marker_recorded") and found.marker_name == "core_local_activity":
            local = json.loads(found.details["data"].payloads[0].data)
            yield "A history", "has the activity", local["activity_type"]


def _metrics(scraped: str) -> Facts:
    for family in text_string_to_metric_families(scraped):
        for sample in family.samples:
            yield f"The metric {sample.name}", "is a", family.type
            yield from ((f"The metric {sample.name}", "has the label", label) for label in sample.labels)
