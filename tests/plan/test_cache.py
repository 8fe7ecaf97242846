"""A plan that has passed the check passes again only for the same tools and the same actor."""

import pytest

from sagaplan import Actor, InvalidPlan, Plan, Toolbox
from sagaplan.plan.check.cache import check_packed
from sagaplan.plan.transport import pack

PACKED = pack(Plan(steps=[{"id": "pay", "tool": "charge", "args": {"cents": 900}}]))
CLERK = Actor(roles=["clerk"])


def bank(annotation):
    def charge(cents: annotation) -> None: ...

    tools = Toolbox("bank")
    tools.write(roles=["clerk"])(charge)
    return tools.specs()


def test_the_same_plan_is_checked_once():
    specs = bank(int)

    first, second = (check_packed(PACKED, dict(specs), actor=CLERK) for _ in range(2))

    assert first.steps is second.steps


def test_another_actor_or_a_changed_tool_is_checked_afresh():
    specs = bank(int)
    check_packed(PACKED, specs, actor=CLERK)

    with pytest.raises(InvalidPlan, match="clerk"):
        check_packed(PACKED, specs, actor=Actor())
    with pytest.raises(InvalidPlan, match="cents"):
        check_packed(PACKED, bank(list[str]), actor=CLERK)
