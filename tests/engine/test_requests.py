"""Who may decide what, and when."""

import pytest

from sagaplan.engine.commands import PlannerResult
from sagaplan.engine.decisions import Decision
from sagaplan.engine.state import RunOptions
from sagaplan.engine.values import Value
from sagaplan.plan.policy import Actor
from tests.engine.world import World, accepted, step


def test_one_person_voting_twice_counts_once():
    world = World([step("a", "two_keys")])
    for name in ("ana", " ANA", "bo"):
        assert world.running == []
        world.decide("a", by=name)
    assert (world.outcomes(), world.running) == (["counted", "repeat", "accepted"], ["a"])


def test_an_edit_clears_earlier_votes_and_makes_the_old_request_stale():
    world = World([step("a", "two_keys", args={"n": 9, "to": "x"})])
    old = world.request("a")
    world.decide("a", by="ana")
    world.decide("a", by="bo", args={"n": 1})
    world.decide("a", by="bo", args={"n": 1}, request=old)
    world.decide("a", by="cy", request=old)
    assert (world.outcomes(), world.running) == (["counted", "counted", "repeat", "STALE_REQUEST"], [])
    world.decide("a", by="ana")
    assert world.outstanding["a"].args.data == {"n": 1, "to": "x"}


def test_an_edit_alone_casts_no_vote():
    world = World([step("a", "gated", args={"n": 9}), {"id": "q", "ask": "Well?"}])
    old = world.request("a")
    world.decide("a", "edit", args={"n": 9})
    world.decide("q", "edit", args={"n": 1})
    world.decide("a", "edit", args={"n": 1})
    world.decide("a", request=old)
    assert world.outcomes() == ["repeat", "MALFORMED_DECISION", "accepted", "STALE_REQUEST"]
    assert world.running == []
    world.decide("a")
    assert world.outstanding["a"].args.data == {"n": 1}


def test_an_edit_holds_for_a_fallback_that_takes_the_same_arguments():
    world = World([step("a", "gated", args={"n": 9}, fallback={"tool": "write"})])
    world.decide("a", args={"n": 1})
    world.fail("a")
    assert (world.outstanding["a"].tool, world.outstanding["a"].args.data) == ("write", {"n": 1})


def test_roles_guard_rejection_as_well_as_approval():
    world = World([step("a", "for_finance")])
    world.decide("a", "reject")
    world.decide("a", roles=["sales"])
    world.decide("a", roles=["sales", "finance"])
    assert world.outcomes() == ["FORBIDDEN", "FORBIDDEN", "accepted"]


def test_nobody_becomes_the_requester_by_claiming_it():
    world = World([step("a", "for_requester")], options=RunOptions(actor=Actor(name="bo")))
    world.decide("a", by="ana", roles=["requester"])
    world.decide("a", by="bo")
    assert world.outcomes() == ["FORBIDDEN", "accepted"]


def test_a_rejection_takes_no_fallback_and_asks_no_replanner():
    world = World([step("a", "gated", fallback={"tool": "write"})], source="model")
    world.decide("a", "reject", reason="too much")
    assert (world.ending, world.error["message"]) == (("failed", "REJECTED"), "Rejected by ana: too much")


def test_a_decision_sent_in_time_counts_however_late_a_worker_reads_it():
    timely, late = World([step("a", "expiring")]), World([step("a", "expiring")])
    for world, at in ((timely, 29), (late, 31)):
        world.engine.set_clock(100)
        world.decide("a", at=at)
    assert (timely.outcomes(), timely.running) == (["accepted"], ["a"])
    assert (late.outcomes(), late.ending) == (["APPROVAL_EXPIRED"], ("failed", "APPROVAL_EXPIRED"))


def test_a_gated_step_s_requests_all_open_together():
    world = World([step("a", "gated", for_each=[1, 2, 3])], max_parallel=1, eager=False)
    while world.outstanding:
        assert world.told("approval_requested") == []
        world.finish(world.running[0])
    assert world.told("approval_requested") == ["a[0]", "a[1]", "a[2]"]


def test_a_question_takes_an_answer_and_not_an_approval():
    world = World([{"id": "q", "ask": "Which?"}], result="${q}")
    world.decide("q")
    world.decide("q", "answer", value="this")
    world.finish("q")
    assert (world.outcomes(), world.result) == (["MALFORMED_DECISION", "accepted"], "this")


def test_under_review_nothing_runs_until_each_revision_is_approved():
    world = World([step("a")], source="model", options=RunOptions(review=True))
    world.decide("plan", "reject", reason="look at b")
    assert (world.outstanding[""].reason, world.outstanding[""].feedback) == ("draft", "look at b")
    world.answer("", accepted([step("b")], "model"))
    assert world.running == []
    world.decide("plan")
    assert world.running == ["b"]


def test_a_revision_s_writes_are_undone_before_the_earlier_ones():
    first = [step("a", "write"), step("x", after="a")]
    world = World(first, source="model")
    world.finish("a")
    world.fail("x")
    world.answer("", accepted([*first, step("b", "write"), step("y", "write", after="b")], "model"))
    world.finish("b")
    world.fail("y")
    world.answer("", PlannerResult(action="respond", value=Value(data="all is well")))
    assert world.running == ["b"]
    world.finish_all()
    assert (world.ending, world.told("step_compensated")) == (("failed", "TOOL_FAILED"), ["b", "a"])


def test_one_signal_for_many_requests_cannot_flood_the_history():
    many = {"request": [str(number) for number in range(200)], "verdict": "reject", "by": "ana"}
    with pytest.raises(ValueError, match="for one request"):
        Decision(**many, value="x")
    world = World([step("a", "gated")])
    world.engine.decide(Decision(**many, reason="x" * 2000, roles=["r" * 200] * 100))
    assert sum(len(event.model_dump_json()) for event in world.engine.take_events()) < 200_000
