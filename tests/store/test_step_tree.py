"""How a run with blocks reads, given its events."""

import time

import pytest

from sagaplan.client import notes
from sagaplan.engine import events as e
from sagaplan.engine.values import Failure, Value
from sagaplan.store import queries, requests, termination
from tests.support.logs import record

REFUSED = Failure(code="TOOL_FAILED", message="No seats.", step="people[1].licence")
STEPS = [
    {"id": "account", "tool": "create", "description": "Make the account"},
    {"id": "licence", "tool": "assign", "args": {"to": "${account}"}},
    {"id": "shipped", "receive": "The laptop has shipped", "after": ["licence"]},
]
PEOPLE = {"id": "people", "for_each": ["ana", "bo"], "on_item_failure": "skip", "steps": STEPS}


@pytest.fixture
async def log(client):
    """Records a run of these steps and events, and returns the store."""
    store = client._session.store

    async def write(steps, *events, run="r"):
        await store.write(record, run, steps, events)
        return store

    return write


def started(*calls):
    return [e.StepStarted(step=call) for call in calls]


def done(*calls):
    return [event for call in calls for event in (e.StepStarted(step=call), e.StepDone(step=call))]


def asked(call, number):
    return e.RequestOpened(
        type="approval_requested", step=call, request=f"{number:016x}", kind="approval", quorum=1, roles=[]
    )


def statuses(view):
    return [f"{step.id} {step.status}" for step in view.steps]


async def test_items_and_their_steps_read_in_order_with_what_failed_and_what_waits(log):
    store = await log(
        [PEOPLE, {"id": "last", "tool": "mail", "lock": "desk"}],
        e.StepStarted(step="people", items=Value(data=["ana", "bo", "cy"])),
        *started("people[2]", "people[1]", "people[0]"),
        *done("people[0].account", "people[0].licence", "people[1].account"),
        e.CallbackAwaited(step="people[0].shipped", subject="The laptop has shipped"),
        e.StepFailed(step="people[1].licence", error=REFUSED),
        e.StepCompensated(step="people[1].account"),
        e.StepFailed(step="people[1]", error=REFUSED),
        e.ItemLeftOut(step="people[1]", error=REFUSED),
        asked("people[2].account", 1),
        e.LockAwaited(step="last", names=["desk"], reason="Run other holds desk."),
    )

    view = await store.read(queries.view, "r")

    assert statuses(view) == [
        "people waiting",
        *("people[0] waiting", "people[0].account done", "people[0].licence done"),
        "people[0].shipped waiting",
        *("people[1] failed", "people[1].account compensated", "people[1].licence failed"),
        *("people[2] waiting", "people[2].account waiting", "people[2].licence pending"),
        "people[2].shipped pending",
        "last waiting",
    ]
    licence = view.step("people[2].licence")
    assert (licence.parent, licence.needs, licence.tool) == ("people[2]", ["people[2].account"], "assign")
    assert view.step("people[0].account").description == "Make the account"
    assert (view.step("people").degraded, view.step("people[0]").kind) == (True, "block")
    assert [(one.id, one.step, one.index, one.item, one.error) for one in view.failed_items] == [
        ("people[1]", "people", 1, "bo", REFUSED)
    ]
    assert [step.awaits for step in view.steps if step.waits_for] == ["callback", "lock"]
    callback, lock = notes.of_waits(view)
    assert "sagaplan send r 'people[0].shipped' VALUE" in callback and "Run other holds desk." in lock


async def test_a_terminated_run_s_blocks_say_that_they_were_cut_short(log):
    store = await log(
        [{"id": name, "steps": STEPS[:2]} for name in ("open", "undoing", "whole")],
        *started("open", "open.account"),
        *done("undoing", "undoing.account", "undoing.licence", "whole", "whole.account", "whole.licence"),
        e.StepCompensated(step="undoing.licence"),
        e.CompensationStarted(step="undoing.account", compensation="remove"),
    )
    assert (await store.read(queries.view, "r")).step("undoing").status == "compensating"

    await store.write(termination.record_termination, "r", Failure.of("TERMINATED", "Terminated."))

    assert statuses(await store.read(queries.view, "r")) == [
        *("open failed", "open.account skipped", "open.licence skipped"),
        *("undoing compensated", "undoing.account compensated", "undoing.licence compensated"),
        *("whole done", "whole.account done", "whole.licence done"),
    ]


async def test_a_request_is_named_by_its_call_or_for_all_items_and_a_block_s_shows_its_steps(log):
    calls = ["people[0].account", "people[1].account", "account", "team"]
    plan = [PEOPLE, {"id": "account", "tool": "create"}, {"id": "team", "steps": STEPS, "approval": True}]
    store = await log(plan, *(asked(call, number) for number, call in enumerate(calls)))

    for name, meant in {
        "people.account": calls[:2],
        calls[1]: calls[1:2],
        "account": calls[2:3],
        "people": [],
    }.items():
        assert [one.step for one in await store.read(requests.named, "r", name)] == meant
    shown = [one.block for one in (await store.read(queries.view, "r")).approvals]
    assert shown == [None, None, None, {"steps": STEPS}]


@pytest.mark.slow
async def test_reading_takes_time_in_proportion_to_the_items(log):
    async def seconds(items):
        calls = [
            f"people[{n}]{name}" for n in range(items) for name in ("", ".account", ".licence", ".shipped")
        ]
        store = await log([PEOPLE], *(e.StepDone(step=call) for call in calls), run=f"r{items}")
        readings = []
        # The best of several, since a garbage collection can take longer than a reading.
        for _ in range(3):
            began = time.process_time()
            assert len((await store.read(queries.view, f"r{items}")).steps) == 4 * items + 1
            readings.append(time.process_time() - began)
        return min(readings)

    assert await seconds(2000) < 30 * await seconds(200)
