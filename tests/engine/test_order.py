"""When steps start and when they are skipped."""

import pytest

from sagaplan.engine.core import Engine
from sagaplan.engine.state import RunOptions
from sagaplan.plan.policy import Budget
from tests.engine.world import World, accepted, step


def test_a_step_starts_as_soon_as_its_own_dependencies_end():
    world = World([step("next", after="quick"), step("slow"), step("quick")])
    world.finish("quick")
    assert world.running == ["slow", "next"]


def test_a_pending_approval_holds_up_no_other_branch():
    world = World([step("pay", "gated"), step("a"), step("b", after="a")])
    world.finish("a")
    assert (world.running, world.status) == (["b"], "running")
    world.finish("b")
    assert world.status == "waiting"


def test_a_join_over_uneven_branches_runs_once():
    world = World([step("a"), step("b"), step("c", after="b"), step("join", after=["a", "c"])])
    world.finish("a", "b")
    assert world.running == ["c"]
    world.finish_all()
    assert world.told("step_started").count("join") == 1


@pytest.mark.parametrize(("big", "expected"), [(True, "left"), (False, "right")])
def test_exclusive_branches_rejoin(big, expected):
    world = World(
        [
            step("look", args={"big": big}),
            step("left", when="${look.big}", args={"side": "left"}),
            step("right", when="${look.big} == false", args={"side": "right"}),
            step("join", args={"side": "${left.side ?? right.side}"}),
        ],
        result={"side": "${join.side}", "left": "${left.side}"},
    )
    world.finish_all()
    assert world.result == {"side": expected, "left": "left" if big else None}


def test_a_false_when_skips_those_who_refer_to_it_but_not_those_after_it():
    world = World([step("a", when="false"), step("reads", args={"x": "${a}"}), step("later", after="reads")])
    assert (world.told("step_skipped"), world.running) == (["a", "reads"], ["later"])


def test_under_continue_a_failure_skips_all_that_follow_and_keeps_the_writes():
    steps = [step("w", "write"), step("a"), step("b", args={"x": "${a}"}), step("c", after="b"), step("d")]
    world = World([*steps, step("e", args={"x": "${a ?? 0}"})], on_failure="continue")
    world.fail("a")
    world.finish_all()
    assert (world.told("step_skipped"), world.told("step_done")) == (["b", "c"], ["w", "d", "e"])
    assert (world.ending, world.told("compensation_started")) == (("failed", "TOOL_FAILED"), [])


def test_a_missing_path_fails_the_step_and_never_becomes_null():
    world = World([step("a"), step("b", args={"x": "${a.nothing ?? null}"})])
    world.finish("a")
    assert world.ending == ("failed", "BAD_REFERENCE")


def test_a_bad_path_in_the_result_fails_the_run_without_undoing_it():
    world = World([step("a", "write")], result="${a.nothing}")
    world.finish("a")
    assert (world.ending, world.told("compensation_started")) == (("failed", "BAD_REFERENCE"), [])


def test_results_are_never_scanned_for_references():
    world = World([step("a"), step("b", args={"text": "<${a}>"})])
    world.give("a", "${secret}")
    assert world.outstanding["b"].args.data == {"text": "<${secret}>"}


def test_a_false_assert_fails_before_the_call_and_takes_no_fallback():
    world = World([step("a", "write", **{"assert": "1 > 2"}, fallback={"tool": "send"})])
    assert (world.ending, world.told("step_started")) == (("failed", "PRECONDITION"), [])


def test_a_required_tool_that_was_skipped_does_not_count():
    world = World([step("a", when="false"), step("b", "after_read", after="a")])
    assert world.ending == ("failed", "PRECONDITION")


def test_max_parallel_bounds_the_calls_and_steps_take_turns():
    many = {"for_each": list(range(50))}
    world = World([step("a", **many), step("b", **many)], max_parallel=4)
    for _ in range(10):
        assert len(world.running) == 4
        world.finish(world.running[0])
    assert {call[0] for call in world.running} == {"a", "b"}


def test_for_each_lists_results_in_order_without_the_skipped():
    world = World(
        [step("a", for_each=[3, 1, 2], when="${item} > 1", args={"n": "${item}"})], result="${a[*].n}"
    )
    world.finish("a[2]", "a[0]")
    assert world.result == [3, 2]


@pytest.mark.parametrize(("on_failure", "started"), [("compensate", 2), ("continue", 5)])
def test_after_one_item_fails_no_more_start_except_under_continue(on_failure, started):
    world = World([step("a", for_each=list(range(5)))], max_parallel=1, on_failure=on_failure, result="${a}")
    world.finish("a[0]")
    world.fail("a[1]")
    world.finish_all()
    assert len(world.told("step_started")) == 1 + started
    assert (world.status, world.result) == ("failed", None)


def test_until_polls_and_then_gives_up():
    world = World([step("a", until="${a} > 1", every=2, within=3)])
    for pause in (2, 1):
        world.give("a", 0)
        assert world.running == []
        world.pass_time(pause)
    world.give("a", 1)
    assert world.ending == ("failed", "UNTIL_TIMEOUT")


def test_the_step_s_fallback_comes_before_the_tool_s_and_each_has_its_own_key():
    world = World([step("a", "flaky", args={"n": 1}, fallback={"tool": "read", "args": {"n": 2}})])
    world.fail("a")
    world.fail("a")
    calls = [one for one in world.commands if one.kind == "invoke"]
    assert [(one.tool, one.args.data["n"]) for one in calls] == [("flaky", 1), ("read", 2), ("backup", 1)]
    assert len({one.key for one in calls}) == 3


def test_a_fallback_value_stands_in():
    world = World([step("a", fallback={"value": 7})], result="${a}")
    world.fail("a")
    assert (world.status, world.result) == ("completed", 7)


def test_no_fallback_is_used_while_the_outcome_is_unknown():
    world = World([step("a", "send", fallback={"tool": "write"})])
    world.fail("a", "unknown")
    assert (world.status, world.running) == ("needs_attention", [])
    world.resolve("a", "fail")
    world.finish("a")
    assert world.outstanding["a"].tool == "write"


def test_the_deadline_counts_waiting_and_the_time_budget_does_not():
    steps = [step("a", "gated")]
    deadline, budget = World(steps, timeout=10), World(steps, options=RunOptions(budget=Budget(time=10)))
    for world in (deadline, budget):
        world.pass_time(11)
    assert (deadline.ending, budget.status) == (("failed", "DEADLINE"), "waiting")
    budget.decide("a")
    budget.pass_time(11)
    budget.finish_all()
    assert (budget.ending, budget.told("step_compensated")) == (("failed", "BUDGET"), ["a"])


def test_a_plan_that_is_accepted_after_its_deadline_starts_nothing():
    engine = Engine.begin("salt", RunOptions(), given=True, began=0, now=100)
    engine.answer(*engine.take_commands(1), accepted([step("a", "send")], timeout=60))
    engine.advance()
    assert (engine.run.root.error.code, engine.take_commands(1)) == ("DEADLINE", [])
