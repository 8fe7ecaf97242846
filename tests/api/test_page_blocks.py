"""The page shows blocks, loops, callbacks and locks."""

import pytest
from playwright.async_api import expect

from sagaplan import ToolError
from sagaplan.engine import events as e
from sagaplan.engine.values import Failure, Value
from tests.api.browser import MARKUP, node, press
from tests.support.fixtures import until
from tests.support.logs import record

pytestmark = [pytest.mark.parametrize("database_url", ["sqlite"], indirect=True), pytest.mark.slow]

ACCOUNT = {"id": "account", "tool": "open_account", "args": {"name": "${hire}"}}
LICENCES = {
    "id": "licences",
    "for_each": ["mail", "chat"],
    "steps": [{"id": "seat", "tool": "seat", "args": {"name": "${account}"}}],
}


@pytest.fixture
def tools(tools):
    @tools.write(approval=False)
    def open_account(name: str) -> str:
        return name

    open_account.compensate(lambda: None)

    @tools.read
    def seat(name: str) -> int:
        if name.startswith("<"):
            raise ToolError(f"No seat for {name}.")
        return 1

    @tools.read
    def count(after: int) -> int:
        return after + 1

    return tools


async def test_a_block_opens_to_any_depth_by_keyboard_and_its_failed_item_is_plain(desk, page):
    hires = ["ana", MARKUP.format("bo"), "cy"]
    people = {
        "id": "people",
        "for_each": "${hires}",
        "as": "hire",
        "on_item_failure": "skip",
        "steps": [ACCOUNT, LICENCES],
    }
    pages = {
        "id": "pages",
        "tool": "count",
        "args": {"after": "${previous ?? 0}"},
        "repeat_while": "${previous < 3}",
    }
    run = await desk.start("root", {"id": "hires", "value": hires}, people, pages)
    await page.goto(f"{desk.url}/#/runs/{run.id}")

    await expect(page.locator(".heading")).to_contain_text("Completed1 item left out")
    await expect(page.locator(".failed-items")).to_contain_text(f"No seat for {hires[1]}.")
    await expect(node(page, "people")).to_contain_text("1 of 3 left out")
    await expect(node(page, "pages")).to_contain_text("3 rounds")
    await expect(node(page, "hires")).to_have_accessible_name("hires, value, Done")
    await node(page, "people").press("Enter")
    for focused in ("people[1].account", "people[1].licences"):
        await page.keyboard.press("Enter" if focused.endswith("account") else "ArrowDown")
        await expect(node(page, focused)).to_be_focused()
    await expect(node(page, "people[1].account")).to_have_accessible_name(
        "people[1].account, open_account, Undone"
    )
    await page.keyboard.press("Enter")
    await expect(page.locator(".trail")).to_contain_text("people›[1]›licences›[")
    await page.keyboard.press("Escape")
    await expect(node(page, "people[1].licences")).to_be_focused()
    await page.keyboard.press("Escape")
    await expect(node(page, "people")).to_be_focused()

    await press(page, "Plan")
    await expect(page.locator(".inner .inner summary")).to_have_text("seat seat")
    assert await page.locator("main img, #planted").count() == 0


async def test_on_a_phone_a_person_approves_a_block_sends_a_value_and_sees_a_lock(desk, page):
    await page.set_viewport_size({"width": 360, "height": 740})
    returns = {"type": "object", "properties": {"parcels": {"type": "integer"}}, "required": ["parcels"]}
    shipped = {"id": "shipped", "receive": "The laptop has shipped", "returns": returns, "after": ["account"]}
    steps = [ACCOUNT | {"args": {"name": "ana"}}, shipped]
    run = await desk.start("root", {"id": "order", "approval": True, "lock": "desk", "steps": steps})
    await until(run, "approval_requested")
    second = await desk.start("root", {"id": "next", "tool": "count", "args": {"after": 0}, "lock": "desk"})

    await page.goto(f"{desk.url}/#/runs/{second.id}")
    await expect(page.locator(".detail .notice")).to_contain_text(run.id)
    await expect(node(page, "next")).to_have_accessible_name("next, count, Waiting")
    await page.goto(f"{desk.url}/#/runs/{run.id}")
    await expect(page.locator(".request summary:has(code)")).to_have_text(
        ["account open_account", "shipped receive"]
    )
    await press(page, "Approve")
    await press(page, "order.shipped")
    await page.get_by_label("parcels").fill('"two"')
    await press(page, "Send")
    await expect(page.get_by_role("alert")).to_contain_text("parcels")
    assert await page.evaluate("document.documentElement.scrollWidth") == 360
    await page.get_by_label("parcels").fill("2")
    await press(page, "Send")

    assert (await run.result()).step("order.shipped").result == {"parcels": 2}


async def test_one_of_two_thousand_items_is_found_by_its_status_or_its_number(desk, page):
    steps = [{"id": name, "value": 1} for name in "abc"]
    error = Failure(code="TOOL_FAILED", message="No seats.", step="people[1500].b")
    log = [e.StepStarted(step="people", items=Value(data=list(range(2000))))]
    log += [e.StepDone(step=f"people[{n}]{name}") for n in range(2000) for name in ("", ".a", ".b", ".c")]
    log += [e.StepFailed(step=call, error=error) for call in (error.step, "people[1500]")]
    log += [
        e.ItemLeftOut(step="people[1500]", error=error),
        e.StepDone(step="people"),
        e.RunEnded(status="completed"),
    ]
    await desk.store.write(record, "large", [{"id": "people", "for_each": [], "steps": steps}], log)
    await page.goto(f"{desk.url}/#/runs/large")

    await expect(page.locator(".members button")).to_have_count(48)
    await press(page, "Left out 1")
    await expect(page.locator(".members button")).to_have_text(["[1500]"])
    await page.get_by_label("Number").fill("1999")
    await press(page, "Go to it")
    await expect(node(page, "people[1999].c")).to_be_visible()
    await press(page, "people[1500].b")
    await expect(page.locator(".detail")).to_contain_text("No seats.")
