"""A plan as the engine is given it, with what a retry takes over from the run that it continues."""

from typing import Any

from pydantic import BaseModel, field_serializer

from sagaplan.engine.ids import RUN, CallPath
from sagaplan.engine.saga import Saga
from sagaplan.engine.values import Value
from sagaplan.plan.model import Plan
from sagaplan.plan.parts import added
from sagaplan.plan.policy import Policy


class KeptCalls(BaseModel, frozen=True):
    """Calls of one step that an earlier run finished, and that a retry does not make again."""

    step: str
    tool: str | None = None
    indices: list[int] | None = None
    salt: str | None = None
    """For writes, the salt of the run that made them."""
    variant: int = 0
    stays: bool = added(False)
    """These writes are never compensated, because a person made them or a block with `keep` did."""
    blocks: list[str] | None = added(None)
    """For a step inside a block, the ids of the blocks that have these calls."""

    @property
    def steps(self) -> list[CallPath]:
        """The whole steps that these calls are, or that they are items of."""
        return [
            CallPath(self.step, block=CallPath.parse(one) if one else None) for one in self.blocks or [RUN]
        ]


class Inheritance(BaseModel, frozen=True):
    kept: list[KeptCalls] = []
    lists: dict[str, tuple[Value, int]] = {}
    """A half-finished `for_each` goes on over the same list."""
    passed: list[str] = []
    """The steps that a revision has replaced."""
    unfinished: dict[str, Value] = added({})
    """Of each of `lists`, the items that are still to do."""
    saga: Saga | None = added(None)
    locks: dict[str, list[str]] = added({})
    """By kept write, or block with kept writes, the names that its compensation must lock."""
    other_branches: dict[str, str] = added({})
    """The calls that may only be skipped again, each with the standing write that was made in its place."""


class AcceptedPlan(BaseModel, frozen=True):
    """A checked plan, with a copy of the policy of every tool that it may call."""

    plan: Plan
    stored: Value
    policies: dict[str, Policy]
    inputs: Value
    source: str
    """`given`, `model` or `playbook:NAME`."""
    listens: list[str] = []
    inheritance: Inheritance | None = None
    dropped: list[str] = added([])
    """Steps that a revision left out, but that stay in the plan for what an earlier run finished."""
    comparisons: dict[str, Any] = added({})
    """By step, what the schemas say of the values that its conditions compare."""

    @field_serializer("plan")
    def _as_written(self, plan: Plan) -> dict[str, Any]:
        return plan.document()

    @field_serializer("policies")
    def _without_defaults(self, policies: dict[str, Policy]) -> dict[str, Any]:
        return {
            name: policy.model_dump(mode="json", exclude_defaults=True) for name, policy in policies.items()
        }
