"""The page, in Chromium."""

import json

import pytest
from playwright.async_api import expect

from tests.api.browser import MARKUP, PHONE, node, on_sqlite, press
from tests.api.desk import ECHO, MAIL, PAY

pytestmark = on_sqlite


async def test_a_run_is_started_watched_edited_and_approved_and_markup_stays_text(desk, model, page):
    goal, payee, huge = MARKUP.format("goal"), MARKUP.format("payee"), 2**53 + 1
    pay = PAY | {"args": {"payee": payee + "\u202e", "cents": huge}, "after": ["echo", "other"]}
    model.add({"steps": [ECHO, ECHO | {"id": "other"}, pay], "result": {"paid": "${pay}"}})

    await page.get_by_role("textbox", name="Goal").fill(goal)
    await page.keyboard.press("Control+Enter")
    await expect(page.get_by_role("heading", level=1)).to_have_text(goal)
    await expect(page.locator(".request .value").first).to_have_text(f"payee{payee}U+202Ecents{huge}")
    await expect(page.locator(".request")).to_contain_text(f"balance_after{10_000 - huge}")
    await expect(page.locator(".edge")).to_have_count(2)
    [shown] = (await desk.get("root", "/v1/approvals")).json()

    await press(page, "Edit")
    await page.get_by_label("cents").fill('"lots"')
    await press(page, "Save and preview")
    await expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("cents")
    await page.get_by_label("cents").fill("250")
    async with page.expect_request("**/edit") as sent:
        await press(page, "Save and preview")
    assert (await sent.value).post_data_json == {
        "request": shown["request"],
        "args": {"cents": 250},
        "reason": None,
    }
    await expect(page.locator(".request")).to_contain_text("balance_after9750")
    await press(page, "Approve")

    await expect(page.locator(".result")).to_contain_text(payee)
    await expect(node(page, "pay")).to_have_accessible_name("pay, pay, Done")
    assert desk.effects == [("pay", payee + "\u202e", 250)]
    await node(page, "pay").press("ArrowUp")
    await expect(page.locator(".detail")).to_contain_text("hello")
    await press(page, "Activity")
    await expect(page.locator(".activity")).to_contain_text("root: Approved 'pay'.")
    assert await page.locator("main img, #planted").count() == 0
    await page.get_by_role("link", name="Runs", exact=True).click()
    await expect(page.locator(".run b")).to_have_text(goal)

    await page.goto(f"{desk.url}/docs")
    await expect(page.get_by_text("/v1/runs/{run}/approve")).to_be_visible()


@pytest.mark.slow
async def test_on_a_phone_a_person_answers_decides_a_batch_and_resolves(desk, page):
    await page.set_viewport_size(PHONE)
    ask = {"id": "ask", "ask": "哪个仓库？", "returns": {"enum": ["上海", "北京"]}}
    each = MAIL | {"id": "m" * 100, "for_each": list("abcdefg"), "args": {"text": "${ask}${item}"}}
    await press(page, "Plan")
    plan = {"steps": [ask, each, {"id": "ship", "tool": "ship", "after": each["id"]}]}
    await page.get_by_label("Plan, as YAML or JSON").fill(json.dumps(plan))
    await press(page, "Check")
    await expect(page.get_by_text("passes the check: 3 steps")).to_be_visible()
    await press(page, "Start")

    await page.get_by_label("Your answer").select_option(label="北京")
    await press(page, "Answer")
    await page.get_by_label("Tick all shown").check()
    await page.get_by_label(f"Tick {each['id']}[6]").uncheck()
    assert await page.evaluate("document.documentElement.scrollWidth") == 360
    await press(page, "Approve ticked")
    await press(page, "Approve 6 requests")
    await expect(page.locator(".many .tally")).to_contain_text("Approved: 6")
    await page.get_by_role("link", name="Inbox").click()
    await press(page.locator(".inbox"), "Approve")
    await page.get_by_role("link", name="Needs attention").click()
    await press(page, "It did not happen")
    await press(page, "Resolve")

    await expect(page.get_by_role("button", name="Retry")).to_be_visible()
    assert sorted(desk.effects) == [("mail", f"北京{letter}") for letter in "abcdefg"]
