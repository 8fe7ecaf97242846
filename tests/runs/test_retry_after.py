"""`ToolError(retry_after=...)` in whole runs."""

import asyncio
import time

import pytest

from sagaplan import Context, Retry, ToolError
from tests.support.fixtures import step, until

PAUSE = 1.2
QUICK = Retry(attempts=2, delay=0.01, max_delay=0.01)


def busy_at_first(times):
    times.append(time.time())
    if len(times) == 1:
        raise ToolError("Slow down.", retry_after=PAUSE)


async def test_every_kind_of_attempt_waits_as_asked_past_its_timeout_and_max_delay(tools, start):
    times = {kind: [] for kind in ("read", "inline", "prepare", "write", "compensation")}

    @tools.read(retry=QUICK, timeout=1)
    async def look() -> None:
        busy_at_first(times["read"])

    @tools.read(retry=QUICK, timeout=1, inline=True)
    async def glance() -> None:
        busy_at_first(times["inline"])

    @tools.write(retry=QUICK, timeout=1)
    async def book() -> None:
        busy_at_first(times["write"])

    @book.prepare
    async def quote(ctx: Context) -> None:
        busy_at_first(times["prepare"])

    @book.compensate(retry=QUICK, timeout=1)
    async def release(ctx: Context, result: None) -> None:
        busy_at_first(times["compensation"])

    @tools.read
    async def fail() -> None:
        raise ToolError("No.", "REFUSED")

    steps = [step("a", "look"), step("b", "glance"), step("c", "book")]
    outcome = await (await start([*steps, step("d", "fail", after=["a", "b", "c"])])).result()

    assert (outcome.error.code, outcome.standing) == ("REFUSED", [])
    for kind, (first, second) in times.items():
        assert second - first >= PAUSE - 0.05, kind


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize("pause", ["10ms", -1, float("nan"), "soon"])
async def test_a_tool_that_keeps_asking_to_wait_has_only_its_attempts(tools, start, inline, pause):
    attempts = []

    @tools.read(retry=QUICK, inline=inline)
    async def look(ctx: Context) -> None:
        attempts.append(ctx.attempt)
        raise ToolError("Slow down.", "BUSY", retry_after=pause)

    outcome = await (await start([step("a", "look")])).result()

    assert (outcome.error.code, attempts) == ("BUSY", [1, 2])


@pytest.mark.parametrize("kind", ["read", "inline", "write"])
async def test_a_long_pause_holds_up_neither_other_steps_nor_a_cancel(tools, start, kind):
    attempts, asked = [], asyncio.Event()
    declare = tools.write(approval=False) if kind == "write" else tools.read(inline=kind == "inline")

    @declare
    async def busy() -> None:
        attempts.append(1)
        asked.set()
        raise ToolError("Come back tomorrow.", retry_after="1d")

    @tools.read
    async def other() -> None:
        await asked.wait()

    run = await start([step("a", "busy"), step("b", "other"), {"id": "c", "ask": "Well?", "after": ["b"]}])
    await until(run, "step_done", "b")
    await run.cancel()
    outcome = await run.result()

    assert (outcome.status, outcome.standing, attempts) == ("cancelled", [], [1])
