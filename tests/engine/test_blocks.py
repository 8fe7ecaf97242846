"""Blocks, loops, callbacks and locks, one rule at a time. tests/lineages mixes them at random."""

import pytest

from sagaplan.engine.commands import Compensate, Invoke, LocksSynced, Outcome
from sagaplan.engine.ids import LOCKS
from sagaplan.engine.state import RunOptions
from sagaplan.plan import limits
from sagaplan.plan.policy import Budget
from tests.engine.world import World, step

TWO = [step("a", "write"), step("b", "write", after=["a"])]


def each(name, steps, count=3, **more):
    return {"id": name, "for_each": list(range(count)), "steps": steps, **more}


def sent(world, kind):
    return [command.call for command in world.commands if isinstance(command, kind)]


def test_a_failed_block_lets_its_running_write_end_and_undoes_it_before_its_parent_hears():
    block = {
        "id": "block",
        "after": ["first"],
        "steps": [*TWO, step("c", "write", after=["a"]), step("d", after=["c"])],
    }
    world = World([step("first", "write"), block])
    world.finish("first", "block.a")

    world.fail("block.b")
    assert (world.running, sent(world, Compensate)) == (["block.c"], [])
    world.finish_all()

    assert sent(world, Compensate) == ["block.c", "block.a", "first"]
    assert "block.d" not in sent(world, Invoke)
    assert (world.ending, world.error["step"]) == (("failed", "TOOL_FAILED"), "block.b")
    scopes = [command.scope for command in world.commands if isinstance(command, Compensate)]
    assert scopes == ["block:steps", "block:steps", None]


def test_names_are_looked_up_from_the_inside_out():
    inner = {"id": "cells", "for_each": "${row}", "value": "${[offset, item, len(row)]}"}
    rows = {"id": "rows", "for_each": [[1, 2], [3]], "as": "row", "steps": [inner], "result": "${cells}"}
    world = World([{"id": "offset", "value": 10}, rows], result="${rows}")

    assert world.result == [[[10, 1, 2], [10, 2, 2]], [[10, 3, 1]]]


def test_a_playbooks_steps_see_only_its_inputs_and_its_default_result_has_each_step():
    steps = [{"id": "name", "value": "${inputs.host}"}, {"id": "unused", "value": 1, "when": "false"}]
    patch = {"id": "patch", "playbook": "p", "inputs": {"host": "${name}!"}, "steps": steps}
    patch["input_schemas"] = {"host": {"type": "string"}, "port": {"type": "integer", "default": 22}}
    world = World([{"id": "name", "value": "web"}, patch], result="${patch}")

    assert world.result == {"name": "web!"}


def test_only_the_inner_step_that_reads_a_skipped_step_is_skipped():
    block = {"id": "block", "steps": [step("a", args={"x": "${maybe}"}), step("b")]}
    world = World([step("maybe", when="false"), block])
    world.finish_all()

    assert (world.status, sent(world, Invoke)) == ("completed", ["block.b"])


def test_an_unknown_outcome_in_an_item_that_may_be_left_out_holds_up_no_other():
    world = World([each("all", TWO, on_item_failure="skip", max_parallel=1)], result="${len(all)}")
    world.fail("all[0].a", "unknown")
    world.finish_all()
    assert (world.status, world.told("step_done").count("all[2]")) == ("needs_attention", 1)

    world.resolve("all[0].a", "fail")
    world.finish_all()

    assert (world.status, world.result, world.told("item_left_out")) == ("completed", 2, ["all[0]"])


def test_past_max_failures_no_item_opens_and_the_finished_ones_are_undone():
    world = World([each("all", TWO[:1], 5, on_item_failure="skip", max_failures=1, max_parallel=1)])
    world.finish("all[0].a")
    world.fail("all[1].a")
    world.fail("all[2].a")
    world.finish_all()

    assert world.ending == ("failed", "TOO_MANY_FAILURES")
    assert (sent(world, Invoke)[-1], sent(world, Compensate)) == ("all[2].a", ["all[0].a"])


