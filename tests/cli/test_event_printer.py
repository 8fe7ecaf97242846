from datetime import UTC, datetime

import pytest

from sagaplan.api import chat_render
from sagaplan.cli.event_printer import EventPrinter
from sagaplan.cli.lines import block
from sagaplan.engine.events import Event


def ten_thousand_writes_then_a_failure():
    plan = {"steps": [{"id": "send", "tool": "send"}]}
    yield "plan_accepted", None, {"source": "given", "revision": 0, "passed": [], "plan": plan}
    yield "step_started", "send", {"count": 10_000}
    for item in range(9_999):
        yield from ((kind, f"send[{item}]", {}) for kind in ("step_started", "step_done"))
    yield "step_failed", "send[9999]", {"error": {"code": "TOOL_FAILED", "message": "No such address."}}
    for item in range(9_999):
        yield "compensation_started", f"send[{item}]", {"compensation": "recall"}
        yield "step_compensated", f"send[{item}]", {}


@pytest.mark.parametrize("live", [True, False])
def test_ten_thousand_items_take_a_screenful_and_the_failed_one_is_on_it(live):
    printer, at = EventPrinter(live=live), datetime.now(UTC)
    events = enumerate(ten_thousand_writes_then_a_failure(), 1)

    printed = [
        line.plain
        for number, (kind, step, data) in events
        for line in printer.handle(Event(run="r", number=number, type=kind, at=at, step=step, data=data))
    ]

    assert len(printed) < 50
    assert any("send[9999]" in line and "No such address." in line for line in printed)
    assert printer.steps["send"].summary() == "10,000 items: 1 failed, 9,999 compensated"


def test_the_items_that_a_retry_keeps_are_counted():
    printer, at = EventPrinter(live=False), datetime.now(UTC)
    accepted = next(ten_thousand_writes_then_a_failure())
    log = [accepted, ("step_started", "send", {"count": 3})]
    log += [("step_done", step, {}) for step in ("send[1]", "send[2]", "send")]
    for number, (kind, step, data) in enumerate(log, 1):
        printer.handle(Event(run="r", number=number, type=kind, at=at, step=step, data=data))

    assert printer.steps["send"].summary() == "3 items: 2 done, 1 kept"


def test_an_approver_sees_invisible_characters_and_is_told_of_a_cut():
    def shown(value):
        return "\n".join(
            line.plain for line in block("Arguments:", value, limit=200, full_command="the command")
        )

    assert shown({"to": "a\u200bb"}) == '  Arguments: {"to": "a\\u200bb"}'
    assert shown({"memo": "x" * 300, "to": "elsewhere"}).endswith("truncated. To see all of it: the command")


def test_a_reflection_an_outdated_revision_and_a_withdrawn_attention_are_put_in_words():
    plan = {"source": "model", "revision": 0, "passed": [], "plan": {"steps": [{"id": "a", "tool": "ship"}]}}
    error = {"code": "TOOL_FAILED", "message": "The line dropped."}
    log = [
        ("plan_accepted", None, plan),
        ("plan_confirmed", None, {"steps": ["a"]}),
        ("plan_accepted", None, plan | {"revision": 1, "reason": "outdated"}),
        ("step_unknown", "a", {"error": error}),
        ("attention_needed", "a", {"error": error}),
        ("attention_withdrawn", "a", {}),
    ]
    printer, at = EventPrinter(live=False), datetime.now(UTC)
    events = [Event(run="r", number=1, type=kind, at=at, step=step, data=data) for kind, step, data in log]

    printed = "\n".join(line.plain for event in events for line in printer.handle(event))

    assert (printer.open, printer.steps["a"].label) == ({}, "unknown")
    assert "kept by the planner after seeing a" in printed
    for text in (printed, "".join(map(chat_render.progress, events))):
        assert "depended on writes that were" in text and "no longer needs to be resolved" in text
