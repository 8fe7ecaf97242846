"""A resolution answers one attempt and yields to the ledger, and the record says only what is so."""

import asyncio

import pytest

from sagaplan import Plan, ToolError, Worker
from sagaplan.engine.values import Value
from sagaplan.store import ledger
from tests.replay.live import replay
from tests.runs.hotel import call
from tests.support.fixtures import history, refused, until

LETTER = [call("mail", "letter", fallback={"tool": "book"}), call("mail", "copy", "${letter}")]


async def lands_late(client, run, key, phase, result=None):
    """Record a success, as a frozen worker does when it wakes after its attempt was taken for lost."""
    wanted = ledger.Entry(key=key, phase=phase, run=run.id, call="")
    request = ledger.ClaimRequest(wanted, "frozen", execution="", attempts=1, repeatable=False, order=0)
    await client._session.store.write(ledger.succeed, request, Value(data=result), {})


@pytest.mark.parametrize(
    ("action", "result", "answer"),
    [
        ("fail", None, "CONFLICT"),
        ("abandon", None, "CONFLICT"),
        ("done", "a guess", "CONFLICT"),
        ("done", "late", "accepted"),
        ("retry", None, "accepted"),
    ],
)
async def test_the_run_goes_on_from_a_success_that_the_ledger_has_since_recorded(
    client, start, hotel, action, result, answer
):
    hotel.dropped.add("letter")
    run = await start(LETTER)
    await run.wait()
    hotel.mend()
    await lands_late(client, run, hotel.keys["letter"], "write", "late")

    resolving = run.resolve("letter", action, result=result)
    assert (await refused(resolving) if answer == "CONFLICT" else (await resolving).outcome) == answer
    outcome = await run.result()
    assert (outcome.status, outcome.standing) == ("completed", ["letter", "copy"])
    assert hotel.effects == ["mail copy#1 using late"]
    assert (await run.resolve("letter", "done")).outcome == "repeat"
    assert await refused(run.resolve("letter", "fail")) == "NOT_RESOLVABLE"
    assert await refused(run.resolve("copy", "done")) == "NOT_RESOLVABLE"


async def test_a_compensation_that_has_since_succeeded_cannot_be_abandoned(client, start, hotel):
    hotel.down.add("last")
    hotel.stuck.add("room")
    run = await start([call("book", "room"), call("look", "last", after="room")])
    await run.wait()
    await lands_late(client, run, hotel.keys["room"], "undo")

    assert await refused(run.resolve("room", "abandon")) == "CONFLICT"
    outcome = await run.result()
    assert (outcome.standing, outcome.step("room").status) == ([], "compensated")


async def test_a_resolution_of_an_earlier_attempt_is_refused(start, hotel):
    hotel.dropped.add("letter")
    run = await start(LETTER)
    first = (await run.wait()).step("letter").attention_id
    after = (await run.status()).last_event
    await run.resolve("letter", "retry", attention_id=first)
    await until(run, "attention_needed", after=after)

    for action in ("retry", "fail", "abandon"):
        assert await refused(run.resolve("letter", action, attention_id=first)) == "STALE_REQUEST"
    view = await run.status()
    assert (view.attention, hotel.attempts["letter"]) == (["letter"], 2)
    hotel.mend()
    await run.resolve("letter", "retry", attention_id=view.step("letter").attention_id)
    assert (await run.result()).step("letter").attention_id is None
    assert hotel.effects == ["mail letter#1", "mail copy#1 using letter#1"]


async def test_retries_that_were_queued_with_no_worker_make_one_attempt(client, tools, hotel):
    hotel.dropped.add("letter")
    async with Worker(tools, grace=0):
        run = await client.start(Plan(steps=LETTER))
        after = (await run.wait()).last_event
    for _ in range(3):
        assert (await run.resolve("letter", "retry")).outcome == "queued"
    async with Worker(tools, grace=0):
        await until(run, "attention_needed", after=after)
        await run.resolve("letter", "abandon")
        await run.result()
    assert hotel.attempts["letter"] == 2


async def test_a_cancelled_run_does_not_call_an_unknown_write_again(start, hotel):
    hotel.dropped.add("letter")
    run = await start(LETTER)
    await run.wait()
    hotel.mend()
    await run.cancel()
    await until(run, "attention_needed", after=(await until(run, "rollback_started")).number)

    assert await refused(run.resolve("letter", "retry")) == "NOT_RESOLVABLE"
    await run.resolve("letter", "fail")
    outcome = await run.result()
    assert (outcome.status, outcome.standing, hotel.effects) == ("cancelled", [], [])