def test_a_spent_budget_is_not_an_items_failure():
    options = RunOptions(budget=Budget(tool_calls=2))
    world = World([each("all", TWO[:1], on_item_failure="skip", max_parallel=1)], options=options)
    world.finish_all()

    assert (world.ending, world.told("item_left_out")) == (("failed", "BUDGET"), [])


def test_no_item_opens_while_one_that_will_fail_the_step_rolls_back():
    world = World([each("all", TWO, max_parallel=2, keep=True)])
    world.finish("all[0].a", "all[1].a")
    world.fail("all[1].b")
    world.finish("all[0].b")
    world.finish_all()

    assert (sent(world, Compensate), world.status) == (["all[1].a"], "failed")
    assert "all[2]" not in world.told("step_started")


@pytest.mark.parametrize(("first", "falls_back"), [("write", True), ("send", False)])
def test_a_fallback_runs_only_once_nothing_of_the_block_stands(first, falls_back):
    steps = [step("a", first), step("b", "write", after=["a"])]
    world = World([{"id": "block", "steps": steps, "fallback": {"steps": [step("other", "write")]}}])
    world.finish("block.a")
    world.fail("block.b")
    world.finish_all()

    assert ("block.other" in sent(world, Invoke), world.status == "completed") == (falls_back, falls_back)
    assert falls_back or "'block.a' still stands" in world.error["message"]


def test_a_rejection_inside_a_block_takes_no_fallback():
    world = World(
        [{"id": "block", "steps": [step("a", "gated")], "fallback": {"steps": [step("b", "write")]}}]
    )
    world.decide("block.a", "reject")

    assert (world.ending, sent(world, Invoke)) == (("failed", "REJECTED"), [])


def test_under_continue_a_block_compensates_nothing_until_a_cancel():
    world = World([{"id": "block", "steps": TWO}, {"id": "idle", "wait": 60}], on_failure="continue")
    world.finish("block.a")
    world.fail("block.b")
    assert (world.told("step_failed"), world.running) == (["block.b", "block"], [])

    world.cancel()

    assert sent(world, Compensate) == ["block.a"]


@pytest.mark.parametrize(("action", "undone"), [("fail", ["block.a"]), ("abandon", [])])
def test_under_pause_a_blocks_deadline_waits_for_a_person(action, undone):
    steps = [step("a", "write"), {"id": "idle", "wait": 60}]
    world = World([{"id": "block", "steps": steps, "timeout": 10}], on_failure="pause")
    world.finish("block.a")
    world.pass_time(10)
    world.resolve("block", "retry")
    assert (world.attention, world.outcomes("resolution"), world.running) == (
        ["block"],
        ["NOT_RESOLVABLE"],
        [],
    )

    world.resolve("block", action)
    world.finish_all()

    assert (world.ending, sent(world, Compensate)) == (("failed", "DEADLINE"), undone)


def test_a_loop_gives_each_round_the_last_result_and_undoes_them_last_first():
    pages = step("pages", "write", args={"n": "${(previous.n ?? 0) + 1}"}, repeat_while="${previous.n < 3}")
    world = World([pages, step("last", args={"all": "${pages[*].n}"})])
    world.finish("pages[0]", "pages[1]", "pages[2]")
    assert world.outstanding["last"].args.data == {"all": [1, 2, 3]}

    world.fail("last")

    for call in ("pages[2]", "pages[1]", "pages[0]"):
        assert world.running == [call]
        world.finish(call)


def test_a_loop_that_would_pass_max_rounds_fails():
    world = World([step("pages", repeat_while="true", max_rounds=2)])
    world.finish_all()

    assert (world.ending, sent(world, Invoke)) == (("failed", "LIMIT"), ["pages[0]", "pages[1]"])


def test_nested_lists_cannot_make_unbounded_work(monkeypatch):
    monkeypatch.setattr(limits, "INNER_NODES", 50)
    world = World([each("rows", [{"id": "cells", "for_each": list(range(30)), "value": 1}], 30)])

    assert (world.ending, len(world.told("step_done")) < 60) == (("failed", "LIMIT"), True)


