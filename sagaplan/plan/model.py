"""A plan as it is written."""

import os
from typing import Any, Literal

from pydantic import Field

from sagaplan.plan import loader
from sagaplan.plan.durations import Seconds
from sagaplan.plan.parts import Document, Fallback, Names, Step, StepKind, StepRetry, added
from sagaplan.plan.policy import Schema

__all__ = ["Fallback", "OnFailure", "Plan", "Step", "StepKind", "StepRetry"]

OnFailure = Literal["compensate", "replan", "continue", "pause"]


class Plan(Document):
    noun = "A plan"

    version: Literal[1] = 1
    goal: str | None = None
    reasoning: str | None = None
    inputs: dict[str, Schema] = Field(default={})
    steps: list[Step]
    result: Any = None
    timeout: Seconds | None = None
    max_parallel: int = Field(32, ge=1)
    on_failure: OnFailure | None = None
    matches: Names = Field(default=[])
    """For a playbook: the goals that it answers."""
    description: str | None = added(None)
    """For a playbook: what it does, so that a model can use it as a step."""

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Plan":
        """Read a YAML or JSON file, or raise InvalidPlan. What the steps mean is left to the check."""
        return loader.from_file(cls, path).plan_or_raise(os.fspath(path))

    def document(self) -> dict[str, Any]:
        """The plan as a person would write it: JSON, with defaults left out."""
        document = self.model_dump(mode="json", exclude_defaults=True)
        steps = list(document["steps"])
        for step in steps:
            if step.get("fallback") == {}:
                step["fallback"] = {"value": None}
            steps += [*step.get("steps", ()), *step.get("fallback", {}).get("steps", ())]
        return document
