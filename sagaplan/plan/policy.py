"""The policies that tool authors declare, as plain data. Each accepted plan carries a copy of them."""

import operator
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field

from sagaplan.errors import ToolDefinitionError
from sagaplan.plan import limits
from sagaplan.plan.durations import DurationLike, Seconds, seconds

Effect = Literal["read", "write"]
Schema = dict[str, Any]

REQUESTER = "requester"
"""The role of whoever started the run."""


@dataclass(frozen=True, kw_only=True)
class Retry:
    attempts: int = 3
    """Total tries, counting the first."""
    delay: DurationLike = 0.5
    """The pause before the second try. It grows by `backoff` each time, up to `max_delay`."""
    backoff: float = 2.0
    max_delay: DurationLike = 60.0

    def __post_init__(self) -> None:
        # Temporal would read zero as "no limit".
        if type(self.attempts) is not int or not 1 <= self.attempts <= 1000:
            raise ToolDefinitionError(
                f"Retry(attempts={self.attempts!r}) must be from 1 to 1000. Use attempts=1 to run once."
            )
        if not isinstance(self.backoff, int | float) or not 1 <= self.backoff <= 100:
            raise ToolDefinitionError(f"Retry(backoff={self.backoff!r}) must be from 1 to 100.")
        try:
            delay, max_delay = seconds(self.delay), seconds(self.max_delay)
        except ValueError as error:
            raise ToolDefinitionError(f"Retry: {error}") from None
        object.__setattr__(self, "delay", delay)
        object.__setattr__(self, "max_delay", max(delay, max_delay))


class AttemptPolicy(BaseModel, frozen=True):
    """How long one attempt may take, and how attempts repeat. Times are in seconds."""

    timeout: float = 60.0
    attempts: int = 3
    delay: float = 0.5
    backoff: float = 2.0
    max_delay: float = 60.0

    def tightened(self, timeout: float | None, attempts: int | None) -> "AttemptPolicy":
        """Apply a step's timeout and attempts, which can only lower those of the tool."""
        if timeout is None and attempts is None:
            return self
        return self.model_copy(
            update={
                "timeout": min(self.timeout, timeout or self.timeout),
                "attempts": min(self.attempts, attempts or self.attempts),
            }
        )


class ApprovalPolicy(BaseModel, frozen=True):
    """Who must agree, and by when."""

    conditional: bool = False
    """If true, the tool's own `when` decides for each call whether it needs approval."""
    expires: float | None = None
    quorum: int = 1
    roles: tuple[str, ...] = ()
    # Release 0.1.0 lacked these two, so they stay out of the JSON unless they are set.
    not_requester: bool = Field(False, exclude_if=operator.not_)
    named: bool = Field(False, exclude_if=operator.not_)
    """If true, the tool's own `by` names the people who may decide each call."""


class CompensationPolicy(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    name: str
    attempt_policy: AttemptPolicy = Field(default=AttemptPolicy(), alias="patience")


class Policy(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    effect: Effect = "read"
    idempotent: bool = False
    attempt_policy: AttemptPolicy = Field(default=AttemptPolicy(), alias="patience")
    gate: ApprovalPolicy | None = None
    undo: CompensationPolicy | None = None
    prepares: bool = False
    roles: tuple[str, ...] = ()
    """The actor needs any one of these roles."""
    requires: tuple[tuple[str, ...], ...] = ()
    """Groups of tool names. One tool from each group must have succeeded upstream."""
    fallback: str | None = None
    queue: str | None = None
    inline: bool = False
    signature: str = ""
    """A digest of the input schema. It distinguishes a tool that has changed from bad arguments."""

    @property
    def writes(self) -> bool:
        return self.effect == "write"


class ToolSpec(BaseModel, frozen=True):
    """A tool as the check and the model see it."""

    name: str
    description: str = ""
    input_schema: Schema
    output_schema: Schema | None = None
    policy: Policy = Policy()
    undo_description: str = ""
    """What the author says that the compensation covers."""


class Actor(BaseModel, frozen=True):
    """Whoever started a run."""

    name: str = Field("anonymous", min_length=1, max_length=200)
    roles: tuple[str, ...] = Field((), max_length=100)

    def may_use(self, policy: Policy) -> bool:
        return not policy.roles or any(role in (*self.roles, REQUESTER) for role in policy.roles)

    def __str__(self) -> str:
        return self.name


class Budget(BaseModel, frozen=True, extra="forbid"):
    """The most that one run may spend."""

    model_calls: int = Field(50, ge=0)
    tokens: int = Field(1_000_000, ge=0)
    tool_calls: int = Field(limits.CALLS, ge=0, le=limits.CALLS)
    time: Seconds | None = None
    """Time spent working. Waiting for a person is not counted. A model's plan gets a day by default."""
    revisions: int = Field(3, ge=0, le=100)
    task_turns: int = Field(12, ge=1, le=1000)
    """Model calls in one `task` step."""
