"""A long run continues as new. benchmarks/many_writes.py does the same with 10,000 items."""

import asyncio

import pytest
from temporalio.client import WorkflowFailureError

from sagaplan import ToolError
from sagaplan.client import launcher
from tests.replay.live import replay
from tests.support.fixtures import history, step, until
from tests.support.rig import eventually

COUNT = 100


@pytest.fixture
def written(tools, monkeypatch):
    monkeypatch.setattr(launcher, "HISTORY_EVENTS", 200)
    effects = []
    tools.read(name="numbers")(lambda: [{"n": n, "padding": "x" * 200} for n in range(COUNT)])

    @tools.write
    async def put(n: int, bad: int = -1) -> int:
        if n == bad:
            # The failure would withdraw any item that has not begun.
            await eventually(lambda: len(effects) == bad)
            raise ToolError("no")
        effects.append(n)
        return n

    @put.compensate
    async def take(result: int) -> None:
        effects.append(-1 - result)

    return effects


def puts(**args):
    return [step("all", "numbers"), step("each", "put", {"n": "${item.n}", **args}, for_each="${all}")]


@pytest.mark.slow
async def test_many_writes_finish_over_several_executions(start, client, written):
    # One at a time, each call costs six events, however the server batches its work.
    run = await start(puts(), plan={"result": "${each}", "max_parallel": 1})
    outcome = await run.result()
    assert outcome.result == sorted(written) == list(range(COUNT))
    executions = await history(client, run)
    assert len(executions) > 2 and max(map(len, executions)) < 1000
    assert [event.step async for event in run.events() if event.type == "step_done"].count("each[7]") == 1


async def test_the_last_item_fails_and_all_others_are_undone_with_an_approval_open(start, client, written):
    run = await start(
        [step("open", "put", {"n": 999}, approval=True), *puts(bad=COUNT - 1)], plan={"max_parallel": 8}
    )
    outcome = await run.result()
    assert sorted(written) == list(range(1 - COUNT, COUNT - 1))
    assert (outcome.error.step, outcome.standing, outcome.step("open").status) == (
        f"each[{COUNT - 1}]",
        [],
        "skipped",
    )
    assert len(await history(client, run)) > 2


async def test_requests_and_decisions_survive_continuing_as_new(start, client, written):
    first, each = puts()
    run = await start([first, each | {"approval": True}])
    await until(run, "approval_requested", f"each[{COUNT - 1}]")
    requests = (await run.wait()).approvals
    await asyncio.gather(*(run.approve(request.request) for request in requests[:20]))
    await run.approve("each")
    assert ((await run.result()).status, sorted(written)) == ("completed", list(range(COUNT)))
    assert len(await history(client, run)) > 2


async def test_a_run_that_continues_as_new_during_its_rollback_closes_as_cancelled(start, client, written):
    run = await start([*puts(), {"id": "sure", "ask": "Keep them?", "after": ["each"]}])
    await run.wait()
    await run.cancel(by="dana")
    outcome = await run.result()
    assert (outcome.status, outcome.error.message) == ("cancelled", "Cancelled by dana.")
    assert sorted(written) == list(range(-COUNT, COUNT))
    with pytest.raises(WorkflowFailureError):
        await (await client._session.handle(run.id)).result()
    *earlier, last = await history(client, run)
    assert last[-1].HasField("workflow_execution_canceled_event_attributes")
    requested = "workflow_execution_cancel_requested_event_attributes"
    assert any(event.HasField(requested) for events in earlier for event in events)
    assert max(map(len, [*earlier, last])) < 1000
    await replay(run, last)
