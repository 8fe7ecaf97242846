"""The short form of `make chaos`, and proof that it ends when a run is stuck."""

import random

import pytest

from sagaplan import Run
from tests.chaos import nesting
from tests.chaos.campaign import Options, campaign
from tests.chaos.faults import KINDS
from tests.chaos.scenarios import Scenario, scenario

pytestmark = pytest.mark.slow


def one_write(tool, trouble, on_failure, **more):
    step = {"id": "s0", "tool": tool, "after": [], "args": {"cents": 1, "trouble": trouble}, **more}
    return {"steps": [step], "on_failure": on_failure}


def edited_fallback(after_seconds):
    plan = one_write("reserve", "none", "pause")
    # The audit tells writes apart by their amounts.
    plan["steps"][0]["args"] |= {"cents": 2, "seconds": after_seconds}
    plan["steps"] += one_write(
        "pay_out", "refuse_gated", "pause", id="s1", after=["s0"], fallback={"tool": "reserve"}
    )["steps"]
    return Scenario(plan, edits=True, previews=True)


def nested(rewrite):
    plan = one_write("reserve", "none", "compensate", for_each=[1, 2], lock="shared")
    step = plan["steps"][0]
    step["args"]["cents"] = "${item}"
    return Scenario(plan, rewritten={"s0": rewrite(random.Random(0), step)})


@pytest.mark.timeout(600)
async def test_the_promises_hold_under_a_fault_of_each_kind(tmp_path):
    options = Options(faults=len(KINDS), pause=0.5, outage=1, stuck_after=120)
    chosen = [
        Scenario(one_write("charge", "refuse", "replan")),
        # A write that a fault leaves unknown takes no fallback, so these come at different times.
        *map(edited_fallback, [0, 3, 6]),
        Scenario(one_write("pay_out", "none", "compensate"), approves=False, intruders=True, retries=[True]),
        Scenario(one_write("ship", "drop", "compensate")),
        *map(nested, [nesting.item_left_out, nesting.loop, nesting.callback]),
    ]

    report = await campaign(options, tmp_path, chosen + [scenario(1, number) for number in range(8)])

    assert report.clean, str(report)
    assert sorted(fault.kind for fault in report.faults) == sorted(KINDS)
    assert all(report.coverage.values()), str(report)
    assert any(story.view.retry_of for story in report.stories)


async def test_a_run_that_only_refuses_is_reported_as_stuck(tmp_path, monkeypatch):
    resolve = Run.resolve

    async def always_stale(self, step, action, **said):
        return await resolve(self, step, action, **said | {"attention_id": "of another day"})

    monkeypatch.setattr(Run, "resolve", always_stale)

    report = await campaign(
        Options(faults=0, stuck_after=15), tmp_path, [Scenario(one_write("charge", "refuse", "pause"))]
    )

    assert [check for check, found in report.violations.items() if found] == ["stuck runs"]
    assert report.coverage["stale orders to retry refused"] > 1
