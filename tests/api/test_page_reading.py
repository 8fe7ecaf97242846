"""A run's page tells the whole truth, as do its status and the command line."""

from typing import Literal

import pytest
from playwright.async_api import expect
from pydantic import BaseModel, Field

from sagaplan import Approval, ToolError
from sagaplan.cli import reports
from tests.api.browser import MARKUP, assert_accessible, browsing, node, on_sqlite, press
from tests.api.desk import ECHO, MAIL
from tests.support.fixtures import until

pytestmark = [on_sqlite, pytest.mark.slow]

CHARGE = {"id": "charge", "tool": "charge", "args": {"cents": 5}}
BREAK = {"id": "break", "tool": "look", "args": {"number": 25}, "after": ["charge"]}


class Line(BaseModel):
    quantity: int = Field(1, ge=1, description="How many")


@pytest.fixture
def books(tools):
    """What the tools have done. A charge of 13 cents cannot be refunded."""
    done = []

    @tools.write(approval=False)
    def charge(cents: int) -> int:
        done.append(cents)
        return cents

    @charge.compensate
    def refund(ctx) -> None:
        if ctx.args["cents"] == 13:
            raise ToolError("The bank refuses.")
        done.append(-ctx.args["cents"])

    @tools.read
    def look(number: int) -> int:
        if number == 25:
            raise ToolError("Not there.")
        return number

    @tools.write(approval=False)
    def label(number: int, lines: list[Line] | None = None, size: Literal["S", "L"] = "S") -> None:
        if number == 25:
            raise ToolError("Out of paper.")
        done.append(number)

    @tools.write(approval=Approval(quorum=2, not_requester=True, by=lambda args: ["ana", "bo"]))
    def grant() -> None: ...

    return done


def printed(view):
    return "\n".join(line.plain for line in reports.status_report(view))


async def open_run(desk, page, run):
    await page.goto(f"{desk.url}/#/runs/{run.id}")


async def test_items_that_never_started_fell_back_or_still_stand_are_all_shown(books, desk, page):
    each = {"for_each": "${range(40)}", "args": {"number": "${item}"}, "max_parallel": 1}
    looks = {"id": "looks", "tool": "look", "fallback": {"value": 0}, **each}
    run = await desk.start("root", looks, {"id": "labels", "tool": "label", "after": ["looks"], **each})
    view = await run.result()
    await open_run(desk, page, run)

    assert books == list(range(25))
    assert (view.step("labels").total, view.step("labels").not_started) == (40, 14)
    assert "40 items: 25 done, 1 failed, 14 never started" in printed(view)
    assert "40 items: 39 done, 1 fell back" in printed(view)
    await expect(node(page, "labels")).to_contain_text("14 never started")
    await expect(page.locator(".detail")).to_contain_text("26 of 40 items started; 14 never started.")
    await expect(node(page, "looks")).to_contain_text("1 of 40 fell back")
    await press(page, "and 5 others")
    await expect(page.locator(".links").first.get_by_role("button")).to_have_count(25)
    await press(page, "looks[25]")
    await expect(page.locator(".detail .badge")).to_have_text("Fell back")
    await assert_accessible(page)


async def test_a_waiting_list_shows_progress_out_of_its_total_and_a_timer_its_length(desk, page):
    mails = MAIL | {"for_each": list("abcde"), "args": {"text": "${item}"}}
    run = await desk.start("root", mails, {"id": "pause", "wait": "2h"})
    await until(run, "approval_requested")
    await run.approve("mail[0]")
    await open_run(desk, page, run)

    await expect(node(page, "mail")).to_contain_text("1 of 5 done")
    await expect(node(page, "pause")).to_contain_text("waits 2 h")
    await node(page, "pause").click()
    await expect(page.locator(".detail")).to_contain_text("A wait of 2 h, until")
    assert desk.effects == [("mail", "a")]