def test_a_value_that_comes_during_a_look_or_at_the_deadline_is_not_missed():
    world = World([{"id": "shipped", "receive": "It has shipped", "timeout": 60}], result="${shipped}")
    world.engine.wake("shipped")
    world.answer("shipped", Outcome(status="skipped"))
    world.answer("shipped", Outcome(status="skipped"))
    assert (world.status, world.running) == ("waiting", [])

    world.pass_time(60)
    world.give("shipped", "in time")

    assert world.result == "in time"


def test_locks_come_before_the_approval_and_are_taken_again_to_compensate():
    world = World([step("a", "gated", lock=["y", "x", "y"]), step("b", after=["a"])])
    assert world.outstanding[LOCKS].claims[0].names == ["x", "y"]
    world.answer(LOCKS, LocksSynced(waiting={"a": "Another run has x."}))
    assert not world.requests
    world.pass_time(2)
    world.finish(LOCKS)
    world.decide("a")
    world.finish("a")
    assert world.outstanding[LOCKS].claims == []
    world.finish(LOCKS)

    world.fail("b")

    assert (world.running, sent(world, Compensate)) == ([LOCKS], [])
    world.finish_all()
    assert (world.status, sent(world, Compensate)) == ("failed", ["a"])


def test_a_tools_requirement_is_met_from_outside_a_block_and_from_inside_one():
    before = {"id": "before", "steps": [step("look")]}
    world = World([before, {"id": "block", "after": ["before"], "steps": [step("go", "after_read")]}])
    world.finish_all()

    assert world.status == "completed"


@pytest.mark.parametrize(
    ("fallback", "asks"),
    [
        ({"tool": "send", "args": {"order": {"amount": "${price.cents}"}}}, True),
        ({"tool": "send", "args": {"amount": "${price['cents'] + 0}"}}, True),
        ({"tool": "send", "args": {"whole": "${price}"}}, True),
        ({"steps": [step("wire", "send", args={"cents": "${price.cents}"})]}, True),
        ({"tool": "send", "args": {"amount": "${price.cents}"}}, False),
        ({"tool": "send", "args": {"to": "${price.to}"}}, False),
    ],
)
def test_a_fallback_that_an_edit_cannot_reach_is_asked_about(fallback, asks):
    pay = step("pay", "gated", args={"cents": "${price.cents}"}, fallback=fallback)
    world = World([{"id": "price", "value": {"cents": 9000, "to": "ana"}}, pay])
    world.decide("pay", args={"cents": 4})

    world.fail("pay")

    assert (bool(world.open_requests), bool(world.running)) == (asks, not asks)
    assert "9000" not in str([command.args for command in world.outstanding.values()])


def test_the_failed_compensation_of_a_blocks_fallback_can_be_retried():
    block = {"id": "block", "steps": [step("a")], "fallback": {"tool": "write", "args": {}}}
    world = World([block, step("last", after=["block"])])
    world.fail("block.a")
    world.finish("block")
    world.fail("last")
    world.fail("block")

    world.resolve("block", "retry")

    assert sent(world, Compensate) == ["block", "block"]


def test_a_write_that_an_inner_block_keeps_bars_the_fallback_too():
    steps = [{"id": "kept", "keep": True, "steps": [step("a", "write")]}, step("b", after=["kept"])]
    world = World([{"id": "block", "steps": steps, "fallback": {"steps": [step("other", "write")]}}])
    world.finish("block.kept.a")
    world.fail("block.b")

    assert (world.status, world.running) == ("failed", [])


def test_an_item_that_waited_for_a_person_takes_no_fallback_once_its_step_has_failed():
    letters = step("all", "send", for_each=[0, 1], fallback={"tool": "write"})
    world = World([letters], on_failure="replan")
    world.fail("all[0]", "unknown")
    world.fail("all[1]", "unknown")

    world.resolve("all[0]", "abandon")
    world.finish("all[0]")
    world.resolve("all[1]", "fail")
    world.finish("all[1]")

    assert (world.told("step_degraded"), world.told("step_failed")[-1]) == ([], "all")
