"""Attempts, unknown outcomes and compensation, against a list that the product cannot see."""

import asyncio
import threading

import pytest

from sagaplan import Breaker, Context, Plan, Retry, SagaplanError, ToolError, Worker
from sagaplan.messages import HEARTBEAT_TIMEOUT_SECONDS
from tests.support.fixtures import step, until

QUICK = Retry(attempts=3, delay=0.01)


def later(seconds, event):
    """Here the passing of time is the fault under test."""
    asyncio.get_running_loop().call_later(seconds, event.set)


@pytest.mark.parametrize(
    ("idempotent", "errors", "attempts", "status", "undone"),
    [
        (False, [ToolError("busy", retry=True)], 2, "done", []),
        (False, [ToolError("declined")], 1, "failed", []),
        (False, [ToolError("busy", retry=True)] * 3, 3, "failed", []),
        (False, [OSError("reset")], 1, "compensated", [None]),
        (False, [SystemExit(1)], 1, "compensated", [None]),
        (True, [OSError("reset")], 2, "done", []),
        (True, [OSError("reset")] * 3, 3, "compensated", [None]),
        (True, [OSError("reset"), ToolError("declined")], 2, "compensated", [None]),
    ],
)
async def test_what_follows_a_failed_attempt(start, tools, idempotent, errors, attempts, status, undone):
    seen, refunds = [], []

    @tools.write(idempotent=idempotent, retry=QUICK)
    async def charge(ctx: Context) -> int:
        seen.append((ctx.attempt, ctx.idempotency_key))
        if ctx.attempt <= len(errors):
            raise errors[ctx.attempt - 1]
        return 1

    @charge.compensate
    def refund(ctx: Context, result):
        assert ctx.idempotency_key == seen[0][1]
        refunds.append(result)

    outcome = await (await start([step("a", "charge")])).result()
    assert seen == [(number + 1, seen[0][1]) for number in range(attempts)]
    assert (outcome.steps[0].status, outcome.steps[0].attempts, refunds) == (status, attempts, undone)
    assert len(outcome.steps[0].failed_attempts) == min(len(errors), attempts)
    assert outcome.standing == (["a"] if status == "done" else [])


@pytest.mark.slow
async def test_a_blocking_tool_that_outlasts_the_heartbeat_timeout_is_called_once(start, tools):
    calls, release = [], threading.Event()

    @tools.write(idempotent=True, approval=False)
    def write() -> None:
        calls.append("write")
        release.wait()

    @tools.read
    def read() -> None:
        calls.append("read")
        release.wait()

    run = await start([step("a", "write"), step("b", "read")])
    await until(run, "step_started", "b")
    later(HEARTBEAT_TIMEOUT_SECONDS + 2, release)
    assert ((await run.result()).status, sorted(calls)) == ("completed", ["read", "write"])


@pytest.mark.parametrize(
    ("idempotent", "expected"),
    [(False, ["began", "committed", "undo None"]), (True, ["began", "committed", "began", "committed"])],
)
async def test_a_thread_past_its_timeout_is_never_overtaken(start, tools, idempotent, expected):
    effects, release, keys = [], threading.Event(), set()

    @tools.write(timeout=0.5, idempotent=idempotent, retry=QUICK)
    def charge(ctx: Context) -> int:
        keys.add(ctx.idempotency_key)
        effects.append("began")
        release.wait()
        effects.append("committed")
        return 1

    charge.compensate(lambda result: effects.append(f"undo {result}"))
    run = await start([step("a", "charge")])
    while not (notes := (await run.status()).notes) or "past its timeout" not in notes[-1]:
        assert effects in ([], ["began"])
    release.set()
    outcome = await run.result()
    assert (effects, len(keys)) == (expected, 1)
    assert (outcome.error and outcome.error.code) == (None if idempotent else "TOOL_TIMEOUT")


async def test_a_sibling_s_write_is_compensated_after_its_commit(start, tools):
    effects, began, release = [], asyncio.Event(), asyncio.Event()

    @tools.write
    async def slow() -> str:
        began.set()
        await release.wait()
        effects.append("committed")
        return "receipt"

    slow.compensate(lambda result: effects.append(f"undo {result}"))

    @tools.read
    async def fails() -> None:
        await began.wait()
        raise ToolError("no")

    run = await start([step("a", "slow"), step("b", "fails")])
    await until(run, "step_failed", "b")
    later(2, release)
    assert ((await run.result()).standing, effects) == ([], ["committed", "undo receipt"])


async def test_a_cancel_stops_a_read_and_a_write_that_no_worker_has_taken(client, tools, ledger):
    tools.write(name="far", queue=f"{tools.name}-far", approval=False)(lambda: ledger.append("far"))
    tools.read(name="hang")(asyncio.Event().wait)
    plan = Plan(
        steps=[step("a", "book", {"what": "a"}), step("b", "far", after="a"), step("c", "hang", after="a")]
    )
    async with Worker(tools, queues=[tools.name], grace=0):
        run = await client.start(plan)
        await until(run, "step_started", "c")
        await run.cancel(by="ana", reason="wrong day")
        outcome = await run.result()
    assert (outcome.status, outcome.error.message) == ("cancelled", "Cancelled by ana: wrong day")
    assert [one.status for one in outcome.steps] == ["compensated", "skipped", "skipped"]
    assert ledger == ["book a", "unbook a"]


