"""In Chromium, every choice says what it will do, and then does that."""

import pytest
from playwright.async_api import expect

from sagaplan import Worker
from sagaplan.client import reconciliation
from tests.api.browser import assert_accessible, browsing, on_sqlite, press
from tests.api.treasury import call, card, dialog, request_of, transfers, treasury  # noqa: F401
from tests.support.fixtures import until

pytestmark = [pytest.mark.slow, on_sqlite, pytest.mark.usefixtures("treasury")]


def effect(page, words):
    return dialog(page).locator("details").filter(has_text=words).locator("li")


async def test_rejecting_one_item_warns_that_the_approved_ones_will_be_undone(desk, browser):
    run = await desk.start("requester", transfers(30))
    await request_of(run, "pay[0]")
    ana = await browser.sign_in("ana", "/#/inbox")
    await expect(ana.get_by_label("Tick pay[0]")).to_be_visible()
    await run.approve("pay[0]", by="ben", roles=["finance"])
    await until(run, "step_done", "pay[0]")
    await ana.get_by_label("Tick pay[5]").check()
    await press(ana, "Reject ticked")
    await expect(dialog(ana)).to_contain_text("The run will stop and fail.")
    await expect(effect(ana, "1 write will be undone")).to_contain_text(['"claim-0"'])
    await expect(dialog(ana)).to_contain_text("28 open requests will be withdrawn")
    await assert_accessible(ana)

    await run.approve("pay[1]", by="ben", roles=["finance"])
    await until(run, "step_done", "pay[1]")
    await press(ana, "Reject 1 request")
    await expect(dialog(ana).get_by_role("alert")).to_contain_text("nothing was sent")
    await expect(effect(ana, "2 writes will be undone")).to_have_count(2)
    await press(ana, "Reject 1 request")
    await run.result()
    assert sorted(desk.effects)[:2] == [("recall", "claim-0"), ("recall", "claim-1")]
    await expect(ana.locator(".many .tally")).to_contain_text("Approved: 2 · Withdrawn: 27 · Rejected: 1")


async def test_cancel_and_retry_name_the_writes_that_they_undo_keep_and_make_again(desk, browser):
    kept = {"id": "deposit", "keep": True, "steps": [call("hold", "reserve", name="deposit")]}
    pay = call("pay", "transfer", {"after": ["room", "deposit"]}, account="a", cents=1)
    run = await desk.start("ana", kept, call("room", "reserve", name="room"), pay)
    await request_of(run, "pay")
    ana = await browser.sign_in("ana", f"/#/runs/{run.id}")
    await press(ana, "Cancel")
    await expect(effect(ana, "will be undone")).to_have_text(['room reserve {"name":"room"} by release'])
    await expect(effect(ana, "will stay in effect")).to_contain_text(["deposit.hold"])
    await assert_accessible(ana)
    await press(ana, "Cancel the run")
    await expect(card(ana, "pay")).to_contain_text("Withdrawn")

    await press(ana, "Retry")
    await expect(effect(ana, "will be sent again")).to_contain_text(["room reserve last time"])
    await expect(dialog(ana)).to_contain_text("without earlier edits")
    await expect(effect(ana, "will stay in effect")).to_contain_text(["deposit.hold"])
    await expect(effect(ana, "may still write")).to_contain_text(["pay transfer"])
    await assert_accessible(ana)
    await press(ana, "Retry the run")
    await press(ana, "Approve")
    await desk.run((await run.status()).retried_as).result()
    assert desk.effects[2:] == [("release", "room"), ("reserve", "room"), ("transfer", "a", 1)]


async def test_three_unknown_writes_are_told_apart_and_resolved_with_a_form(desk, browser):
    parcels = call("send", "post", {"for_each": ["Bonn", "Graz", "Bern"]}, to="${item}")
    run = await desk.start("ana", parcels, call("note", "reserve", name="${send[1].tracking}"))
    ana = await browser.sign_in("ana", f"/#/runs/{run.id}")
    await expect(ana.locator(".request.attention")).to_have_count(3)
    await expect(card(ana, "Graz")).to_contain_text("post: Hand a parcel to the courier.")
    await assert_accessible(ana)
    await press(card(ana, "Graz"), "It happened")
    await press(ana, "Resolve")
    await expect(dialog(ana).get_by_role("alert")).to_contain_text("tracking: This needs a value.")
    await dialog(ana).get_by_label("tracking").fill("007")
    await assert_accessible(ana)
    await press(ana, "Resolve")
    await expect(card(ana, "Graz")).to_contain_text("Resolved by ana")
    await press(card(ana, "Bonn"), "Try again")
    await expect(effect(ana, "will be sent again")).to_contain_text(["Bonn"])
    await press(ana, "Go back")

    await press(ana, "Cancel")
    await expect(effect(ana, "must be resolved")).to_have_count(2)
    await press(ana, "Cancel the run")
    await expect(ana.get_by_text("No longer waits for this choice")).to_have_count(2)
    for city in ("Bonn", "Bern"):
        asking = ana.locator(".request").filter(has_text=city)
        await expect(asking.get_by_role("button")).to_have_text(
            ["It happened", "It did not happen", "Leave it as it is"]
        )
        await press(asking, "It did not happen")
        await press(ana, "Resolve")
    ended = await run.result()
    assert (ended.status, ended.step("send[1]").result["tracking"]) == ("cancelled", "007")
    assert sorted(desk.effects) == [("post", "Bern"), ("post", "Bonn"), ("post", "Graz")]


