"""Prints the size of the system prompt for several toolboxes, under this release or under 0.1.0.

It is run as a script with either package on the path, so it uses only what both have.
"""

import asyncio
import json
import random
import sys
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from sagaplan import Toolbox
from sagaplan.planner.drafting import Goal
from sagaplan.planner.planner import Planner
from sagaplan.testing import ScriptedModel


class Address(BaseModel):
    street: str
    unit: str | None = Field(None, description="A flat or a suite.")
    city: str
    region: str | None = None
    postcode: str = Field(pattern=r"^[0-9A-Z -]{3,10}$")
    country: str = Field(min_length=2, max_length=2, description="An ISO 3166 code.")


class Line(BaseModel):
    item_id: str = Field(description="The variant, not the product.")
    product_id: str
    name: str
    quantity: int = Field(ge=1)
    price: Decimal = Field(description="For one, tax included.")
    options: dict[str, str]


class Payment(BaseModel):
    kind: Literal["payment", "refund"]
    method_id: str
    amount: Decimal
    at: datetime


class Order(BaseModel):
    """An order, with its lines and what has been paid."""

    id: str = Field(description="It starts with #.")
    customer_id: str
    status: Literal["pending", "shipped", "delivered", "cancelled", "returned"]
    placed: datetime
    address: Address
    lines: list[Line]
    payments: list[Payment]
    tracking: list[str] = Field(description="One number for each parcel.")


class Customer(BaseModel):
    id: str
    name: str
    email: str
    tier: Literal["basic", "plus"]
    address: Address
    order_ids: list[str]


class Product(BaseModel):
    id: str
    name: str
    variants: list[Line]


SHOP = {
    Order: "get_order cancel_order move_order change_items change_payment return_items exchange_items",
    Customer: "get_customer find_by_email find_by_name move_customer",
    Product: "get_product find_product",
    str: "get_policy get_stock hand_over",
}


def shop():
    """Sixteen tools, of which seven return an order."""
    tools = Toolbox()
    for result, names in SHOP.items():
        for name in names.split():

            def function(key: str, reason: str | None = None, item_ids: list[str] | None = None): ...

            function.__annotations__["return"] = result
            function.__doc__ = f"{name.replace('_', ' ').capitalize()}, once the customer is identified."
            (tools.read if name.startswith(("get", "find")) else tools.write)(name=name)(function)
    return tools


def mcp_toolboxes(path):
    """Yield the 30 shortest tools, which leave the least to save, and then ten random sets of 30."""
    listed = map(json.loads, Path(path).read_text(encoding="utf-8").splitlines())
    found = list({tool["name"]: tool for tool in listed}.values())
    shortest = sorted(found, key=lambda tool: len(json.dumps([tool["description"], tool["inputSchema"]])))
    for chosen in (shortest[:30], *(random.Random(seed).sample(found, 30) for seed in range(10))):
        tools = Toolbox()
        for tool in chosen:
            about = tool["description"] or ""
            tools.add(tool["name"], lambda **_: None, description=about, input_schema=tool["inputSchema"])
        yield tools


class Unmetered:
    waits_durably = False

    async def admit(self, purpose): ...

    async def record(self, *usage): ...


async def size(tools):
    with ScriptedModel([{"id": "a", "wait": 1}]) as model:
        planner = Planner(tools, model=model.settings())
        await planner.draft(Goal("Wait"), Unmetered())
        await planner.close()
    return len(model.requests[0]["messages"][0]["content"])


if __name__ == "__main__":
    toolboxes = mcp_toolboxes(sys.argv[1]) if sys.argv[1:] else [shop()]
    print(json.dumps([asyncio.run(size(tools)) for tools in toolboxes]))
