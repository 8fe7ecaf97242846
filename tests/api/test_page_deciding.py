"""In Chromium, a decision applies only to what was on the screen."""

import asyncio
import datetime

import pytest
from playwright.async_api import expect

from sagaplan.store import tokens
from tests.api.browser import PHONE, assert_accessible, on_sqlite, press
from tests.api.treasury import call, card, dialog, request_of, transfers, treasury  # noqa: F401
from tests.support.fixtures import until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("treasury")]

INBOX = "/#/inbox"
MORE = {"id": "more", "ask": "Anything else?"}


async def hold_refreshes(page):
    """From now on the inbox hears nothing by itself, as between two refreshes."""
    held = asyncio.Event()
    await page.route("**/v1/approvals?*limit=*", lambda route: held.set())
    await held.wait()


async def test_a_card_that_another_approver_decided_stays_in_place_and_takes_no_click(desk, browser):
    small, large = (
        call("small", "transfer", account="a", cents=100),
        call("large", "transfer", account="b", cents=9_000_000),
    )
    run = await desk.start("requester", small, large)
    await until(run, "approval_requested", "large")
    await until(run, "approval_requested", "small")
    ana, ben = await browser.sign_in("ana", INBOX), await browser.sign_in("ben", INBOX)
    await expect(ana.locator(".request")).to_have_count(2)
    await assert_accessible(ana)
    approve = card(ana, "small").get_by_role("button", name="Approve")
    await approve.hover()
    pointer, below = await approve.bounding_box(), await card(ana, "large").bounding_box()

    await card(ben, "small").get_by_label("Reason").fill("Invoice seen")
    await press(card(ben, "small"), "Approve")
    await expect(card(ana, "small")).to_contain_text("Approvedby ben: Invoice seen")
    await ana.mouse.dblclick(pointer["x"] + 10, pointer["y"] + 10)
    assert await card(ana, "large").bounding_box() == below
    await assert_accessible(ana)

    await until(run, "step_done", "small")
    assert [one.step for one in (await run.status()).approvals] == ["large"]
    assert desk.effects == [("transfer", "a", 100)]
    await press(ana, "Clear what is decided")
    await expect(ana.locator("article.decision")).to_have_count(1)


@on_sqlite
async def test_whoever_loses_a_race_is_told_so_for_good(desk, browser):
    names = ["won", "edited", "twice"]
    run = await desk.start(
        "requester", *(call(name, "transfer", account=name, cents=1) for name in names), MORE
    )
    ana = await browser.sign_in("ana", INBOX)
    await expect(ana.locator(".request")).to_have_count(4)
    await hold_refreshes(ana)
    await press(card(ana, "Approve won"), "Reject")
    await expect(dialog(ana)).to_contain_text("The run will stop and fail.")
    await run.approve("won", by="ben", roles=["finance"])
    await run.approve("twice", by="ben", roles=["finance"])
    await run.approve("edited", by="ben", roles=["finance"], args={"cents": 2})

    await press(dialog(ana), "Reject")
    await expect(dialog(ana)).to_contain_text("was already approved")
    await press(dialog(ana), "Go back")
    await expect(card(ana, "Approve won")).to_contain_text("Your rejection did not count. Approvedby ben")
    await press(card(ana, "Approve edited"), "Approve")
    await expect(card(ana, "Approve edited")).to_contain_text("Your approval did not count. Editedby ben")
    await press(card(ana, "Approve twice"), "Approve")
    await expect(card(ana, "Approve twice")).to_contain_text("Already approvedby ben")
    await assert_accessible(ana)

    await run.answer("more", "no")
    assert (await run.result()).status == "completed"
    assert sorted(desk.effects) == [
        ("transfer", "edited", 2),
        ("transfer", "twice", 1),
        ("transfer", "won", 1),
    ]


@on_sqlite
async def test_two_approvers_who_click_at_once_pay_once(desk, browser):
    run = await desk.start("requester", call("pay", "transfer", account="a", cents=100))
    pages = [await browser.sign_in(who, INBOX) for who in ("ana", "ben")]
    for page in pages:
        await expect(page.get_by_role("button", name="Approve")).to_be_enabled()
        await hold_refreshes(page)
    await asyncio.gather(*(press(page, "Approve") for page in pages))
    await run.result()

    told = sorted([await page.locator(".outcome:has-text('by') strong").inner_text() for page in pages])
    assert told == ["Already approved", "Approved"]
    assert desk.effects == [("transfer", "a", 100)]


