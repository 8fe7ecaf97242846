"""Attempts of async functions on a program's loop that something blocks."""

import asyncio
import contextvars
import threading

import pytest

from sagaplan.activities.attempts import Attempt
from sagaplan.tools import program_loop
from sagaplan.tools.program_loop import PROGRAM_LOOP, ProgramLoop


@pytest.fixture
async def worker(monkeypatch):
    """Runs a coroutine on another loop, as a worker of the test's loop."""
    monkeypatch.setattr(program_loop, "_BLOCKED_SECONDS", 0.1)
    context = contextvars.copy_context()
    context.run(PROGRAM_LOOP.set, ProgramLoop())
    return lambda work: asyncio.to_thread(context.run, asyncio.run, work)


async def blocking(attempt):
    while not attempt._call.blocks:
        await asyncio.sleep(0.01)


@pytest.mark.parametrize("in_subtask", [False, True])
async def test_the_log_names_the_tool_that_blocks_and_the_place(worker, caplog, in_subtask):
    release = threading.Event()

    async def fetch():
        release.wait(60)

    async def hog():
        await (asyncio.gather(fetch()) if in_subtask else fetch())

    async def work():
        attempt = Attempt(hog, 60, None, tool="lookup")
        await blocking(attempt)
        release.set()
        return await attempt.ending()

    assert (await worker(work())).error is None
    (warning,) = [text for text in caplog.messages if "the tool 'lookup'" in text]
    assert " in fetch" in warning if in_subtask else " in hog" in warning


async def test_a_call_that_is_given_up_before_it_could_begin_is_excused_and_never_runs(worker):
    release, ran = threading.Event(), []

    async def hog():
        release.wait(60)

    async def neighbour():
        ran.append(True)

    async def work():
        await blocking(culprit := Attempt(hog, 0.2, None))
        endings = [await Attempt(neighbour, 60, None).ending(within=0.1), await culprit.ending(within=0.1)]
        await asyncio.sleep(0)
        release.set()
        await culprit.running
        return endings

    waited, blocked = await worker(work())
    assert (waited.excused, ran) == (True, [])
    assert (blocked.error.code, blocked.excused) == ("TOOL_TIMEOUT", False)


async def test_a_timed_out_function_counts_as_running_until_it_has_cleaned_up(worker):
    begun, steps = threading.Event(), []

    async def slow():
        try:
            begun.set()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            steps.append("cleaned up")

    async def work():
        attempt = Attempt(slow, 0.01, None)
        await asyncio.to_thread(begun.wait)
        steps.append((await attempt.ending()).error.code)
        await attempt.running
        steps.append("ended")

    await worker(work())
    assert steps[-1] == "ended" and sorted(steps[:2]) == ["TOOL_TIMEOUT", "cleaned up"]