async def test_an_irreversible_write_is_listed_as_standing(start, ledger):
    steps = [step("a", "book", {"what": "a"}), step("b", "mail", {"to": "b"}, after="a")]
    outcome = await (await start([*steps, step("c", "refuse", after="b")])).result()
    assert (outcome.error.code, outcome.error.step, outcome.standing) == ("NO_STOCK", "c", ["b"])
    assert ledger == ["book a", "mail b", "unbook a"]


@pytest.mark.parametrize(
    ("action", "result", "status", "standing", "effects"),
    [
        ("retry", None, "completed", ["a", "b", "c"], ["ship", "mail 2"]),
        ("done", 9, "completed", ["a", "b", "c"], ["mail 9"]),
        ("fail", None, "failed", [], ["unbook a"]),
        ("abandon", None, "failed", ["b"], ["unbook a"]),
    ],
)
async def test_an_unknown_irreversible_write_is_put_before_a_person(
    start, tools, ledger, action, result, status, standing, effects
):
    keys = set()

    @tools.write(approval=False)
    async def ship(ctx: Context) -> int:
        keys.add(ctx.idempotency_key)
        ledger.append("ship")
        return ctx.attempt if ctx.attempt > 1 else "not a number"

    run = await start(
        [step("a", "book", {"what": "a"}), step("b", "ship", after="a"), step("c", "mail", {"to": "${b}"})]
    )
    view = await run.wait()
    assert (view.status, view.attention, view.standing) == ("needs_attention", ["b"], ["a", "b"])
    assert (view.step("b").status, view.step("b").error.code) == ("unknown", "INVALID_RESULT")
    with pytest.raises(SagaplanError, match="not a valid result of 'ship'"):
        await run.resolve("b", "done", result="nine")
    await run.resolve("b", action, result=result)
    outcome = await run.result()
    assert (outcome.status, outcome.standing, ledger[2:], len(keys)) == (status, standing, effects, 1)


async def test_a_failed_compensation_is_never_reported_as_a_clean_rollback(start, tools, ledger):
    broken = True

    @tools.write
    def hold() -> None: ...

    @hold.compensate(retry=QUICK)
    def release() -> None:
        if broken:
            raise OSError("down")
        ledger.append("release")

    run = await start(
        [step("a", "book", {"what": "a"}), step("b", "hold", after="a"), step("c", "refuse", after="b")]
    )
    view = await run.wait()
    assert (view.status, view.standing, ledger) == ("needs_attention", ["a", "b"], ["book a"])
    assert (view.step("b").status, view.step("b").error.attempts) == ("compensation_failed", 3)
    broken = False
    await run.resolve("b", "retry")
    assert ((await run.result()).standing, ledger) == ([], ["book a", "release", "unbook a"])


async def test_concurrency_is_a_limit_on_calls_at_once(start, tools):
    inside, peak, both = 0, 0, asyncio.Barrier(2)

    @tools.write(concurrency=2, approval=False)
    async def job() -> None:
        nonlocal inside, peak
        inside += 1
        peak = max(peak, inside)
        await both.wait()
        await asyncio.to_thread(lambda: None)
        inside -= 1

    outcome = await (await start([step("a", "job", for_each=list(range(10)))])).result()
    assert (outcome.status, peak) == ("completed", 2)


async def test_an_open_breaker_spares_the_tool_and_a_fallback_stands_in(start, tools):
    calls = []

    @tools.read(breaker=Breaker(failures=2, reset="1h"), retry=QUICK, fallback="cached")
    def live(key: str) -> str:
        calls.append(key)
        raise OSError("down")

    tools.read(name="cached")(lambda key: f"old {key}")
    steps = [step("a", "live", {"key": "a"}), step("b", "live", {"key": "b"}, after="a")]
    outcome = await (await start(steps, plan={"result": ["${a}", "${b}"]})).result()
    assert (calls, outcome.result) == (["a", "a"], ["old a", "old b"])
    assert outcome.step("b").degraded and "failed 2 times in a row" in outcome.step("b").reason


async def test_a_tool_s_roles_bind_the_actor(start, tools):
    tools.read(name="salaries", roles=["hr"])(lambda ctx: f"{ctx.actor.name} may")
    with pytest.raises(SagaplanError, match="hr"):
        await start([step("a", "salaries")], actor="ana")
    run = await start([step("a", "salaries")], actor="ana", roles=["hr"])
    assert (await run.result()).steps[0].result == "ana may"


async def test_a_read_that_hangs_gives_its_slot_back(start, tools):
    never = threading.Event()
    tools.read(name="stuck", timeout=0.2, concurrency=1, retry=QUICK)(lambda: never.wait())
    error = (await (await start([step("a", "stuck")])).result()).error
    never.set()
    assert (error.code, error.attempts) == ("TOOL_TIMEOUT", 3)
