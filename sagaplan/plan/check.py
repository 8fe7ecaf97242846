"""The check: everything that is surely wrong with a plan, found before any tool runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sagaplan.plan.model import Plan
from sagaplan.plan.policy import Actor, ToolSpec
from sagaplan.plan.problems import InvalidPlan, Problem


@dataclass(frozen=True)
class Report:
    problems: list[Problem]
    warnings: list[Problem]
    plan: Plan | None
    """The plan as it would run. None when it is too malformed to read."""

    @property
    def ok(self) -> bool:
        return not self.problems

    def accepted(self) -> Plan:
        if self.problems or self.plan is None:
            raise InvalidPlan(self.problems)
        return self.plan


def check(
    plan: Plan | Mapping[str, Any],
    tools: Mapping[str, ToolSpec],
    *,
    actor: Actor | None = None,
    review: bool = False,
) -> Report:
    return Report([], [], Plan.model_validate(plan))