async def test_the_requester_sees_that_an_admins_retry_undid_their_write(books, desk, browser):
    steps = [{"id": "order", "steps": [CHARGE]}, BREAK | {"after": ["order"]}, MAIL]
    first = await desk.start("requester", *steps, plan={"on_failure": "continue"})
    await until(first, "approval_requested")
    await first.reject("mail")
    assert (await first.result()).standing == ["order.charge"]
    retry = desk.run((await desk.post("root", f"/v1/runs/{first.id}/retry")).json()["id"])
    await until(retry, "approval_requested")
    await retry.cancel()
    await retry.result()
    page = await browser.sign_in("requester", f"/#/runs/{first.id}")

    assert books == [5, -5]
    assert f"Compensated by the retry {retry.id}: order.charge" in printed(await first.status())
    assert (await desk.get("root", f"/v1/runs/{first.id}/steps/order")).json()["undone_by"] == retry.id
    await expect(node(page, "order")).to_have_accessible_name("order, block, Undone by the retry")
    await assert_accessible(page)
    await page.locator(".notice.undo a").click()
    await expect(page.locator(".heading .badge")).to_have_text("Cancelled")


async def cancel(page):
    await press(page, "Cancel")
    await press(page, "Cancel the run")


async def test_a_cancel_during_a_stuck_rollback_is_answered(books, desk, page):
    run = await desk.start("root", CHARGE | {"args": {"cents": 13}}, BREAK)
    await run.wait()
    await open_run(desk, page, run)
    await cancel(page)
    await expect(page.locator("main")).to_contain_text("was asked to cancel, and its rollback cannot end")
    assert books == [13]


async def test_a_cancel_with_no_worker_is_answered(bare):
    run = await bare.start(None, ECHO)
    async with browsing(bare) as browser:
        page = await browser.open(f"/#/runs/{run.id}")
        await cancel(page)
        await expect(page.locator("main")).to_contain_text("A cancel is queued")
        await bare.work()
        await expect(page.locator(".heading .badge")).to_have_text("Cancelled")


async def test_an_answers_markdown_is_rendered_and_can_load_or_hide_nothing(desk, page):
    lines = [
        "# Cause",
        "The **pool** of `db` in a_b_c is *small*: 2 * 3 * 4.",
        "",
        "3. first",
        "   - inner",
        "7. second",
        "",
        "| pod | ms |",
        "|---|---|",
        "| a | 12 |",
        "",
        MARKUP.format("x"),
        "![logo](http://127.0.0.1:1/a.png) [bank](javascript:alert(1))",
    ]
    run = await desk.start("root", ECHO, plan={"result": {"answer": "\n".join(lines), "citations": []}})
    await open_run(desk, page, run)

    answer = page.locator(".markdown")
    await expect(answer.locator("h3, strong, code, em, ul, td")).to_have_text(
        ["Cause", "pool", "db", "small", "inner", "a", "12"]
    )
    await expect(answer.locator("ol > li").last).to_have_attribute("value", "7")
    await expect(answer).to_contain_text("a_b_c is small: 2 * 3 * 4.")
    await expect(answer).to_contain_text(MARKUP.format("x"))
    await expect(answer.locator("a")).to_have_text(["http://127.0.0.1:1/a.png"])
    assert await page.locator("main img, #planted").count() == 0
    await press(page, "Activity")
    await assert_accessible(page)


async def test_tools_read_as_words_after_an_outage_and_the_reference_has_examples(books, desk, page):
    await page.route("**/v1/tools", lambda route: route.abort(), times=1)
    await page.get_by_role("link", name="Tools").click()
    await expect(page.locator(".entry", has_text="grant").locator(".badge.ask")).to_have_text(
        ["Needs 2 approvals", "Approvers named for each call", "Not by the requester"]
    )
    await page.get_by_text("Takes number, lines, size").click()
    await page.get_by_text("list of object or null").click()
    await expect(page.locator(".fields").first).to_contain_text('size"S" or "L", default "S"')
    await expect(page.locator(".fields .fields")).to_have_text(
        "quantitywhole number, at least 1, default 1How many"
    )
    await assert_accessible(page)

    await page.goto(f"{desk.url}/docs")
    await page.get_by_text("/v1/runs/{run}/cancel").click()
    await expect(page.locator("details pre")).to_contain_text(f"curl -X POST {desk.url}/v1/runs/RUN/cancel")
    await assert_accessible(page)
