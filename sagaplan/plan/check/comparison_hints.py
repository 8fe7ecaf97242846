"""What the schemas say of the values that a plan's conditions compare."""

from collections.abc import Mapping
from typing import Any

from sagaplan.plan.model import Plan
from sagaplan.plan.policy import ToolSpec


def comparison_hints(plan: Plan, tools: Mapping[str, ToolSpec]) -> dict[str, Any]:
    return {}
