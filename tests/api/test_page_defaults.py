"""The page marks the defaults among a request's arguments."""

import pytest
from playwright.async_api import expect
from pydantic import BaseModel

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


class Line(BaseModel):
    sku: str
    quantity: int = 1


class Terms(BaseModel):
    days: int = 30


@pytest.fixture
def tools(tools):
    @tools.write
    def order(lines: list[Line], currency: str = "EUR", terms: Terms = Terms()) -> None: ...  # noqa: B008

    return tools


@pytest.mark.slow
async def test_a_card_marks_each_default(desk, page):
    lines = [{"sku": "cable", "quantity": 500}, {"sku": "server"}]
    plan = {"steps": [{"id": "buy", "tool": "order", "args": {"lines": lines}}]}
    await desk.call("root", "POST", "/v1/runs", json={"plan": plan})
    await page.get_by_role("link", name="Inbox").click()
    await expect(page.locator(".request :has(> .default)")).to_have_text(
        ["1default", "EURdefault", "termsdefault"]
    )
