"""Compare a period's sales with the year before, and report the categories that fell most."""

from datetime import date
from decimal import ROUND_HALF_UP, Decimal
from importlib.util import find_spec
from typing import Annotated

import report
from periods import covered, missing_months, window_of
from pydantic import BaseModel, Field
from report import Comparison, Movement
from sources import Sale, fold, read_sales

from sagaplan import File, SagaplanError, Toolbox, ToolError

if not all(map(find_spec, ("docx", "matplotlib", "openpyxl"))):
    raise SagaplanError(
        "This example needs the 'reports' extra. In your sagaplan checkout, run: pip install '.[reports]'",
        code="MISSING_EXTRA",
    )

tools = Toolbox("sales")

Period = Annotated[
    str,
    Field(pattern=r"^[12]\d{3}(-[Qq][1-4]|-0[1-9]|-1[0-2])?$", description="2025, 2025-Q3 or 2025-07"),
]


class Overview(BaseModel):
    first_day: date
    last_day: date
    regions: list[str]
    categories: list[str]


class Report(BaseModel):
    file: File
    notes: list[str]


@tools.read
def describe_sales() -> Overview:
    """Give the days, regions and categories that the sales data covers."""
    sales, _ = read_sales()
    return Overview(
        first_day=min(sale.day for sale in sales),
        last_day=max(sale.day for sale in sales),
        regions=sorted({sale.region for sale in sales}),
        categories=sorted({sale.category for sale in sales}),
    )


@tools.read
def compare_sales(period: Period, region: str | None = None) -> Comparison:
    """Compare a period with the year before, in one region or all, and find the three largest falls.

    If the data covers only part of the period in either year, the same days are compared in both.
    """
    everywhere, left_out = read_sales()
    sales = in_region(everywhere, region) if region else everywhere
    period = period.upper()
    year_before = f"{int(period[:4]) - 1}{period[4:]}"
    first, last = min(sale.day for sale in everywhere), max(sale.day for sale in everywhere)
    whole = window_of(period)
    for wanted, found in zip((year_before, period), whole.split(everywhere), strict=True):
        # A period that the data does not reach would read as a fall to nothing, or a rise from it.
        if not found:
            raise ToolError(
                f"There are no sales in {wanted}. The data runs from {first} to {last}.", "NO_SALES"
            )
    window = covered(whole, first, last)
    days = None if window == whole else f"{window.start} to {window.end}"
    before, now = window.split(sales)
    movements = [
        movement(name, *([sale for sale in side if sale.category == name] for side in (before, now)))
        for name in sorted({sale.category for sale in before + now})
    ]
    falls = sorted((one for one in movements if one.change < 0), key=lambda one: one.change)
    notes = [f"The data runs from {first} to {last}."]
    if days:
        notes.append(f"It covers the period only in part, so both years are compared from {days}.")
    if missing := missing_months(window, everywhere):
        notes.append(
            f"There is no sale at all in {', '.join(missing)}. If data is missing, the figures mislead."
        )
    if tied := [one.name for one in falls[3:] if one.change == falls[2].change]:
        notes.append(f"Tied with the third: {', '.join(tied)}.")
    if left_out:
        notes.append(f"Rows left out as totals or remarks: {len(left_out)}. The first is {left_out[0]}.")
    total = movement(sales[0].region if region else "all regions", before, now)
    return Comparison(
        period=period, year_before=year_before, days=days, total=total, falls=falls[:3], notes=notes
    )


# One at a time, as matplotlib is not safe in threads.
@tools.read(timeout="2m", retry=2, concurrency=1)
def draw_chart(comparison: Comparison) -> File | None:
    """Draw the falls, if any. Give this step the fallback {value: null}, as the report can do without."""
    return File("falls.png", report.draw(comparison)) if comparison.falls else None


# A read, although it makes a file: the file is only a result, so there is nothing to approve or undo.
@tools.read
def write_report(comparison: Comparison, chart: File | None = None) -> Report:
    """Write the Word report. With no chart it has a table instead, and says so."""
    content = report.write(comparison, chart.read() if chart else None)
    excuse = [report.NO_CHART] if comparison.falls and not chart else []
    return Report(file=File("sales-report.docx", content), notes=excuse + comparison.notes)


def in_region(sales: list[Sale], region: str) -> list[Sale]:
    if found := [sale for sale in sales if fold(sale.region) == fold(region)]:
        return found
    known = ", ".join(sorted({sale.region for sale in sales})[:50])
    raise ToolError(f"No region is called {region!r}. The data has: {known}.", "UNKNOWN_REGION")


def movement(name: str, before: list[Sale], now: list[Sale]) -> Movement:
    old, new = (
        sum((sale.amount for sale in side), Decimal()).quantize(Decimal("0.01"), ROUND_HALF_UP)
        for side in (before, now)
    )
    return Movement(name=name, before=float(old), now=float(new), change=float(new - old))
