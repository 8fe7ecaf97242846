"""The types for a model call: its request, reply, errors and usage."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Protocol

from sagaplan.errors import SagaplanError
from sagaplan.plan.jsondata import shorten
from sagaplan.plan.policy import Budget, Schema

Message = dict[str, Any]
Purpose = Literal["plan", "replan", "task"]
Fault = Literal[
    "unreachable",
    "timeout",
    "overloaded",
    "malformed",
    "unauthorized",
    "quota",
    "rejected",
    "prompt_too_long",
    "prompt_cut",
    "truncated",
    "refusal",
]

OUTPUT_ITEMS = "output_items"
"""The key under which an assistant's message keeps the items that the Responses API made it from."""

RAW_CHARACTERS = 2_000
"""How much of a raw reply an error keeps. It is limited because errors are sent through Temporal."""


@dataclass(frozen=True)
class Format:
    """The shape that a reply is asked to have. The prompt must describe it as well."""

    name: str
    schema: Schema
    strict_note: str | None = None
    """Instructions that are added to the prompt when the server enforces the schema.

    They are set only for a schema that follows the rules of strict mode.
    """
    is_ours: bool = False
    """Whether sagaplan wrote the schema, and not a plan's author."""


@dataclass(frozen=True)
class Request:
    purpose: Purpose
    messages: list[Message]
    format: Format | None = None
    tools: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Reply:
    text: str
    """The reply's text, without any <think> block."""
    message: Message
    """The assistant's message as it must be sent back, reasoning fields included."""
    truncation_hint: str = ""
    """A warning that the server may have truncated the prompt.

    The evidence is too weak to fail the call, so it is reported only if the reply turns out to be unusable.
    """


@dataclass(frozen=True)
class Usage:
    """One model call, as the server counted it."""

    model: str
    input_tokens: int
    output_tokens: int
    seconds: float


class ModelError(SagaplanError):
    code = "MODEL_ERROR"

    def __init__(
        self,
        fault: Fault,
        message: str,
        raw: str = "",
        *,
        retry_after: float | None = None,
        http_status: int | None = None,
    ) -> None:
        super().__init__(message, details={"fault": fault, "reply": shorten(raw, RAW_CHARACTERS)})
        self.fault = fault
        self.retry_after = retry_after
        self.http_status = http_status
        """The status with which the request was rejected."""
        self.address_in_doubt = False
        """Nothing at the address has ever answered this process as a model server would."""

    @property
    def retryable(self) -> bool:
        return self.fault in ("unreachable", "timeout", "overloaded", "malformed")


class Meter(Protocol):
    """Checks the budget before each model call, and records the usage after it."""

    waits_durably: ClassVar[bool]
    """Whether the caller can wait for a busy server itself, so that the client should not."""

    async def admit(self, purpose: Purpose) -> None:
        """Raise if the budget allows no further model call."""

    async def record(self, usage: Usage | None) -> None:
        """Record the usage of the call that was last admitted.

        None means that the server did not serve it.
        """


def check_budget(budget: Budget, calls: int, tokens: int) -> None:
    """Raise if the budget's model calls or tokens are spent."""
    for name, spent, limit in (("model_calls", calls, budget.model_calls), ("tokens", tokens, budget.tokens)):
        if spent >= limit:
            raise SagaplanError(
                f"The budget of {limit:,} {name.replace('_', ' ')} is used up. Raise the budget's {name}, "
                "or ask for less.",
                code="BUDGET",
                details={"budget": name, "limit": limit, "spent": spent},
            )


@dataclass
class UsageCounter:
    """A meter that counts in memory, for model calls outside a run."""

    waits_durably: ClassVar[bool] = False
    budget: Budget = field(default_factory=Budget)
    calls: list[Usage] = field(default_factory=list)

    async def admit(self, purpose: Purpose) -> None:
        tokens = sum(call.input_tokens + call.output_tokens for call in self.calls)
        check_budget(self.budget, len(self.calls), tokens)

    async def record(self, usage: Usage | None) -> None:
        if usage:
            self.calls.append(usage)

    def totals(self) -> dict[str, int]:
        return {
            "model_calls": len(self.calls),
            "input_tokens": sum(call.input_tokens for call in self.calls),
            "output_tokens": sum(call.output_tokens for call in self.calls),
        }
