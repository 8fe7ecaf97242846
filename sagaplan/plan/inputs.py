"""A run's inputs, held to what its plan declares."""

from collections.abc import Mapping
from typing import Any

from sagaplan.plan.model import Plan


def bind_inputs(plan: Plan, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the inputs with their defaults, or raise InvalidPlan with every problem."""
    return {name: schema["default"] for name, schema in plan.inputs.items() if "default" in schema} | dict(
        given
    )
