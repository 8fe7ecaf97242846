"""Logs to standard error, as text or JSON lines. Each record names the run and step that it came from."""

import asyncio
import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any, Literal, TextIO

from pydantic import field_validator

from sagaplan.connectors.secrets import redact
from sagaplan.settings import EnvSettings
from sagaplan.telemetry.context import ACTIVITY_CONTEXT

__all__ = ["configure"]

Level = Literal["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"]

_LIBRARIES = ("alembic", "httpcore", "httpcore2", "httpx", "httpx2", "mcp", "openai", "temporalio", "urllib3")
"""Below WARNING, these libraries log whole requests, including addresses, headers and payloads."""

_STALE_ACTIVITY_MESSAGES = ("Activity not found", "Task not found when completing")
"""What Temporal's core logs about an activity that was cancelled, or whose run continued without it."""


class LogSettings(EnvSettings):
    log_format: Literal["text", "json"] = "text"
    log_level: Level | None = None

    @field_validator("log_format", mode="before")
    @classmethod
    def _lower(cls, value: str) -> str:
        return value.strip().lower()

    @field_validator("log_level", mode="before")
    @classmethod
    def _upper(cls, value: str | None) -> str | None:
        name = value and value.strip().upper()
        return "WARNING" if name == "WARN" else name


def configure(level: Level = "INFO") -> None:
    """Send the whole process's logs to standard error. SAGAPLAN_LOG_LEVEL overrules `level`."""
    settings = LogSettings.load()
    handler = _StderrHandler()
    handler.setFormatter(_JsonFormatter() if settings.log_format == "json" else _TextFormatter())
    handler.addFilter(_should_log)
    root = logging.getLogger()
    # A tool's module may have called `basicConfig`, whose handler would repeat each line unescaped.
    for other in root.handlers[:]:
        if (
            type(other) in (logging.StreamHandler, _StderrHandler)
            and getattr(other, "stream", None) is sys.stderr
        ):
            root.removeHandler(other)
    root.addHandler(handler)
    root.setLevel(settings.log_level or level)
    for name in _LIBRARIES:
        logging.getLogger(name).setLevel(max(root.level, logging.WARNING))
    logging.captureWarnings(True)


class _StderrHandler(logging.StreamHandler[TextIO]):
    def __init__(self) -> None:
        logging.Handler.__init__(self)

    @property
    def stream(self) -> TextIO:  # type: ignore[override]
        """Look the stream up each time, because a live terminal display replaces `sys.stderr`."""
        return sys.stderr


def _should_log(record: logging.LogRecord) -> bool:
    """Drop the SDK's messages about failed attempts and outages.

    The run's record has those, and sagaplan logs its own line for each.
    """
    if record.name == "sagaplan.temporal":
        return not record.getMessage().startswith(_STALE_ACTIVITY_MESSAGES)
    if getattr(record, "__temporal_error_identifier", None) == "ActivityFailure" and record.exc_info:
        from temporalio.exceptions import TemporalError

        return not isinstance(record.exc_info[1], TemporalError | asyncio.CancelledError)
    return True


class _BaseFormatter(logging.Formatter):
    def fields(self, record: logging.LogRecord) -> dict[str, Any]:
        timestamp = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        context = ACTIVITY_CONTEXT.get()
        command = context.command if context else None
        trace = self.formatException(record.exc_info) if record.exc_info else record.exc_text
        values = {
            "time": timestamp.replace("+00:00", "Z"),
            "level": record.levelname,
            "logger": record.name,
            "run": context.run if context else getattr(record, "temporal_workflow", {}).get("workflow_id"),
            "step": (command and command.call) or None,
            "tool": getattr(command, "tool", None),
            "message": redact(record.getMessage()),
            "exception": redact(trace) if trace else None,
        }
        return {name: value for name, value in values.items() if value is not None}


class _JsonFormatter(_BaseFormatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(self.fields(record), default=str).replace("\x7f", "\\u007f")


class _TextFormatter(_BaseFormatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = self.fields(record)
        labels = "".join(f" {name}={fields[name]}" for name in ("run", "step") if name in fields)
        head = f"{fields['time']} {fields['level']} {fields['logger']}{labels}: {fields['message']}"
        # The traceback is indented so that only a record's first line starts in the first column, whatever
        # the exception's text contains.
        trace = [f"  | {line}" for line in fields["exception"].split("\n")] if "exception" in fields else []
        return "\n".join(map(_escape_unprintable, [head, *trace]))


def _escape_unprintable(line: str) -> str:
    if line.isprintable():
        return line
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in line)
