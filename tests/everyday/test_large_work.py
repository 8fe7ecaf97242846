"""Much data and many items, with no model and no long workflow task."""

import random
from collections import Counter
from datetime import date, timedelta
from pathlib import Path

import pytest
from pydantic import BaseModel
from temporalio.exceptions import TimeoutType

from sagaplan import Context, Plan, ToolError
from tests.support.fixtures import history, step

PAGE = 5_000


class Invoice(BaseModel):
    customer: str
    cents: int
    due: date


class Page(BaseModel):
    invoices: list[Invoice]
    next: int | None


def invoices(count):
    rng = random.Random(1)
    days = [date(2026, 1, 1) + timedelta(day) for day in range(365)]
    return [
        Invoice(customer=f"c{rng.randrange(40)}", cents=rng.randrange(100_000), due=rng.choice(days))
        for _ in range(count)
    ]


def declare_billing(tools, records):
    reminders = []

    @tools.read
    def list_invoices(cursor: int | None = None) -> Page:
        end = (cursor or 0) + PAGE
        return Page(invoices=records[end - PAGE : end], next=end if end < len(records) else None)

    @tools.write(approval=False)
    async def send_reminder(customer: str, cents: int) -> str:
        reminders.append((customer, cents))
        return customer

    return reminders


def failed_workflow_tasks(executions):
    """Those that failed or ran too long. One that waited too long in a worker's own queue never ran."""
    return [
        event
        for events in executions
        for event in events
        if event.HasField("workflow_task_failed_event_attributes")
        or event.workflow_task_timed_out_event_attributes.timeout_type == TimeoutType.START_TO_CLOSE
    ]


@pytest.mark.parametrize("count", [10_000, pytest.param(100_000, marks=pytest.mark.slow)])
async def test_a_plan_pages_filters_groups_and_ranks_with_no_model(start, client, tools, count):
    records = invoices(count)
    reminders = declare_billing(tools, records)

    run = await start(Plan.load(Path(__file__).with_name("reminders.yaml")))
    view = await run.result()

    overdue = [one for one in records if one.cents > 50_000 and one.due < date(2026, 5, 31)]
    owed = Counter()
    for one in overdue:
        owed[one.customer] += one.cents
    assert view.result == {"overdue": len(overdue), "reminded": [name for name, _ in owed.most_common()]}
    assert (sorted(reminders), view.usage.model_calls) == (sorted(owed.items()), 0)
    assert not failed_workflow_tasks(await history(client, run))


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_two_thousand_blocks_finish_across_continue_as_new(start, client, tools):
    effects = Counter()

    @tools.write
    async def put(n: int, part: str) -> int:
        if (n % 500, part) == (7, "c"):
            raise ToolError("No.")
        effects[n, part] += 1
        return n

    @put.compensate
    async def take(ctx: Context) -> None:
        effects[ctx.args["n"], ctx.args["part"]] -= 1

    sources = {"a": "${item}", "b": "${a}", "c": "${b}"}
    steps = [step(part, "put", {"n": source, "part": part}) for part, source in sources.items()]
    each = {
        "id": "all",
        "for_each": "${range(2000)}",
        "on_item_failure": "skip",
        "steps": steps,
        "result": "${c}",
    }

    run = await start([each], plan={"result": "${all}"})
    view = await run.result()

    done = [n for n in range(2000) if n % 500 != 7]
    assert (view.result, [item.index for item in view.failed_items]) == (done, [7, 507, 1007, 1507])
    assert (+effects, -effects) == (Counter((n, part) for n in done for part in "abc"), Counter())
    # The writes alone make 18,000 events, and a history is full at 8,000. Whether a fourth execution is
    # needed depends on how many workflow tasks the server makes of the same work.
    assert len(await history(client, run)) >= 3
