"""The page's pictures in the manual and the README. To take them again: pytest tests/api/pictures.py"""

from pathlib import Path

import pytest
from playwright.async_api import expect

from sagaplan import Approval
from tests.api.browser import on_sqlite

pytestmark = on_sqlite

IMAGES = Path(__file__).parents[2] / "docs/images"
PLAN = """
goal: "Order A-1042 arrived damaged: send a replacement and refund the delivery"
inputs:
  order: {type: string}
steps:
  - {id: order, tool: find_order, args: {number: "${inputs.order}"}}
  - {id: stock, tool: check_stock, args: {sku: "${order.sku}"}}
  - {id: policy, tool: refund_policy, args: {sku: "${order.sku}"}}
  - {id: history, tool: past_refunds, args: {customer: "${order.customer}"}}
  - {id: reserve, tool: reserve_item, args: {sku: "${order.sku}"}, when: "${stock > 0}"}
  - id: refund
    description: The parcel was damaged in transit, so the delivery fee goes back.
    tool: refund_card
    when: ${history < policy}
    args: {customer: "${order.customer}", cents: "${order.delivery_cents}"}
  - {id: courier, tool: book_courier, after: [reserve, refund]}
  - {id: notify, tool: mail, args: {text: Your replacement is on its way.}, after: [courier]}
"""


@pytest.fixture
def tools(tools):
    @tools.read
    def find_order(number: str) -> dict:
        return {"sku": "lamp-7", "customer": "cus_8412", "delivery_cents": 2900}

    @tools.read
    def check_stock(sku: str) -> int:
        return 4

    @tools.read
    def refund_policy(sku: str) -> int:
        return 3

    @tools.read
    def past_refunds(customer: str) -> int:
        return 0

    @tools.write(approval=False)
    def reserve_item(sku: str) -> None: ...

    reserve_item.compensate(lambda: None)

    @tools.write(approval=Approval(roles=["finance"]))
    def refund_card(customer: str, cents: int) -> None:
        """Pay money back to the customer's card."""

    @refund_card.prepare
    def preview() -> dict:
        return {"card": "Visa ending 4242", "refundable_cents": 18900}

    @tools.write(approval=False)
    def book_courier() -> None: ...

    return tools


async def test_take_the_pictures(desk, browser):
    await desk.hire({"support": ["finance"]})
    await desk.post(
        "support", "/v1/runs", {"plan": PLAN, "inputs": {"order": "A-1042"}, "id": "refund-a-1042"}
    )
    await desk.run("refund-a-1042").wait()
    page = await browser.sign_in("support", "/#/runs/refund-a-1042")
    await expect(page.get_by_role("button", name="Approve", exact=True)).to_be_enabled()
    await expect(page.locator(".detail")).to_contain_text("cus_8412")

    await page.set_viewport_size({"width": 1280, "height": 800})
    await page.screenshot(path=IMAGES / "page.png")
    await page.set_viewport_size({"width": 390, "height": 780})
    await page.emulate_media(color_scheme="dark")
    await page.get_by_role("link", name="Inbox").click()
    await expect(page.locator(".inbox").get_by_role("button", name="Approve", exact=True)).to_be_enabled()
    await page.screenshot(path=IMAGES / "page-phone.png")
