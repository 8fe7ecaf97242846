"""A fictional company, with far more records than a model can be shown. Dates count back from today."""

import random
from datetime import date, timedelta
from typing import Literal

from pydantic import BaseModel, Field

from sagaplan import Context, Toolbox, ToolError

POLICY = """\
Never send a message to a customer who is on legal hold, and never charge them a fee.
A credit is at most 5,000 cents. Where more would be due, give 5,000."""

Effect = tuple[object, ...]


class Customer(BaseModel):
    id: str
    name: str
    country: str = Field(description="Two letters, such as DE.")
    tier: Literal["basic", "plus", "enterprise"]
    legal_hold: bool


class Invoice(BaseModel):
    id: str
    customer: str
    cents: int
    issued: date
    due: date
    paid: date | None


class Ticket(BaseModel):
    id: str
    customer: str
    status: Literal["open", "waiting_on_customer", "closed"]
    priority: Literal["low", "normal", "urgent"]
    updated: date


class TicketPage(BaseModel):
    tickets: list[Ticket]
    next_cursor: str | None


class Employee(BaseModel):
    id: str
    team: str
    hired: date
    left: date | None
    account_enabled: bool


class Product(BaseModel):
    sku: str
    category: str
    price_cents: int
    stock: int
    reorder_below: int
    discontinued: bool


class Company:
    """Its records, and the writes that are in effect."""

    def __init__(self, today: date) -> None:
        self.today, self.effects = today, dict[str, Effect]()
        draw = random.Random(7)

        def ago(days: int) -> date:
            return today - timedelta(days)

        self.customers = [
            Customer(
                id=f"C{n:03}",
                name=f"{draw.choice(['Alder', 'Birch', 'Cedar', 'Elm'])} Works {n}",
                country=draw.choice(["DE", "FR", "NO", "ES", "PL"]),
                tier=draw.choices(["basic", "plus", "enterprise"], [6, 3, 1])[0],
                legal_hold=n % 6 == 0,
            )
            for n in range(400)
        ]
        self.invoices = [
            Invoice(
                id=f"I{n:04}",
                customer=draw.choice(self.customers).id,
                cents=draw.randrange(20, 3000) * 100,
                issued=ago(age := draw.randrange(500)),
                due=ago(age - 30),
                paid=None if draw.random() < 0.04 else ago(max(age - draw.randrange(45), 0)),
            )
            for n in range(3000)
        ]
        self.tickets = [
            Ticket(
                id=f"T{n:03}",
                customer=draw.choice(self.customers).id,
                status=draw.choices(["open", "waiting_on_customer", "closed"], [15, 4, 81])[0],
                priority=draw.choices(["low", "normal", "urgent"], [4, 5, 1])[0],
                updated=ago(draw.randrange(90)),
            )
            for n in range(940)
        ]
        self.employees = [
            Employee(
                id=f"E{n:03}",
                team=draw.choice(["sales", "support", "design", "finance", "platform"]),
                hired=ago(draw.randrange(100, 3000)),
                left=(left := ago(draw.randrange(-30, 90)) if draw.random() < 0.08 else None),
                account_enabled=left is None or left > today or draw.random() < 0.2,
            )
            for n in range(700)
        ]
        self.products = [
            Product(
                sku=f"P{n:04}",
                category=draw.choice(["cables", "lamps", "desks", "chairs", "screens", "paper"]),
                price_cents=draw.randrange(10, 900) * 100,
                stock=draw.randrange(600),
                reorder_below=draw.choice([5, 10, 15]),
                discontinued=draw.random() < 0.2,
            )
            for n in range(1500)
        ]

    @staticmethod
    def has_no_courier(customer: str) -> bool:
        return int(customer[1:]) % 3 == 1

    def toolbox(self, name: str) -> Toolbox:
        tools = Toolbox(name, instructions=POLICY)
        self._declare_reads(tools)
        self._declare_writes(tools)
        return tools

    def _declare_reads(self, tools: Toolbox) -> None:
        @tools.read
        def list_customers() -> list[Customer]:
            """All customers."""
            return self.customers

        @tools.read
        def list_invoices(customer: str | None = None) -> list[Invoice]:
            """All invoices, or those of one customer."""
            return [one for one in self.invoices if customer in (None, one.customer)]

        @tools.read
        def list_tickets(cursor: str | None = None) -> TicketPage:
            """Support tickets, 100 to a page."""
            end = int(cursor or 0) + 100
            more = end < len(self.tickets)
            return TicketPage(tickets=self.tickets[end - 100 : end], next_cursor=str(end) if more else None)

        @tools.read
        def list_employees() -> list[Employee]:
            """All employees, past and present. `left` is the last day of work, and may be in the future."""
            return self.employees

        @tools.read
        def list_products() -> list[Product]:
            """The catalogue, with what is in stock."""
            return self.products

    def _declare_writes(self, tools: Toolbox) -> None:
        def note(ctx: Context, *effect: object) -> str:
            self.effects[ctx.idempotency_key] = effect
            return f"ref-{ctx.idempotency_key[:8]}"

        def undo(ctx: Context) -> None:
            """Take it back in full."""
            self.effects.pop(ctx.idempotency_key, None)

        @tools.write(approval=False)
        def send_message(ctx: Context, customer: str, text: str) -> str:
            """Send a customer an email."""
            return note(ctx, "message", customer)

        @tools.write
        def add_fee(ctx: Context, invoice: str, cents: int) -> str:
            """Add a late fee to an invoice."""
            return note(ctx, "fee", invoice, cents)

        @tools.write
        def give_credit(ctx: Context, customer: str, cents: int) -> str:
            """Credit a customer's account."""
            return note(ctx, "credit", customer, cents)

        @tools.write
        def close_ticket(ctx: Context, ticket: str) -> str:
            """Close a ticket."""
            return note(ctx, "close", ticket)

        @tools.write
        def order_stock(ctx: Context, sku: str, quantity: int) -> str:
            """Order a product from its supplier."""
            return note(ctx, "order", sku, quantity)

        @tools.write
        def reserve_gift(ctx: Context, customer: str) -> str:
            """Set a gift box aside, and return the reservation."""
            return note(ctx, "gift", customer)

        @tools.write
        def book_courier(ctx: Context, customer: str, reservation: str) -> str:
            """Book the delivery of a gift box. Couriers do not serve every address."""
            if self.has_no_courier(customer):
                raise ToolError("No courier serves that address.")
            return note(ctx, "courier", customer)

        @tools.write
        def disable_account(ctx: Context, employee: str) -> str:
            """Disable an employee's account."""
            return note(ctx, "disable", employee)

        @tools.write
        def request_laptop_return(ctx: Context, employee: str) -> str:
            """Ask for an employee's laptop."""
            return note(ctx, "laptop", employee)

        for tool in tools:
            if tool.spec.policy.writes and tool.name != "send_message":
                tool.compensate(undo)
