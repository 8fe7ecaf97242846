"""Logs on standard error, as text or JSON lines, with the run and the step that they came from."""

import asyncio
import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any, Literal, TextIO

from pydantic import field_validator

from sagaplan.connectors.secrets import hide
from sagaplan.settings import EnvSettings
from sagaplan.telemetry.context import SCOPE

__all__ = ["configure"]

Level = Literal["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"]

_LIBRARIES = ("alembic", "httpcore", "httpcore2", "httpx", "httpx2", "mcp", "openai", "temporalio", "urllib3")
"""Below WARNING these repeat whole requests, with their addresses, headers and payloads."""

_LATE_NEWS = ("Activity not found", "Task not found when completing")
"""What Temporal's core says of an activity that was cancelled, or whose run went on without it."""


class LogSettings(EnvSettings):
    log_format: Literal["text", "json"] = "text"
    log_level: Level | None = None

    @field_validator("log_format", mode="before")
    @classmethod
    def _lower(cls, given: str) -> str:
        return given.strip().lower()

    @field_validator("log_level", mode="before")
    @classmethod
    def _upper(cls, given: str | None) -> str | None:
        name = given and given.strip().upper()
        return "WARNING" if name == "WARN" else name


def configure(level: Level = "INFO") -> None:
    """Send the whole process's logs to standard error. SAGAPLAN_LOG_LEVEL overrules `level`."""
    settings = LogSettings.load()
    handler = _Handler()
    handler.setFormatter(_Json() if settings.log_format == "json" else _Text())
    handler.addFilter(_is_news)
    root = logging.getLogger()
    # A tool's module may have called `basicConfig`, whose handler would repeat each line unescaped.
    for other in root.handlers[:]:
        if type(other) in (logging.StreamHandler, _Handler) and getattr(other, "stream", None) is sys.stderr:
            root.removeHandler(other)
    root.addHandler(handler)
    root.setLevel(settings.log_level or level)
    for name in _LIBRARIES:
        logging.getLogger(name).setLevel(max(root.level, logging.WARNING))
    logging.captureWarnings(True)


class _Handler(logging.StreamHandler[TextIO]):
    def __init__(self) -> None:
        logging.Handler.__init__(self)

    @property
    def stream(self) -> TextIO:  # type: ignore[override]
        """Looked up each time, as a live display puts its own in place."""
        return sys.stderr


def _is_news(record: logging.LogRecord) -> bool:
    """Failed attempts and outages are in the run's record, and sagaplan has its own line for each."""
    if record.name == "sagaplan.temporal":
        return not record.getMessage().startswith(_LATE_NEWS)
    if getattr(record, "__temporal_error_identifier", None) == "ActivityFailure" and record.exc_info:
        from temporalio.exceptions import TemporalError

        return not isinstance(record.exc_info[1], TemporalError | asyncio.CancelledError)
    return True


class _Fields(logging.Formatter):
    def fields(self, record: logging.LogRecord) -> dict[str, Any]:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        scope = SCOPE.get()
        command = scope.command if scope else None
        found = {
            "time": moment.replace("+00:00", "Z"),
            "level": record.levelname,
            "logger": record.name,
            "run": scope.run if scope else getattr(record, "temporal_workflow", {}).get("workflow_id"),
            "step": (command and command.call) or None,
            "tool": getattr(command, "tool", None),
            "message": hide(record.getMessage()),
            "exception": hide(self.formatException(record.exc_info)) if record.exc_info else None,
        }
        return {name: value for name, value in found.items() if value is not None}


class _Json(_Fields):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(self.fields(record), default=str).replace("\x7f", "\\u007f")


class _Text(_Fields):
    def format(self, record: logging.LogRecord) -> str:
        fields = self.fields(record)
        place = "".join(f" {name}={fields[name]}" for name in ("run", "step") if name in fields)
        head = f"{fields['time']} {fields['level']} {fields['logger']}{place}: {fields['message']}"
        # Only a record's first line starts in the first column, whatever an exception's text holds.
        trace = [f"  | {line}" for line in fields["exception"].split("\n")] if "exception" in fields else []
        return "\n".join(map(_spelled_out, [head, *trace]))


def _spelled_out(line: str) -> str:
    if line.isprintable():
        return line
    return "".join(sign if sign.isprintable() else sign.encode("unicode_escape").decode() for sign in line)