@pytest.mark.parametrize(
    ("fault", "action", "cancel_first"),
    [("dropped", "retry", False), ("dropped", "fail", False), ("down", "retry", True)],
)
async def test_a_resolution_that_is_queued_with_a_cancel_makes_no_write(
    client, tools, hotel, fault, action, cancel_first
):
    getattr(hotel, fault).add("room")
    plan = Plan(steps=[call("book", "room", fallback=None if fault == "down" else {"tool": "mail"})])
    async with Worker(tools, grace=0):
        run = await client.start(plan, on_failure="pause")
        await run.wait()
    hotel.mend()
    requests = [run.resolve("room", action), run.cancel()]
    for request in reversed(requests) if cancel_first else requests:
        await request
    async with Worker(tools, grace=0):
        outcome = await run.result()
    assert (outcome.status, outcome.standing, hotel.attempts["room"]) == ("cancelled", [], 1)
    assert hotel.effects == (["unbook None"] if (fault, action) == ("dropped", "retry") else [])


async def test_an_approval_that_is_queued_after_a_cancel_makes_no_write(client, tools, hotel):
    async with Worker(tools, grace=0):
        run = await client.start(Plan(steps=[call("mail", "letter", approval=True)]))
        await run.wait()
    await run.cancel()
    await run.approve("letter")
    async with Worker(tools, grace=0):
        outcome = await run.result()
    assert (outcome.status, outcome.step("letter").status, hotel.effects) == ("cancelled", "skipped", [])
    await replay(run, *await history(client, run))


async def test_attention_lists_only_what_can_be_resolved_once_one_of_two_items_has_failed(start, hotel):
    hotel.down |= {"ana", "bo"}
    hotel.stuck.add("room")
    each = call("mail", "${item}", id="each", for_each=["ana", "bo"], after="room")
    run = await start([call("book", "room"), each], on_failure="pause")
    for item in ("each[0]", "each[1]"):
        await until(run, "attention_needed", item)
    await run.resolve("each[0]", "fail")
    await until(run, "attention_withdrawn", "each[1]")
    await until(run, "attention_needed", "room")

    view = await run.status()
    assert (view.attention, view.step("each[1]").status) == (["room"], "failed")
    await run.resolve("room", "abandon")
    outcome = await run.result()
    assert (outcome.standing, outcome.step("room").status) == (["room"], "compensation_failed")


async def test_a_terminated_retry_says_compensated_only_of_the_kept_items_that_were(
    client, start, tools, hotel
):
    began, release = asyncio.Event(), asyncio.Event()
    hold = tools.write(name="hold")(lambda name: name)

    @hold.compensate(retry=1)
    async def let_go(result: str | None) -> None:
        if result == "bo":
            began.set()
            await release.wait()
            raise ToolError("The desk is closed.")

    each = call("hold", "${item}", id="each", for_each=["ana", "bo"])
    run = await start([each, {"id": "q", "ask": "Keep them?", "after": "each"}], on_failure="continue")
    await run.wait()
    await run.reject("q")
    await run.result()
    again = await run.retry()
    await again.wait()
    await again.cancel()
    await until(again, "step_compensated", "each[0]")
    await began.wait()
    await (await client._session.handle(again.id)).terminate()
    outcome = await again.result()
    release.set()

    assert (outcome.error.code, outcome.standing) == ("TERMINATED", ["each[1]"])
    assert [one.id for one in outcome.steps if one.status == "compensated"] == ["each[0]"]


async def test_an_answer_about_an_earlier_attempt_is_refused_after_the_run_has_ended(start, hotel):
    hotel.dropped.add("letter")
    run = await start([call("mail", "letter")])
    first = await until(run, "attention_needed")
    old = (await run.status()).step("letter").attention_id
    await run.resolve("letter", "retry")
    await until(run, "attention_needed", after=first.number)
    latest = (await run.status()).step("letter").attention_id
    await run.resolve("letter", "abandon")
    await run.result()

    assert await refused(run.resolve("letter", "fail", attention_id=old)) == "STALE_REQUEST"
    assert (await run.status()).standing == ["letter"]
    assert (await run.resolve("letter", "fail", attention_id=latest)).outcome == "accepted"
