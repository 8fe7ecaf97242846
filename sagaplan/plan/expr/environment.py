"""The names that references can read while a plan runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sagaplan.plan.expr.values import Hints
from sagaplan.plan.expr.work import Work

INPUTS = "inputs"
ITEM = "item"
PREVIOUS = "previous"


@dataclass(frozen=True)
class Environment:
    """The values that references can read.

    A step that is not in `results` has no result, which is not the same as a result of null.
    """

    inputs: Any = field(default_factory=dict)
    results: Mapping[str, Any] = field(default_factory=dict)
    variables: Mapping[str, Any] = field(default_factory=dict)
    """Names that are defined for one call only. They shadow a step of the same name."""
    failures: Mapping[str, list[Any]] = field(default_factory=dict)
    """What `failures(step)` gives."""
    callback_urls: Mapping[str, str] = field(default_factory=dict)
    """What `callback_url(step)` gives."""
    now: float = 0.0
    """The time of `now()` and `today()`, in seconds since the epoch."""
    timezone: str = "UTC"
    hints: Hints | None = None
    """Where the values have decimals and times. A plan that release 0.1.0 accepted has None."""
    work: Work | None = None
    """The allowance that all the expressions share. Without one, each has the full allowance."""

    def with_item(self, item: Any) -> "Environment":
        return self.with_variable(ITEM, item)

    def with_variable(self, name: str, value: Any) -> "Environment":
        return replace(self, variables={**self.variables, name: value})

    def __contains__(self, name: str) -> bool:
        return name == INPUTS or name in self.variables or name in self.results

    def __getitem__(self, name: str) -> Any:
        if name == INPUTS:
            return self.inputs
        return self.variables[name] if name in self.variables else self.results[name]
