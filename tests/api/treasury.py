"""Tools that move money, for the tests of deciding. Each notes what it really did in `effects`."""

import datetime
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel

from sagaplan import Approval, ToolError

TREASURERS = {"ana": ["admin", "finance"], "ben": ["finance"]}


class Address(BaseModel):
    city: str
    postcode: str | None = None


class Parcel(BaseModel):
    tracking: str
    weight: int | None = None


@pytest.fixture
async def treasury(bare):
    """It must come before `desk`, whose worker reads the toolbox as it starts."""
    declare(bare.tools, bare.effects)
    await bare.hire(TREASURERS)


def declare(tools, effects):
    @tools.write(approval=Approval(roles=["finance"]))
    def transfer(account: str, cents: int) -> str:
        """Send money to an account."""
        effects.append(("transfer", account, cents))
        return account

    @transfer.prepare
    def balance(ctx) -> dict:
        return {"balance_after": 10_000_000 - ctx.args["cents"]}

    @transfer.compensate
    def recall(ctx) -> None:
        effects.append(("recall", ctx.args["account"]))

    @tools.write(approval=Approval(roles=["finance"], quorum=2))
    def wire(account: str, cents: int) -> None:
        """Send money abroad."""
        effects.append(("wire", account, cents))

    wire.prepare(balance)

    @tools.write(approval=Approval(by=lambda args: args["managers"], not_requester=True))
    def grant(user: str, managers: list[str]) -> None:
        effects.append(("grant", user))

    @tools.write(approval=Approval(expires=8))
    def bid(cents: int) -> None:
        effects.append(("bid", cents))

    @tools.write
    def invoice(
        reference: str | None,
        cents: int,
        to: Address,
        price: Decimal = Decimal("1.00"),
        due: datetime.date | None = None,
        memo: str | None = None,
        speed: Literal["slow", "fast"] = "slow",
    ) -> None:
        """Send an invoice."""
        effects.append(("invoice", reference, cents, to.model_dump(), str(price), due, memo, speed))

    @tools.write
    def reserve(name: str) -> str:
        effects.append(("reserve", name))
        return name

    @reserve.compensate
    def release(ctx) -> None:
        effects.append(("release", ctx.args["name"]))

    @tools.write(approval=False)
    def post(to: str) -> Parcel:
        """Hand a parcel to the courier."""
        effects.append(("post", to))
        raise ConnectionError("The line dropped.")

    @tools.write(approval=False)
    def rent() -> None:
        effects.append(("rent",))

    @rent.compensate(retry=1)
    def give_back() -> None:
        raise ConnectionError("The line dropped.")

    @tools.read
    def refuse() -> None:
        raise ToolError("Not today.")


def call(name, tool, more=None, /, **args):
    return {"id": name, "tool": tool, "args": args, **(more or {})}


def transfers(number, **more):
    claims = [{"account": f"claim-{at}", "cents": 100 + at} for at in range(number)]
    return call(
        "pay", "transfer", {"for_each": claims, **more}, account="${item.account}", cents="${item.cents}"
    )


def card(page, text):
    return page.locator("article.decision").filter(has_text=text)


def dialog(page):
    return page.get_by_role("dialog").last


async def request_of(run, step):
    view = await run.wait()
    return next(one.request for one in (*view.approvals, *view.questions) if one.step == step)
