"""What a tool may know about the call that it serves."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from sagaplan.plan.policy import Actor


@dataclass(frozen=True, kw_only=True)
class Context:
    run_id: str
    step_id: str
    """The call's id: `charge`, or `charge[3]` for an item of a `for_each`."""
    idempotency_key: str
    """The same for every attempt of one call and for its compensation, and different for every other call."""
    attempt: int = 1
    args: dict[str, Any] = field(default_factory=dict)
    """The final arguments as JSON: validated, and with their defaults."""
    actor: Actor = field(default_factory=Actor)
    prepared: Any = None
    """What the tool's `prepare` returned."""
    deps: Any = field(default=None, repr=False, compare=False)
    """What the worker was given as `deps`, or else what a lifespan yielded."""


DEPS: ContextVar[Mapping[str, Any]] = ContextVar("sagaplan.deps")
"""Within a worker, the `deps` of each tool, by its name."""


def deps_for(tool: str) -> Any:
    return DEPS.get({}).get(tool)
