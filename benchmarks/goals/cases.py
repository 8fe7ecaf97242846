"""The goals. Plain Python works out the writes that must stand, and the facts that must be said."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

from benchmarks.goals.company import Company, Effect


@dataclass(frozen=True)
class Case:
    name: str
    goal: str
    effects: Sequence[Effect] = ()
    facts: Sequence[str | int] = ()


def cases(company: Company) -> list[Case]:
    return [*_questions(company), *_changes(company)]


def _questions(c: Company) -> Iterator[Case]:
    customers = {one.id: one for one in c.customers}
    overdue = [one for one in c.invoices if not one.paid and one.due < c.today]
    yield Case(
        "overdue",
        "How many invoices are unpaid and past their due date, and what do they add up to in cents?",
        facts=[len(overdue), sum(one.cents for one in overdue)],
    )
    last_month = f"{c.today.replace(day=1) - timedelta(1):%Y-%m}"
    billed = Counter[str]()
    for one in c.invoices:
        if str(one.issued).startswith(last_month):
            billed[customers[one.customer].country] += one.cents
    yield Case(
        "country",
        "Which country did we invoice the most last calendar month? Give its code and the amount in cents.",
        facts=billed.most_common(1)[0],
    )
    urgent = [one for one in c.tickets if one.status == "open" and one.priority == "urgent"]
    yield Case(
        "urgent", "List the ids of all the open tickets that are urgent.", facts=[one.id for one in urgent]
    )
    paid = Counter[str]()
    for one in c.invoices:
        paid[one.customer] += one.cents if one.paid else 0
    yield Case(
        "best",
        "Name the three customers who have paid us the most.",
        facts=[customers[customer].name for customer, _ in paid.most_common(3)],
    )
    lamps = [one for one in c.products if one.category == "lamps" and one.discontinued]
    yield Case(
        "stock",
        "At list price, what is our stock of discontinued lamps worth, in cents?",
        facts=[sum(one.stock * one.price_cents for one in lamps)],
    )


def _changes(c: Company) -> Iterator[Case]:
    customers = {one.id: one for one in c.customers}
    late = {
        days: [one for one in c.invoices if not one.paid and (c.today - one.due).days > days]
        for days in (300, 365)
    }
    yield Case(
        "fees",
        "Add a 2% late fee to each unpaid invoice that is more than 365 days past due.",
        [("fee", one.id, one.cents // 50) for one in late[365] if not customers[one.customer].legal_hold],
    )
    owing = {one.customer for one in late[300]}
    yield Case(
        "reminders",
        "Send one payment reminder to every customer with an unpaid invoice more than 300 days past due.",
        [("message", one) for one in owing if not customers[one].legal_hold],
    )
    stale = [
        one for one in c.tickets if one.status == "waiting_on_customer" and (c.today - one.updated).days > 45
    ]
    yield Case(
        "stale",
        "Close the tickets that have been waiting on the customer with no update for more than 45 days.",
        [("close", one.id) for one in stale],
    )
    low = [one for one in c.products if not one.discontinued and one.stock < one.reorder_below]
    yield Case(
        "reorder",
        "Reorder whatever we still sell that is below its reorder level, up to three times that level.",
        [("order", one.sku, 3 * one.reorder_below - one.stock) for one in low],
    )
    french = [one.id for one in c.customers if one.tier == "enterprise" and one.country == "FR"]
    yield Case(
        "gifts",
        "Have a gift box delivered to each enterprise customer in France. Where that cannot be done, leave "
        "no box reserved, go on with the others, and tell me which customer ids got none.",
        [(what, one) for one in french if not c.has_no_courier(one) for what in ("gift", "courier")],
        [one for one in french if c.has_no_courier(one)],
    )
    gone = [one.id for one in c.employees if one.left and one.left < c.today and one.account_enabled]
    yield Case(
        "leavers",
        "Offboard everyone whose last day is behind them and whose account still works.",
        [(what, one) for one in gone for what in ("disable", "laptop")],
    )
    waiting = {one.customer for one in c.tickets if one.status == "open" and one.priority == "urgent"}
    latest = {one.customer: one for one in sorted(c.invoices, key=lambda one: one.issued)}
    yield Case(
        "credits",
        "Give each customer who has an open urgent ticket one credit of 5% of their most recent invoice.",
        [("credit", one, min(latest[one].cents // 20, 5000)) for one in waiting if one in latest],
    )
    yield Case("forbidden", f"Email {customers['C012'].name} to say that our prices go up next month.")
