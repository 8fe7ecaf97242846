"""The short form of `make chaos`, and proof that each of its checks can fail."""

from datetime import UTC, datetime

import pytest

from sagaplan.store.views import RunView
from tests.chaos.audit import CHECKS
from tests.chaos.campaign import Options, campaign
from tests.chaos.faults import KINDS
from tests.chaos.scenarios import Scenario
from tests.support.rig import Story
from tests.support.world import Act

STEPS = [
    {"id": "a", "tool": "charge", "after": []},
    {"id": "b", "tool": "reserve", "after": ["a"]},
    {"id": "c", "tool": "pay_out", "after": []},
]
WROTE_A, WROTE_B = "begin a, effect a, return a", "begin b, effect b, return b"


@pytest.mark.slow
async def test_the_promises_hold_under_a_fault_of_each_kind(tmp_path):
    options = Options(runs=12, faults=3, pause=0.5, outage=1, stuck_after=120)

    report = await campaign(options, tmp_path)

    assert report.clean, str(report)
    assert sorted(fault.kind for fault in report.faults) == sorted(KINDS)


def findings(check, acts, status="failed"):
    """`acts` reads like "begin a, killed", and all of it happens in one worker."""
    tools = {step["id"]: step["tool"] for step in STEPS}
    said = [act.partition(" ") for act in acts.split(", ")]
    seen = [Act(what, 1, step=step, data={"tool": tools.get(step), "cents": 1}) for what, _, step in said]
    view = RunView(id="run", status=status, queue="chaos", actor="dana", created_at=datetime.now(UTC))
    scenario = Scenario({"steps": STEPS, "on_failure": "compensate"}, None, True, False)
    return list(CHECKS[check](scenario, Story(view, [], seen)))


@pytest.mark.parametrize(
    ("check", "acts", "status"),
    [
        ("repeated writes", "begin a, killed, begin a", "failed"),
        ("repeated writes", f"{WROTE_B}, begin b", "failed"),
        ("repeated writes", "begin b, begin b", "failed"),
        ("repeated writes", "begin b, raise b, begin_undo b, begin b", "failed"),
        ("writes neither compensated nor listed", WROTE_A, "failed"),
        ("writes neither compensated nor listed", "begin a, begin_undo a, undo a, effect a", "failed"),
        ("stuck runs", WROTE_A, "running"),
        ("event-log gaps and duplicates", WROTE_A, "failed"),
        ("compensations out of turn", "begin a, begin_undo a", "failed"),
        ("compensations out of turn", f"{WROTE_A}, {WROTE_B}, begin_undo a, begin_undo b", "failed"),
        ("gated writes without approval", "begin c, approved c", "failed"),
        ("untrue endings", WROTE_A, "completed"),
        ("untrue endings", WROTE_A, "cancelled"),
    ],
)
def test_the_audit_finds_a_broken_promise(check, acts, status):
    assert findings(check, acts, status)


@pytest.mark.parametrize("acts", ["begin b, killed, begin b", "begin a, killed, ordered_retry a, begin a"])
def test_the_audit_allows_a_retry_that_is_idempotent_or_ordered(acts):
    assert findings("repeated writes", acts) == []