@on_sqlite
async def test_a_card_that_expires_says_so_and_so_does_a_link_to_it(desk, browser):
    ana = await browser.sign_in("ana", INBOX)
    run = await desk.start("ana", call("offer", "bid", cents=5))
    request = (await until(run, "approval_requested")).data["request"]
    await ana.goto(f"{desk.url}{INBOX}?run={run.id}&request={request}")
    await expect(card(ana, "offer")).to_contain_text("ExpiredNobody decided in time.")
    await ana.reload()
    await expect(card(ana, "offer")).to_contain_text("Expired")
    await assert_accessible(ana)
    await ana.goto(f"{desk.url}{INBOX}?run={run.id}&request=0123456789abcdef")
    await expect(ana.locator(".inbox .notice")).to_contain_text("has no request")
    assert desk.effects == []


@on_sqlite
async def test_an_edit_is_seen_with_its_preview_before_anyone_approves_it(desk, browser):
    step = call(
        "pay",
        "wire",
        {"description": "Pay the supplier 👩‍👩‍👧 ❤️\r\nin full"},
        account="${inputs.iban}",
        cents=900_000,
    )
    run = await desk.start(
        "requester", step, plan={"inputs": {"iban": {"type": "string"}}}, inputs={"iban": "DE01"}
    )
    link = f"{INBOX}?run={run.id}&request={await request_of(run, 'pay')}"
    ana, ben = await browser.sign_in("ana", link), await browser.sign_in("ben", INBOX)
    await expect(card(ana, "pay")).to_be_focused()
    for text in (
        "Pay the supplier",
        "wire: Send money abroad.",
        "account from the input iban",
        "cents from the plan",
    ):
        await expect(card(ben, "pay")).to_contain_text(text)
    await expect(ben.locator("mark")).to_have_count(0)

    await press(ana, "Edit")
    await dialog(ana).get_by_label("account").fill("DE02")
    await dialog(ana).get_by_label("cents").fill("9000")
    await dialog(ana).get_by_label("Why").fill("Two zeros too many")
    await assert_accessible(ana)
    await press(ana, "Save and preview")
    await expect(card(ana, "pay")).to_contain_text("balance_after9991000")
    await expect(card(ana, "pay")).to_contain_text("0 of 2 approvals")
    await press(ana, "Approve")
    await expect(card(ana, "pay")).to_contain_text("CountedYour approval is in. It needs 1 more.")
    await ana.goto(desk.url + INBOX)
    await expect(ana.get_by_text("Nothing is waiting for you.")).to_be_visible()

    await expect(card(ben, "pay")).to_contain_text("Editedby ana: Two zeros too many")
    await expect(card(ben, "pay")).to_contain_text("cents900000")
    await assert_accessible(ben)
    await press(ben, "Show the edited request")
    await expect(ben.locator(".diff tbody tr")).to_have_text(["accountDE01DE02", "cents9000009000"])
    await expect(ben.locator(".edit")).to_contain_text("Two zeros too many")
    await expect(card(ben, "pay")).to_contain_text("account, cents from an edit by ana")
    await assert_accessible(ben)
    assert desk.effects == []
    await press(ben, "Approve")
    await run.result()
    assert desk.effects == [("wire", "DE02", 9000)]


@on_sqlite
async def test_a_person_who_may_not_decide_is_told_why(desk, browser):
    run = await desk.start("ana", call("access", "grant", user="ana", managers=["ana", "ben"]))
    link = f"{INBOX}?run={run.id}&request={await request_of(run, 'access')}"
    for who, why in (("ana", "You asked for this run"), ("root", "Only ben may decide this.")):
        page = await browser.sign_in(who, link)
        await expect(card(page, "access")).to_contain_text(why)
        await expect(card(page, "access").get_by_role("button")).to_have_count(0)
    await assert_accessible(page)
    await press(await browser.sign_in("ben", link), "Approve")
    await run.result()
    assert desk.effects == [("grant", "ana")]


