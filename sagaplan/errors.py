"""Errors, split by who must act. Each has a stable code."""

from datetime import timedelta
from typing import Any


class SagaplanError(Exception):
    """Its message names the thing, the fault and the next move, and is fit to show without a traceback."""

    code = "ERROR"

    def __init__(
        self, message: str, *, code: str | None = None, details: dict[str, Any] | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.details = details or {}


class BadInput(SagaplanError):
    """The caller must change what was passed in."""

    code = "BAD_INPUT"


class NotFound(BadInput):
    code = "NOT_FOUND"


class SetupError(SagaplanError):
    """Whoever runs sagaplan must change a setting, install something or start a service."""

    code = "SETUP"


class ToolDefinitionError(SetupError):
    """The tool's author must change its declaration."""

    code = "TOOL_DEFINITION"


class Refused(SagaplanError):
    """The request is well formed, but the run's state or the person's roles forbid it."""

    code = "REFUSED"


class ToolError(SagaplanError):
    """Raised by a tool to say that this attempt had no effect.

    `retry_after` is a duration. It asks for another attempt, and for at least that pause before it.
    """

    code = "TOOL_FAILED"

    def __init__(
        self,
        message: str,
        code: str | None = None,
        retry: bool = False,
        *,
        details: dict[str, Any] | None = None,
        retry_after: float | timedelta | str | None = None,
    ) -> None:
        super().__init__(str(message), code=None if code is None else str(code), details=details)
        self.retry = retry or retry_after is not None
        self.retry_after = retry_after


def missing_extra(feature: str, extra: str) -> SetupError:
    return SetupError(
        f"{feature} needs the {extra!r} extra. In your sagaplan checkout, run: pip install '.[{extra}]'",
        code="MISSING_EXTRA",
    )
