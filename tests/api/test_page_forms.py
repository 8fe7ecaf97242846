"""The form builder, in Chromium: what is typed arrives exactly, or is refused."""

import datetime
import json
from decimal import Decimal
from typing import Literal

import pytest
from playwright.async_api import expect
from pydantic import BaseModel, Field, SecretStr

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)]

BUILD = """async ([schema, value]) => {
  const { schemaForm } = await import("./static/schema-form.js");
  const { parse } = await import("./static/api.js");
  window.built = schemaForm(schema, value ? parse(value) : undefined);
  document.querySelector("main").replaceChildren(built.element);
}"""
READ = "() => { try { return JSON.stringify(built.read()) } catch (error) { return `!${error.message}` } }"


class Part(BaseModel):
    sku: str
    count: int = 1
    inside: "Part | None" = None


class Order(BaseModel):
    cents: int = Field(description="In the account's currency.", ge=0)
    memo: str | None = None
    rate: float = 1.5
    price: Decimal = Decimal("1.00")
    due: datetime.date | None = None
    at: datetime.datetime | None = None
    speed: Literal["slow", "fast"] = "slow"
    urgent: bool = False
    parts: list[Part] = []
    labels: dict[str, float] = {}
    key: SecretStr | None = None


async def build(page, value=None):
    await page.evaluate(BUILD, [Order.model_json_schema(), value and json.dumps(value)])


async def read(page):
    text = await page.evaluate(READ)
    return text if text.startswith("!") else json.loads(text)


def box(page, name):
    return page.get_by_label(name, exact=True)


async def test_typed_text_arrives_exactly_or_is_refused(page):
    exact = [
        ("cents", str(2**64 + 1), 2**64 + 1),
        ("memo", "null", "null"),
        ("memo", " 4711.10\n", " 4711.10\n"),
        ("rate", "0.10", 0.1),
        ("price", "4711.10", "4711.10"),
        ("due", "2028-02-29", "2028-02-29"),
        ("at", "2028-02-29T09:30:00+01:00", "2028-02-29T09:30:00+01:00"),
        ("labels", f'{{"a": {2**64 + 1}}}', {"a": 2**64 + 1}),
    ]
    for name, typed, value in exact:
        await build(page, {"cents": 1})
        await box(page, name).fill(typed)
        assert await read(page) == {"cents": 1, name: value}
    await box(page, "labels").fill('{"a": 1.0, "b": -0.0, "c": 1e18, "\\":": {"a": 1}}')
    assert repr((await read(page))["labels"]) == repr({"a": 1.0, "b": -0.0, "c": 1e18, '":': {"a": 1}})

    refused = {
        "cents": ["", "12.000", "1,200", "1e3", "007", "-1"],
        "rate": ["", "0.12345678901234567890123", "1e999", "NaN"],
        "price": ["12,50"],
        "due": ["0", "next tuesday", "2027-02-29"],
        "at": ["2028-02-29", "2028-02-29T24:30"],
        "labels": ["{a: 1}", '{"a": 0.12345678901234567890123}', '{"a": 1, "\\u0061": 2}'],
    }
    for name, texts in refused.items():
        for typed in texts:
            await build(page, {"cents": 1})
            await box(page, name).fill(typed)
            assert (await read(page)).startswith(f"!{name}: "), typed
            await expect(box(page, name)).to_have_attribute("aria-invalid", "true")


async def test_untouched_values_are_kept_and_optional_ones_can_be_cleared(page):
    given = {"cents": 2**64 + 1, "memo": "a\r\nb", "due": "2030-01-31", "key": "**********", "other": [1]}
    await build(page, given)
    assert await read(page) == given
    await expect(box(page, "cents")).to_have_accessible_description("In the account's currency.")

    await box(page, "memo").fill("a\nc")
    await box(page, "due").fill("")
    await page.get_by_role("checkbox", name="key").uncheck()
    await box(page, "speed").select_option(label="fast")
    await box(page, "urgent").select_option(label="Yes")
    changes = {"memo": "a\r\nc", "due": None, "key": None, "speed": "fast", "urgent": True}
    assert await read(page) == given | changes


async def test_lists_and_types_that_contain_themselves_get_fields(page):
    await build(page, {"cents": 1, "parts": [{"sku": "old"}]})
    await page.get_by_role("button", name="Remove parts 1").click()
    await page.get_by_role("button", name="Add to parts").click()
    assert await read(page) == "!parts 2.sku: This needs a value."

    await box(page, "sku").fill("outer")
    await box(page, "inside").check()
    await box(page, "sku").last.fill("inner")
    assert await read(page) == {"cents": 1, "parts": [{"sku": "outer", "inside": {"sku": "inner"}}]}