@on_sqlite
async def test_an_edit_arrives_exactly_or_is_refused(desk, browser):
    given = {"reference": None, "cents": 1, "to": {"city": "Bonn"}, "due": "2030-01-31", "memo": "old"}
    run = await desk.start("ana", call("bill", "invoice", **given))
    ana = await browser.sign_in("ana", f"/#/runs/{run.id}")
    await press(ana, "Edit")
    for name, text in {"reference": "4711.10", "cents": "12.000", "due": "0", "memo": ""}.items():
        await dialog(ana).get_by_label(name, exact=True).fill(text)
    await press(ana, "Save and preview")
    await expect(dialog(ana).locator("[aria-invalid]")).to_have_count(2)
    await assert_accessible(ana)

    await ana.set_viewport_size({"width": 1280, "height": 500})
    for name, text in {"cents": str(10**30), "due": "2031-02-03"}.items():
        await dialog(ana).get_by_label(name, exact=True).fill(text)
    await press(ana, "Save and preview")
    await expect(dialog(ana).get_by_text(f"the number {10**30}")).to_be_in_viewport(ratio=1)

    for name, text in {
        "cents": str(2**53 + 1),
        "due": "2031-02-03",
        "price": "4711.10",
        "postcode": "01067",
    }.items():
        await dialog(ana).get_by_label(name, exact=True).fill(text)
    await dialog(ana).get_by_label("speed").select_option(label="fast")
    await press(ana, "Save and preview")
    await expect(ana.locator(".diff")).to_contain_text("to.postcodenull01067")
    await assert_accessible(ana)
    await press(ana, "Approve")
    await run.result()
    address, due = {"city": "Bonn", "postcode": "01067"}, datetime.date(2031, 2, 3)
    assert desk.effects == [("invoice", "4711.10", 2**53 + 1, address, "4711.10", due, None, "fast")]


@on_sqlite
async def test_a_question_has_a_field_for_each_part_of_its_answer(desk, browser):
    day = {"type": "string", "format": "date", "description": "The day of delivery."}
    parts = {"day": day, "boxes": {"type": "integer", "default": 2}}
    when = {
        "id": "when",
        "ask": "When?",
        "returns": {"type": "object", "properties": parts, "required": ["day"]},
    }
    hold = call("hold", "reserve", name="${when.day} ${who}")
    run = await desk.start("ana", when, {"id": "who", "ask": "For whom?"}, hold)
    ana = await browser.sign_in("ana", INBOX)

    await press(card(ana, "For whom?"), "Answer")
    await expect(card(ana, "For whom?").get_by_role("alert")).to_contain_text("needs a value")
    await ana.get_by_label("Your answer").fill(" ")
    await press(card(ana, "For whom?"), "Answer")
    await expect(card(ana, "For whom?").get_by_role("alert")).to_contain_text("is empty")
    await ana.get_by_label("day").fill("next tuesday")
    await press(card(ana, "When?"), "Answer")
    await expect(ana.get_by_label("day")).to_have_accessible_description(
        "The day of delivery. Write a date such as 2030-01-31."
    )
    await expect(card(ana, "When?")).to_contain_text("default 2")
    await expect(card(ana, "When?").get_by_label("Reason")).to_be_visible()
    await assert_accessible(ana)

    await ana.get_by_label("day").fill("2031-02-03")
    await press(card(ana, "When?"), "Answer")
    await ana.get_by_label("Your answer").fill("null")
    await press(card(ana, "For whom?"), "Answer")
    await run.result()
    assert desk.effects == [("reserve", "2031-02-03 null")]


@on_sqlite
async def test_a_table_sends_what_is_ticked_with_its_edit_and_its_reason(desk, browser):
    run = await desk.start("requester", transfers(30, on_item_failure="skip"))
    await request_of(run, "pay[0]")
    ana = await browser.sign_in("ana", INBOX)
    await press(ana, "pay[1]")
    await expect(dialog(ana)).to_contain_text("account, cents from the item pay[1]")
    await assert_accessible(ana)
    await press(ana, "Edit")
    await dialog(ana).get_by_label("cents").fill("9000")
    await press(ana, "Save and preview")
    await expect(ana.locator(".diff")).to_contain_text("cents1019000")
    await press(ana, "Close")

    await ana.get_by_label("Tick all shown").check()
    for left in (28, 29):
        await ana.get_by_label(f"Tick pay[{left}]").uncheck()
    await assert_accessible(ana)
    await press(ana, "Approve ticked")
    await expect(dialog(ana)).to_contain_text(
        f"{sum(range(100, 128)) - 101 + 9000:,} in total, from 100 to 9,000 each"
    )
    await expect(dialog(ana)).to_contain_text("1 of these had their arguments edited.")
    await assert_accessible(ana)
    await press(ana, "Approve 28 requests")
    await expect(ana.locator(".many .tally")).to_have_text("0 ticked · Approved: 28 · Open: 2")

    await ana.get_by_label("Tick all shown").check()
    await press(ana, "Reject ticked")
    await expect(dialog(ana)).to_contain_text("2 items will be left out")
    await expect(dialog(ana)).to_contain_text("Nothing will be undone")
    await dialog(ana).get_by_label("Reason").fill("No receipt")
    await press(ana, "Reject 2 requests")
    ended = await run.result()
    assert [item.error.message for item in ended.failed_items] == ["Rejected by ana: No receipt"] * 2
    paid = {("transfer", f"claim-{at}", 9000 if at == 1 else 100 + at) for at in range(28)}
    assert sorted(desk.effects) == sorted(paid)


