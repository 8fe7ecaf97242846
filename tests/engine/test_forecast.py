"""A forecast says what the engine then does."""

import pytest

from sagaplan.engine.decisions import Decision, Resolution
from sagaplan.engine.forecast import forecast
from sagaplan.engine.live_state import LiveState
from tests.engine.world import World, step

GATE = step("gate", "gated", after=["a"])


def foresee(world, choice):
    return forecast(LiveState.model_validate_json(LiveState.of(world.engine).model_dump_json()), choice)


def reject_as_foreseen(world, call):
    found = foresee(world, [Decision(request=world.request(call), verdict="reject", by="ana")])
    world.decide(call, "reject")
    world.finish_all()
    assert found.undone == [one.call for one in world.commands if one.kind == "compensate"]
    return found


@pytest.mark.parametrize(
    ("policy", "course", "undone", "ending"),
    [
        ("compensate", "fails", ["a"], "failed"),
        ("replan", "fails", ["a"], "failed"),
        ("continue", "goes_on_and_fails", [], "failed"),
        ("pause", "pauses", [], "needs_attention"),
    ],
)
def test_a_rejection_follows_on_failure(policy, course, undone, ending):
    world = World([step("a", "write"), step("mail", "send"), GATE], on_failure=policy)
    world.finish_all()
    found = reject_as_foreseen(world, "gate")
    assert (found.course, found.undone, world.status) == (course, undone, ending)
    assert set(found.kept) == {"a", "mail"} - set(undone)


def test_a_kept_block_stays_and_a_write_under_way_is_undone():
    world = World([{"id": "a", "keep": True, "steps": [step("w", "write")]}, step("slow", "write"), GATE])
    world.finish("a.w")
    found = reject_as_foreseen(world, "gate")
    assert (found.undone, found.kept) == (["slow"], ["a.w"])


def test_a_rejected_item_that_may_be_left_out_undoes_only_its_own_block():
    each = {"id": "each", "for_each": [1, 2], "on_item_failure": "skip", "steps": [step("a", "write"), GATE]}
    world = World([each], max_parallel=1)
    world.finish_all()
    found = reject_as_foreseen(world, "each[1].gate")
    assert (found.course, found.left_out, found.withdrawn) == ("goes_on", ["each[1]"], [])
    assert (found.undone, found.kept) == (["each[1].a"], ["each[0].a"])


def test_a_cancel_looks_past_a_write_in_doubt():
    world = World([step("a", "write"), step("mail", "send", after=["a"]), GATE, step("z", after=["gate"])])
    world.finish("a")
    world.fail("mail", "unknown")
    found = foresee(world, "cancel")
    assert (found.course, found.in_doubt, found.undone, found.kept) == ("cancelled", ["mail"], ["a"], [])
    assert (found.withdrawn, found.skipped) == (["gate"], ["z"])
    assert world.status == "needs_attention"


def test_each_resolution_has_its_own_forecast():
    world = World([step("a", "write"), step("mail", "send", after=["a"], fallback={"tool": "backup"})])
    world.finish("a")
    world.fail("mail", "unknown")
    retry, fail, abandon = (
        foresee(world, Resolution(step="mail", action=action, by="ana"))
        for action in ("retry", "fail", "abandon")
    )
    assert (retry.course, retry.repeated, retry.kept) == ("goes_on", ["mail"], ["a"])
    assert (fail.course, fail.falls_back, fail.undone) == ("goes_on", ["mail"], [])
    assert (abandon.course, abandon.undone, abandon.kept) == ("fails", ["a"], ["mail"])
    assert foresee(world, Resolution(step="a", action="done", by="ana")).refusal.code == "NOT_RESOLVABLE"


def test_a_cancel_takes_back_the_offer_to_retry_in_a_block_that_is_rolling_back():
    world = World([{"id": "block", "steps": [step("mail", "send"), step("bad")]}])
    world.fail("block.bad")
    world.fail("block.mail", "unknown")

    def offers_retry():
        return [one for one in world.events if one.type == "attention_needed"][-1].data.get(
            "retry"
        ) is not False

    assert offers_retry()
    world.cancel()
    assert not offers_retry()
    world.resolve("block.mail", "fail")
    world.finish_all()
    assert world.status == "cancelled"
