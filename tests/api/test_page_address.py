"""The address holds what the page shows."""

import pytest
from playwright.async_api import expect

from sagaplan.engine import events as e
from tests.api.browser import assert_accessible, node, on_sqlite, press
from tests.api.desk import ECHO, MAIL
from tests.support.logs import record

pytestmark = [on_sqlite, pytest.mark.slow]


async def test_the_list_comes_back_with_its_filter_search_pages_and_place(desk, page):
    for number in range(130):
        ending = e.RunEnded(status="completed" if number % 10 == 0 else "cancelled")
        await desk.store.write(record, f"old-{number}", [ECHO], [ending])
    await press(page, "Failed")
    await page.get_by_role("searchbox").fill("old")
    await expect(page.locator(".run code").nth(9)).to_have_text("old-119")
    await page.get_by_role("button", name="Show older runs").press("Enter")
    await expect(page.locator(".run")).to_have_count(100)
    await page.keyboard.press("Tab")
    await expect(page.locator(".run").nth(50)).to_be_focused()
    assert page.url == f"{desk.url}/#/?filter=failed&search=old&pages=2"

    row = page.locator(".run").nth(80)
    await row.click()
    await expect(node(page, "echo")).to_be_visible()
    for come_back in (page.go_back, page.reload):
        await come_back()
        await expect(row).to_be_in_viewport()
        await expect(page.get_by_role("searchbox")).to_have_value("old")
        await expect(page.get_by_role("button", name="Failed")).to_have_attribute("aria-pressed", "true")
    await assert_accessible(page)


async def test_a_shared_link_opens_the_same_step_and_tab_and_decides_that_run(desk, browser, page):
    await desk.start("requester", ECHO, MAIL | {"args": {"text": "other"}})
    run = await desk.start("requester", ECHO, MAIL, id="a:b")
    await page.goto(f"{desk.url}/#/runs/a%3Ab")
    await node(page, "echo").click()
    await press(page, "Activity")

    shared = await browser.sign_in("requester", page.url.removeprefix(desk.url))
    await expect(shared.locator(".detail h2")).to_have_text("echo")
    await expect(shared.locator(".activity")).to_be_visible()
    await press(shared, "Approve")
    await run.result()
    assert desk.effects == [("mail", "hello")]
