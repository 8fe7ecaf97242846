"""The toolbox that the release and today's code share. Like a user's, it outlives the upgrade."""

from datetime import date
from decimal import Decimal
from enum import StrEnum
from uuid import uuid4

from pydantic import BaseModel, field_validator
from temporalio import activity

from sagaplan import Approval, Context, File, Toolbox, ToolError
from tests.support import world as outside
from tests.support.world import World


class Currency(StrEnum):
    EUR = "EUR"
    USD = "USD"


class Line(BaseModel):
    sku: str
    count: int = 1

    @field_validator("sku")
    @classmethod
    def _in_capitals(cls, sku: str) -> str:
        return sku.strip().upper()


class Invoice(BaseModel):
    number: str
    due: date


class Limit(BaseModel):
    cents: int
    version: str


def packing_queue(queue: str) -> str:
    return f"{queue}-packing"


def toolbox(queue: str, world: World) -> Toolbox:
    tools = outside.toolbox(queue, world)
    for declare in (_declare_invoice, _declare_set_limit, _declare_pack, _declare_transfer, _declare_rest):
        declare(tools, world)
    return tools


def _declare_invoice(tools: Toolbox, world: World) -> None:
    @tools.write
    def invoice(
        ctx: Context,
        lines: list[Line],
        currency: Currency = Currency.EUR,
        due: date = date(2030, 1, 31),
        discount: Decimal = Decimal("0.10"),
        note: str | None = None,
    ) -> Invoice:
        """Issue an invoice. Its arguments have types, defaults and a validator."""
        listed = [f"{line.count} {line.sku}" for line in lines]
        world.note("effect", ctx, given=[*listed, currency.name, due.isoformat(), f"{discount:.0%}", note])
        return Invoice(number=f"invoice for {ctx.step_id}", due=due)

    @invoice.compensate
    def void(ctx: Context, result: Invoice | None) -> None:
        world.note("undo", ctx, result=result and [result.number, result.due.year])


def _declare_set_limit(tools: Toolbox, world: World) -> None:
    @tools.write(idempotent=True)
    def set_limit(ctx: Context, cents: int) -> int:
        """Change a credit limit."""
        world.note("effect", ctx, version=ctx.prepared.version)
        return cents

    @set_limit.prepare
    def old_limit(ctx: Context) -> Limit:
        # No two readings are alike, so a test can tell which one the write and its compensation were given.
        limit = Limit(cents=50, version=uuid4().hex)
        world.note("prepare", ctx, version=limit.version)
        return limit

    @set_limit.compensate
    def restore_limit(ctx: Context) -> None:
        world.note("undo", ctx, version=ctx.prepared.version)


def _declare_pack(tools: Toolbox, world: World) -> None:
    @tools.write(queue=packing_queue(tools.name))
    async def pack(ctx: Context) -> str:
        """Pack a parcel, on a queue of its own."""
        world.note("effect", ctx, queue=activity.info().task_queue)
        return "packed"

    @pack.compensate
    async def unpack(ctx: Context) -> None:
        world.note("undo", ctx, queue=activity.info().task_queue)


def _declare_transfer(tools: Toolbox, world: World) -> None:
    @tools.write(approval=Approval(quorum=2, roles=["finance"], expires="30d"))
    def transfer(ctx: Context, cents: int, currency: str = "EUR") -> int:
        """Move money, once two people from finance agree."""
        world.note("effect", ctx, cents=cents, currency=currency)
        return cents


def _declare_rest(tools: Toolbox, world: World) -> None:
    @tools.write
    def post(ctx: Context, number: int) -> int:
        """Post a letter. Numbers above two are refused until the run is released."""
        if number > 2 and not world.is_released(ctx.run_id):
            raise ToolError("The post office is closed.", code="CLOSED", details={"number": number})
        world.note("effect", ctx)
        return number

    @post.compensate
    def recall(ctx: Context, result: int | None) -> None:
        world.note("undo", ctx, result=result)

    @tools.read
    def pages() -> list[str]:
        """Return more than travels inline."""
        return ["a" * 17_000, "第二页\0"]

    @tools.read
    def report(text: str) -> File:
        """Make a file that is not text."""
        return File("report.bin", b"\x00\xff" + text[:20].encode())

    @tools.read
    def weigh(file: File) -> int:
        """Count a file's bytes."""
        return len(file.read())