async def test_retry_is_offered_only_once_it_would_start(desk, browser):
    run = await desk.start("ana", call("send", "post", to="Bonn"))
    await run.wait()
    await run.resolve("send", "abandon")
    await run.result()
    ana = await browser.sign_in("ana", f"/#/runs/{run.id}")
    await expect(ana.locator(".retry")).to_contain_text("is unknown")
    await expect(ana.locator(".retry")).not_to_contain_text("sagaplan resolve")
    await expect(ana.get_by_role("button", name="Retry")).to_have_count(0)
    await assert_accessible(ana)
    await press(ana, "It did not happen")
    await press(ana, "Resolve")
    await expect(ana.get_by_role("button", name="Retry")).to_be_visible()
    assert desk.effects == [("post", "Bonn")]


async def test_an_undo_in_doubt_is_resolved_after_the_end(desk, browser):
    run = await desk.start("ana", call("car", "rent"), {"id": "check", "tool": "refuse", "after": ["car"]})
    await run.wait()
    await run.resolve("car", "abandon")
    await run.result()
    ana = await browser.sign_in("ana", f"/#/runs/{run.id}")
    await expect(ana.locator(".retry")).to_contain_text("the compensation of 'car' is unknown")
    await press(ana, "It is not undone")
    await press(ana, "Resolve")
    await press(ana, "Retry")
    await expect(effect(ana, "will stay in effect")).to_contain_text(["car rent"])
    assert desk.effects == [("rent",)]


async def test_a_rejected_draft_and_a_revision_are_reviewed_as_changes(desk, model, browser):
    room, check = call("room", "reserve", name="suite"), {"id": "check", "tool": "refuse", "after": ["room"]}
    second = {"steps": [room | {"args": {"name": "single"}}, check], "result": "${room}"}
    pay = call("pay", "transfer", account="${room}", cents=5)
    model.add(
        {"steps": [room], "result": "${room}"},
        second,
        {"action": "replan", "steps": [pay], "result": "${pay}"},
    )
    run = desk.run((await desk.post("ana", "/v1/runs", {"goal": "Book a room", "review": True})).json()["id"])
    ana = await browser.sign_in("ana", "/#/inbox")
    asking = ana.locator(".request")

    await asking.get_by_label("Reason").fill("Too dear")
    await press(ana, "Reject")
    await expect(dialog(ana)).to_contain_text("will ask the model for another plan")
    await press(dialog(ana), "Reject")
    await expect(card(ana, "suite").first).to_contain_text("Rejectedby ana: Too dear")
    await expect(asking.locator("summary .badge")).to_have_text(["Changed", "New"])
    assert "Too dear" in model.prompt() and desk.effects == []
    await press(ana, "Approve")

    await expect(asking.locator("summary:has(.badge)")).to_have_text(["pay transfer New"])
    await expect(asking).to_contain_text("Already started: room, check")
    await expect(asking).to_contain_text("accountsingle")
    await assert_accessible(ana)
    assert desk.effects == [("reserve", "single")]
    await press(ana, "Approve")
    await expect(asking).to_contain_text("account from the result of room")
    await expect(asking).to_contain_text("cents from the model")
    await press(ana, "Approve")
    await run.result()
    assert desk.effects == [("reserve", "single"), ("transfer", "single", 5)]


async def test_a_plan_and_a_block_show_the_values_that_will_run(desk, browser):
    inner = [
        call("seat", "reserve", name="${first} for ${inputs.who + ''}"),
        call("bag", "reserve", name="${seat}"),
    ]
    steps = [call("first", "reserve", name="${inputs.who}"), {"id": "trip", "approval": True, "steps": inner}]
    plan = {"inputs": {"who": {"type": "string", "default": "nobody"}}}
    run = await desk.start("ana", *steps, plan=plan, inputs={"who": "Zoe"}, review=True)
    ana = await browser.sign_in("ana", "/#/inbox")
    asking = ana.locator(".request")
    await expect(asking).to_contain_text("whoZoe")
    await expect(asking).to_contain_text("<first, known when it runs> for Zoe")
    await expect(asking).not_to_contain_text("nobody")
    await expect(asking.locator(".dry-run")).to_contain_text("Needs approval")
    await assert_accessible(ana)
    await press(ana, "Approve")

    await expect(asking).to_contain_text("nameZoe for Zoe")
    await expect(asking).to_contain_text("name<seat, known when it runs>")
    await expect(asking).not_to_contain_text("${")
    await assert_accessible(ana)
    await press(ana, "Approve")
    await run.result()
    assert [name for _, name in desk.effects] == ["Zoe", "Zoe for Zoe", "Zoe for Zoe"]


async def test_with_no_worker_a_decision_is_queued_and_no_forecast_is_made_up(bare, monkeypatch):
    async with Worker(bare.tools, grace=0, settings=bare.settings):
        run = await bare.start("ana", call("pay", "transfer", account="a", cents=1))
        await request_of(run, "pay")
    # Temporal lists a worker for a while after it has stopped, and this one's process lives on.
    monkeypatch.setattr(reconciliation, "_is_alive", lambda poller: False)
    async with browsing(bare) as browser:
        ana = await browser.sign_in("ana", "/#/inbox")
        await press(ana, "Reject")
        await expect(dialog(ana)).to_contain_text("has no worker that answers")
        await press(ana, "Go back")
        await press(ana, "Approve")
        await expect(card(ana, "pay")).to_contain_text("QueuedYour approval waits for a worker")
        assert bare.effects == []
        await bare.work()
        await expect(card(ana, "pay")).to_contain_text("Approvedby ana")
    await run.result()
    assert bare.effects == [("transfer", "a", 1)]
