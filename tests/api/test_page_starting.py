"""Starting a run from the page is guided, and safe to repeat."""

import asyncio
import json

import pytest
from playwright.async_api import expect

from sagaplan.store import runs
from tests.api.browser import assert_accessible, on_sqlite, press
from tests.api.desk import PAY

pytestmark = [on_sqlite, pytest.mark.slow]

CHARGE = """\
description: Charge a customer.
matches: ["charge {customer}"]
inputs:
  customer: {type: string, description: Who pays}
  cents: {type: integer, default: 100}
  pin: {type: string, secret: true, default: null}
steps:
  - {id: charge, tool: charge, args: {customer: "${inputs.customer}", cents: "${inputs.cents}"}}
"""


@pytest.fixture
def charges(tools):
    made = []

    @tools.write(approval=False)
    def charge(customer: str, cents: int) -> None:
        made.append((customer, cents))

    charge.compensate(lambda: None)
    return made


@pytest.fixture
async def relay(desk):
    """Stands between the server and Temporal. While `up` is false, it drops every connection."""
    host, _, port = desk.settings.temporal_address.rpartition(":")

    class Relay:
        up, writers = True, []

        def cut(self):
            self.up = False
            for writer in self.writers:
                writer.transport.abort()

    async def pump(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)

    async def connect(reader, writer):
        if relay.up:
            far_reader, far_writer = await asyncio.open_connection(host, int(port))
            relay.writers += [writer, far_writer]
            await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer), return_exceptions=True)
        writer.close()

    relay = Relay()
    async with await asyncio.start_server(connect, "127.0.0.1", 0) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        desk.settings = desk.settings.model_copy(update={"temporal_address": address})
        await desk.serve()
        yield relay
        relay.cut()


def editor(page):
    return page.get_by_label("Plan, as YAML or JSON")


def completes(page):
    return expect(page.locator(".heading .badge")).to_have_text("Completed")


async def test_with_no_model_a_playbook_is_filled_in_reviewed_run_and_run_again(
    charges, desk, browser, monkeypatch, tmp_path
):
    (folder := tmp_path / "books").mkdir()
    (folder / "charge.yaml").write_text(CHARGE)
    monkeypatch.delenv("SAGAPLAN_MODEL")
    await desk.serve(playbooks=folder)
    page = await browser.sign_in("requester")

    await expect(page.locator(".start")).to_contain_text("No model is set")
    await expect(page.locator(".start")).to_contain_text("Who pays")
    await press(page, "Check")
    await expect(page.locator(".start [role=alert]")).to_contain_text("customer: This needs a value.")
    await assert_accessible(page)
    await page.get_by_label("customer").fill("007")
    await page.get_by_label("cents").fill("9000")
    await page.get_by_label("Review the plan").check()
    await press(page, "Start")

    await expect(page.locator(".request .value").first).to_contain_text("cents9000")
    await expect(page.locator(".request")).to_contain_text("1 step can write.")
    await assert_accessible(page)
    assert charges == []
    await press(page, "Approve")
    await completes(page)
    assert charges == [("007", 9000)]

    await page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    await press(page, "Plan")
    await expect(page.locator(".board .value").first).to_contain_text("cents9000")
    await press(page, "Copy as YAML")
    await expect(page.get_by_text("Copied the plan.")).to_be_visible()
    copied = await page.evaluate("navigator.clipboard.readText()")
    await assert_accessible(page)
    await page.get_by_role("link", name="Edit and run again").click()
    await expect(editor(page)).to_have_value(copied)
    await expect(page.get_by_label("Review the plan")).to_be_checked()
    await page.get_by_label("Review the plan").uncheck()
    await page.get_by_label("cents").fill("250")
    await press(page, "Start")
    await completes(page)
    assert charges == [("007", 9000), ("007", 250)]


async def test_a_draft_survives_without_its_secret_and_a_verdict_does_not_outlive_its_plan(charges, page):
    await page.get_by_role("textbox", name="Goal").fill("a goal")
    await page.get_by_label("Review the plan").press("Enter")
    await expect(page.get_by_label("Review the plan")).to_be_checked()
    await press(page, "Plan")
    await editor(page).fill(CHARGE)
    await page.get_by_label("customer").fill("Ana")
    await page.get_by_label("pin").fill("swordfish")

    await page.get_by_role("link", name="Tools").click()
    await expect(page.get_by_role("heading", name="Tools")).to_be_visible()
    for come_back in (page.go_back, page.reload):
        await come_back()
        await expect(editor(page)).to_have_value(CHARGE)
        await expect(page.get_by_label("customer")).to_have_value("Ana")
        await expect(page.get_by_label("pin")).to_have_value("")
    assert "swordfish" not in await page.evaluate("JSON.stringify([sessionStorage, localStorage])")
    await expect(page.get_by_text("There are no runs yet.")).to_be_visible()

    await press(page, "Check")
    await expect(page.get_by_text("passes the check")).to_be_visible()
    await expect(page.locator(".start")).to_contain_text("1 step can write.")
    await expect(page.locator(".dry-run .badge")).to_have_text(["Write", "Can be undone"])
    await assert_accessible(page)
    await editor(page).fill(CHARGE.replace("tool: charge", "tool: chrage"))
    await expect(page.get_by_text("passes the check")).to_have_count(0)
    await press(page, "Check")
    await expect(page.locator(".start [role=alert]")).to_contain_text("line 8")
    await expect(page.locator(".gutter b")).to_have_text("8")

    await press(page, "Sign out")
    assert await page.evaluate("sessionStorage.length") == 0
    assert charges == []


async def test_a_start_while_temporal_is_down_is_queued_and_entering_it_again_charges_once(
    charges, desk, relay, browser
):
    page = await browser.sign_in("requester")
    plan = json.dumps({"steps": [{"id": "c", "tool": "charge", "args": {"customer": "Ana", "cents": 5}}]})
    relay.cut()
    for _ in range(2):
        await press(page, "Plan")
        await editor(page).fill("")
        await editor(page).fill(plan)
        await press(page, "Start")
        await expect(page.locator(".start")).to_contain_text("The run is queued")
        run = await page.locator(".start .notice a").text_content()
        await page.reload()
    # Nobody reads the run from here on, so it is the server that starts it.
    await page.close()
    relay.up = True

    with desk.session.watcher.watch(run) as watch:
        while (await desk.store.read(runs.progress, run)).status != "completed":
            await watch.grown(1)
    assert [one["id"] for one in (await desk.get("root", "/v1/runs")).json()] == [run]
    assert charges == [("Ana", 5)]


async def test_a_start_whose_reply_is_lost_is_not_made_twice(desk, page):
    async def lose_reply(route):
        await route.fetch()
        await route.abort()

    await page.route("**/v1/runs", lose_reply, times=1)
    await press(page, "Plan")
    await editor(page).fill(json.dumps({"steps": [PAY]}))
    await press(page, "Start")
    await expect(page.locator(".start .notice a")).to_be_visible()
    await press(page, "Start")
    await press(page, "Approve")
    await completes(page)
    assert len((await desk.get("root", "/v1/runs")).json()) == 1
    assert desk.effects == [("pay", "Acme", 9000)]
