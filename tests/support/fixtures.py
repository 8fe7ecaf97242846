"""Fixtures for tests that run plans."""

import uuid
from contextlib import AsyncExitStack

import pytest

from sagaplan import Client, Plan, SagaplanError, Toolbox, Worker
from sagaplan.plan import effort, limits
from sagaplan.testing import ScriptedModel

SLOW, STUCK = "^(a|a)+$", "a" * 60 + "b"
"""A pattern, and a text that it would take centuries to refuse."""


@pytest.fixture
def tools():
    """An empty toolbox on a queue of its own."""
    return Toolbox(f"test-{uuid.uuid4().hex[:8]}")


@pytest.fixture
def model(monkeypatch):
    """A model with an empty script, which the worker will find."""
    with ScriptedModel() as scripted:
        for name, value in scripted.env.items():
            monkeypatch.setenv(name, value)
        yield scripted


@pytest.fixture
async def client(settings, tools):
    async with await Client.connect(tools) as connected:
        yield connected


@pytest.fixture
async def start(client, tools):
    """Start a goal, a Plan or a list of steps. The first call starts a worker, so declare tools before it."""
    async with AsyncExitStack() as stack:
        workers = []

        async def start_run(what, *, plan=None, **options):
            if not workers:
                workers.append(await stack.enter_async_context(Worker(tools, grace=0)))
            if isinstance(what, list):
                what = Plan.model_validate({"steps": what, **(plan or {})})
            return await client.start(what, **options)

        yield start_run


@pytest.fixture
def hurry(monkeypatch):
    """Lower the limits on applying a schema, so that passing them takes little time."""
    monkeypatch.setattr(limits, "PATTERN_SECONDS", 0.2)
    monkeypatch.setattr(limits, "SCHEMA_STEPS", 5_000)
    monkeypatch.setattr(effort, "_SECONDS_A_STEP", 1)


async def until(run, kind, step=None, *, after=0):
    """The first event of a type, and about a step if one is given."""
    async for event in run.events(after):
        if event.type == kind and step in (None, event.step):
            return event
    raise AssertionError(f"The run ended with no {kind} of {step}: {await run.status()}")


async def refused(request):
    """The code of the error with which a request is refused."""
    with pytest.raises(SagaplanError) as caught:
        await request
    return caught.value.code


def step(name, tool, args=None, **more):
    return {"id": name, "tool": tool, "args": args or {}, **more}


async def history(client, run):
    """The Temporal events of each execution of a run, oldest first."""
    temporal = (await client._session.temporal()).client
    execution = (await temporal.get_workflow_handle(run.id).describe()).raw_info.first_run_id
    executions = []
    while execution:
        events = (await temporal.get_workflow_handle(run.id, run_id=execution).fetch_history()).events
        executions.append(events)
        execution = events[-1].workflow_execution_continued_as_new_event_attributes.new_execution_run_id
    return executions