@on_sqlite
async def test_a_table_tells_spaces_apart_and_says_why_a_row_was_not_approved(desk, browser):
    accounts = ["a b", "a   b", "a\u00a0b", "c"]
    each = {"for_each": accounts, "on_item_failure": "skip"}
    run = await desk.start("requester", call("pay", "transfer", each, account="${item}", cents=1))
    await request_of(run, "pay[0]")
    ana = await browser.sign_in("ana", INBOX)
    cells = ana.locator('.cell[data-name="account"]')
    await expect(cells).to_have_count(4)
    assert sorted(await cells.all_inner_texts()) == ['"a   b"', '"a b"', '"aU+00A0b"', '"c"']

    await ana.get_by_label("Tick all shown").check()
    await press(ana, "Approve ticked")
    await run.reject("pay[0]", by="ben", roles=["finance"])
    edit = {"request": await request_of(run, "pay[3]"), "args": {"cents": 2}}
    await desk.post("approver", f"/v1/runs/{run.id}/edit", edit)
    await press(ana, "Approve 4 requests")
    for said in ("Late (rejected): 1", "Late (edited): 1", "Approved: 2", "still needs approval"):
        await expect(ana.locator(".many")).to_contain_text(said)
    await run.reject("pay[3]", by="ben", roles=["finance"])
    await run.result()
    assert sorted(desk.effects) == [("transfer", name, 1) for name in sorted(accounts[1:3])]


@on_sqlite
async def test_five_hundred_requests_are_decided_by_keyboard_on_a_phone(desk, browser):
    run = await desk.start("requester", transfers(500))
    await until(run, "approval_requested", "pay[499]")
    ana = await browser.sign_in("ana", INBOX)
    await ana.set_viewport_size(PHONE)
    await expect(ana.locator(".many tbody tr")).to_have_count(500)
    await expect(ana.locator("#who .name")).to_be_in_viewport()
    size = await ana.evaluate("[document.documentElement.scrollWidth, document.documentElement.scrollHeight]")
    assert size[0] == PHONE["width"] and size[1] < 2 * PHONE["height"]

    await ana.get_by_label("Filter the rows").fill("claim-49")
    await expect(ana.locator(".many tbody tr:visible")).to_have_count(11)
    for key in ("Tab", "Space", "End", "Space", "Tab", "Enter"):
        await ana.keyboard.press(key)
    await expect(dialog(ana)).to_contain_text("748 in total")
    await assert_accessible(ana)
    for key in ("Tab", "Enter"):
        await ana.keyboard.press(key)
    await expect(ana.locator(".many .tally")).to_contain_text("Approved: 2")
    await expect(ana.locator(".many")).to_be_focused()
    await assert_accessible(ana)
    for step in ("pay[49]", "pay[499]"):
        await until(run, "step_done", step)
    assert sorted(desk.effects) == [("transfer", "claim-49", 149), ("transfer", "claim-499", 599)]


@on_sqlite
async def test_a_tab_never_acts_as_someone_other_than_it_shows(desk, browser):
    async def stay_signed_in(page, who):
        await page.get_by_label("Token").fill(desk.secrets[who])
        await page.get_by_label("Stay signed in").check()
        await press(page, "Sign in")
        await expect(page.locator("#who .name")).to_have_text(who)

    run = await desk.start("requester", call("pay", "transfer", account="a", cents=1))
    first = await browser.open(INBOX)
    second = await browser.open(INBOX, beside=first)
    await expect(second.get_by_label("Token")).to_be_visible()
    await stay_signed_in(first, "ana")
    await stay_signed_in(second, "ben")
    await expect(first.locator(".signin")).to_contain_text("another tab")
    await second.reload()
    await press(second, "Approve")
    assert (await until(run, "decision")).data["by"] == "ben"

    await desk.store.write(tokens.revoke, "ben")
    await expect(second.locator(".signin")).to_contain_text("Your token has been revoked")
    await assert_accessible(second)
