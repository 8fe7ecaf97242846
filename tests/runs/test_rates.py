"""The tool option `rate` in whole runs."""

import asyncio
import math
import time

import pytest

from sagaplan import Context, Retry, ToolError, worker
from sagaplan.activities import rates, writes
from sagaplan.client import launcher
from sagaplan.store.tables import rate_turns
from sagaplan.testing import tool_calls
from sagaplan.workflows import run as run_workflow
from tests.support.fixtures import history, step, until
from tests.support.rig import eventually, seen
from tests.support.windows import most_within

KINDS = ["read", "inline", "write"]
QUICK = Retry(attempts=2, delay=0.01)


@pytest.fixture(autouse=True)
def counted_at_their_end(monkeypatch):
    """However slow the machine is, no attempt is counted before it has noted its time."""
    monkeypatch.setattr(rates, "SENDING_SECONDS", 600)


def declare(tools, kind, **options):
    if kind == "write":
        return tools.write(approval=False, **options)
    return tools.read(inline=kind == "inline", **options)


async def waiting(run):
    view = await seen(run.status, lambda view: any("has a rate limit of" in note for note in view.notes))
    return view.notes


@pytest.mark.parametrize("kind", KINDS)
async def test_retries_and_fallbacks_keep_to_the_rate_and_waiting_spends_no_attempt(tools, start, kind):
    times, attempts = [], []

    @declare(tools, kind, rate="2/0.2s", retry=QUICK)
    async def call(ctx: Context, n: int) -> None:
        times.append(time.time())
        attempts.append(ctx.attempt)
        if ctx.attempt == 1:
            raise ToolError("Once more.", retry=True)

    @declare(tools, kind, fallback="call")
    async def broken(n: int) -> None:
        raise ToolError("No.")

    steps = [step(name, name, {"n": "${item}"}, for_each=[1, 2]) for name in ("call", "broken")]
    assert (await (await start(steps)).result()).error is None
    assert sorted(attempts) == [1] * 4 + [2] * 4 and most_within(times, 0.2) <= 2


@pytest.mark.slow
async def test_compensations_and_a_models_calls_keep_to_the_rate(tools, model, start):
    writes, reads = [], []

    @tools.write(rate="1/0.2s")
    async def book() -> None:
        writes.append(time.time())

    book.compensate(lambda ctx, result: writes.append(time.time()))

    @tools.read(rate="1/0.2s")
    async def look(n: int) -> None:
        reads.append(time.time())

    @tools.read
    async def fail() -> None:
        raise ToolError("No.", "REFUSED")

    model.add(tool_calls(*(("look", {"n": n}) for n in range(3))), "Done.")
    steps = [step("a", "book", for_each=[1, 2]), {"id": "b", "task": "Look.", "tools": ["look"]}]
    view = await (await start([*steps, step("c", "fail", after=["a", "b"])])).result()

    assert (view.error.code, view.standing, len(writes), len(reads)) == ("REFUSED", [], 4, 3)
    assert most_within(writes, 0.2) == most_within(reads, 0.2) == 1


@pytest.mark.parametrize("kind", KINDS)
async def test_a_long_wait_is_explained_holds_up_nothing_and_can_be_cancelled(
    tools, start, monkeypatch, kind
):
    monkeypatch.setattr(worker, "_SLOTS", 2)
    made = []
    declare(tools, kind, name="rare", rate="1/h")(lambda: made.append(1))
    tools.read(name="other")(lambda: 1)
    await (await start([step("a", "rare")])).result()

    steps = [step("many", "rare", for_each=list(range(50))), step("b", "other", for_each=[1, 2, 3, 4])]
    run = await start(steps, plan={"max_parallel": 3})
    await until(run, "step_done", "b")
    assert (await (await start([step("c", "other")])).result()).status == "completed"
    ending = (
        "waits for its turn, because 'rare' has a rate limit of 1/h. The run has 2 more waiting for that."
    )
    await seen(run.status, lambda view: any(note.endswith(ending) for note in view.notes))

    await run.cancel()
    view = await run.result()
    assert (view.status, view.standing, view.notes, made) == ("cancelled", [], [], [1])


@pytest.mark.slow
async def test_a_wait_spends_no_timeout_and_ends_only_when_the_plan_has_room(tools, start):
    times, release = [], asyncio.Event()

    @tools.write(approval=False, rate="1/6s", timeout=5, retry=1)
    async def rare() -> None:
        times.append((time.time(), holding))

    @tools.read
    async def hold() -> None:
        nonlocal holding
        holding = True
        await release.wait()
        holding = False

    holding = False
    steps = [step("a", "rare"), step("b", "rare", after=["a"]), step("c", "hold", after=["a"])]
    run = await start(steps, plan={"max_parallel": 1})
    await eventually(lambda: holding)
    asyncio.get_running_loop().call_later(7, release.set)

    assert (await run.result()).error is None
    (first, _), (second, beside) = times
    assert second - first >= 6 and not beside


async def test_a_compensation_says_why_it_waits(tools, start):
    book = tools.write(name="book", rate="1/h")(lambda: 1)
    book.compensate(lambda ctx, result: None)
    run = await start([step("a", "book"), {"id": "b", "wait": "1d", "after": ["a"]}])
    await until(run, "step_done", "a")
    await run.cancel()
    assert await waiting(run) == ["a waits for its turn, because 'book' has a rate limit of 1/h."]


@pytest.mark.slow
async def test_a_run_goes_on_and_continues_as_new_while_a_call_waits(tools, client, start, monkeypatch):
    monkeypatch.setattr(launcher, "HISTORY_EVENTS", 40)
    monkeypatch.setattr(run_workflow, "_HARD_EVENTS", 120)
    made = []
    tools.write(name="rare", approval=False, rate="1/h")(lambda: made.append(1))
    tools.read(name="other")(lambda: 1)
    rounds = step("c", "other", for_each=list(range(40)), max_parallel=1, after=["a"])
    run = await start([step("a", "rare"), step("b", "rare", after=["a"]), rounds])

    await until(run, "step_done", "c")
    await waiting(run)
    await run.cancel()
    assert ((await run.result()).status, made) == ("cancelled", [1])
    assert len(await history(client, run)) > 1


async def test_a_claimed_write_whose_turn_ran_out_waits_for_another(tools, client, start, monkeypatch):
    made, store, run_claimed = [], client._session.store, writes._run
    tools.write(name="pay", approval=False, rate="1/h", retry=1)(lambda: made.append(1))

    async def after_a_stall(*args):
        await store.write(lambda connection: connection.execute(rate_turns.update().values(holder="other")))
        args[-1]._held_until = -math.inf
        return await run_claimed(*args)

    monkeypatch.setattr(writes, "_run", after_a_stall)
    monkeypatch.setattr(rates, "_RENEW_SECONDS", 600)
    monkeypatch.setattr(rates, "SOON_SECONDS", 0.05)
    run = await start([step("a", "pay")])
    await waiting(run)
    assert not made
    await store.write(lambda connection: connection.execute(rate_turns.delete()))
    assert ((await run.result()).error, made) == (None, [1])


async def test_a_call_that_runs_on_frees_its_turn(tools, start, monkeypatch):
    monkeypatch.setattr(rates, "SENDING_SECONDS", 0.1)
    both = asyncio.Barrier(2)

    @tools.read(rate="1/0.1s")
    async def meet() -> None:
        await both.wait()

    assert (await (await start([step("a", "meet", for_each=[1, 2])])).result()).error is None
