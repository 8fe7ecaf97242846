"""What a tool may know about the call that it serves."""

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
