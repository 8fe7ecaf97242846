"""The run and step that the current activity belongs to. A tool's tasks and threads inherit them."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from sagaplan.caching import cached_property

if TYPE_CHECKING:
    from sagaplan.engine.commands import Command


class ActivityContext:
    def __init__(self, run: str, arguments: Sequence[Any]) -> None:
        self.run = run
        self._arguments = arguments

    @cached_property
    def command(self) -> "Command | None":
        """The activity's command. To save time, it is decoded only when a log record or a span needs it."""
        from temporalio.contrib.pydantic import pydantic_data_converter

        from sagaplan.messages import Job

        # Only the dynamic activity, which carries out commands, gets its arguments as a list of raw values.
        if not (self._arguments and isinstance(raw := self._arguments[0], Sequence)):
            return None
        try:
            return pydantic_data_converter.payload_converter.from_payload(raw[0].payload, Job).command
        except (ValueError, RuntimeError, LookupError):
            return None


ACTIVITY_CONTEXT: ContextVar[ActivityContext | None] = ContextVar("sagaplan_scope", default=None)
