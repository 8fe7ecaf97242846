"""Compensation, and what a person can say about it."""

import pytest

from tests.engine.world import World, step

CHAIN = [
    step("a", "write"),
    step("between", after="a"),
    step("b", "write", after="between"),
    step("x", after="b"),
]


def failed_chain(**plan):
    world = World([*CHAIN, step("aside", "write")], **plan)
    world.finish("a", "aside", "between", "b")
    world.fail("x")
    return world


def test_compensation_goes_in_reverse_dependency_order_also_through_reads():
    world = failed_chain()
    assert world.running == ["b", "aside"]
    world.finish("b")
    assert world.running == ["aside", "a"]


def test_a_failed_compensation_holds_back_only_those_that_must_follow_it():
    world = failed_chain()
    world.fail("b")
    world.finish("aside")
    assert (world.status, world.running, world.attention) == ("needs_attention", [], ["b"])


@pytest.mark.parametrize(
    ("action", "undone"), [("retry", ["b", "a"]), ("done", ["b", "a"]), ("abandon", ["a"]), ("fail", ["a"])]
)
def test_resolving_a_compensation_lets_the_rollback_go_on(action, undone):
    world = failed_chain()
    world.fail("b")
    world.finish("aside")
    world.resolve("b", action)
    world.finish_all()
    assert (world.ending, world.told("step_compensated")[1:]) == (("failed", "TOOL_FAILED"), undone)


def test_a_cancel_changes_nothing_once_rollback_has_begun():
    world = failed_chain()
    world.cancel()
    assert world.stopped == set()
    world.finish_all()
    assert world.ending == ("failed", "TOOL_FAILED")


def test_rollback_waits_for_a_running_write_and_covers_it():
    world = World([step("early", "write"), step("slow", "write"), step("x")])
    world.finish("early")
    world.fail("x")
    assert world.running == ["slow"]
    world.finish("slow")
    assert [(one.call, one.kind) for one in world.outstanding.values()] == [
        ("slow", "compensate"),
        ("early", "compensate"),
    ]


@pytest.mark.parametrize(
    ("action", "status", "undone"),
    [
        ("retry", "completed", []),
        ("done", "completed", []),
        ("fail", "failed", ["a"]),
        ("abandon", "failed", ["a"]),
    ],
)
def test_an_unknown_irreversible_write_waits_for_a_person_before_anything_is_undone(action, status, undone):
    world = World([step("a", "write"), step("mail", "send", after="a")])
    world.finish("a")
    world.fail("mail", "unknown")
    assert (world.status, world.running) == ("needs_attention", [])
    world.resolve("mail", action)
    world.finish_all()
    assert (world.status, world.told("step_compensated")) == (status, undone)
    assert len({one.key for one in world.commands if one.kind == "invoke" and one.call == "mail"}) == 1


def test_done_needs_a_result_where_the_plan_reads_one():
    world = World([step("mail", "send"), step("b", args={"id": "${mail.id}"})])
    world.fail("mail", "unknown")
    world.resolve("mail", "done")
    world.resolve("b", "done")
    world.resolve("mail", "done", result={"id": 7})
    world.finish("mail")
    assert world.outcomes("resolution") == ["RESULT_NEEDED", "NOT_RESOLVABLE", "accepted"]
    assert world.outstanding["b"].args.data == {"id": 7}


@pytest.mark.parametrize(
    ("action", "status", "done", "undone"),
    [
        ("retry", "completed", ["a", "x", "y", "other"], []),
        ("done", "completed", ["a", "x", "y", "other"], []),
        ("fail", "failed", ["a"], ["a"]),
        ("abandon", "failed", ["a", "other"], []),
    ],
)
def test_pause_waits_for_a_person(action, status, done, undone):
    steps = [step("a", "write"), step("x"), step("y", after="x"), step("other", after="a")]
    world = World(steps, on_failure="pause")
    world.fail("x")
    world.finish("a")
    assert (world.status, world.running) == ("needs_attention", [])
    world.resolve("x", action)
    world.finish_all()
    assert (world.status, world.told("step_compensated")) == (status, undone)
    assert sorted(world.told("step_done")) == sorted(done)
