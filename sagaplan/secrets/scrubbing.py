"""Removing the secrets of the call in hand from its error messages and its log records."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any
from urllib.parse import quote, quote_plus

from sagaplan.plan.sealed import MASK

_PIECE = 12
"""Any piece of a secret that is this long is removed too, because messages often cut a long value short."""

_PIECES: ContextVar[set[str] | None] = ContextVar("pieces", default=None)


@contextmanager
def one_call() -> Iterator[None]:
    """The secrets noted in this block are scrubbed in it, and in the tasks and threads that inherit it."""
    token = _PIECES.set(set())
    try:
        yield
    finally:
        _PIECES.reset(token)


def note(secret: Any) -> None:
    if (pieces := _PIECES.get()) is None or secret is None or isinstance(secret, bool):
        return
    if isinstance(secret, dict | list):
        for inner in secret.values() if isinstance(secret, dict) else secret:
            note(inner)
    elif (text := str(secret)).strip():
        _scrub_log_records()
        escaped = (repr(text)[1:-1], repr(text.encode())[2:-1], json.dumps(text)[1:-1])
        for form in {text, text.strip(), quote(text), quote(text, safe=""), quote_plus(text), *escaped}:
            pieces.update([form[at : at + _PIECE] for at in range(max(1, len(form) - _PIECE + 1))])


def scrubbed(value: Any) -> Any:
    """A message, or an error's details, with asterisks in place of the call's secrets."""
    if not (pieces := _PIECES.get()) or value is None or isinstance(value, bool):
        return value
    if isinstance(value, dict):
        return {scrubbed(key): scrubbed(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(scrubbed, value))
    text = str(value)
    hidden = bytearray(len(text))
    for size in set(map(len, list(pieces))):
        for at in range(len(text) - size + 1):
            if text[at : at + size] in pieces:
                hidden[at : at + size] = b"x" * size
    if not any(hidden):
        return value
    return "".join(
        MASK if run[1] else text[run.start() : run.end()] for run in re.finditer(b"(x+)|\0+", hidden)
    )


@cache
def _scrub_log_records() -> None:
    """Scrub each record as it is made, so that it makes no difference which handlers a program has."""
    make_record = logging.getLogRecordFactory()

    def make_scrubbed(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if _PIECES.get():
            _scrub_record(record)
        return record

    logging.setLogRecordFactory(make_scrubbed)


def _scrub_record(record: logging.LogRecord) -> None:
    try:
        message = record.getMessage()
    except Exception:
        # The arguments do not fit the format. The handler's complaint would print them.
        message = f"{record.msg} {record.args}"
        record.msg, record.args = message, None
    if (safe := scrubbed(message)) != message:
        record.msg, record.args = safe, None
    if record.exc_info:
        trace = logging.Formatter().formatException(record.exc_info)
        if (safe := scrubbed(trace)) != trace:
            record.exc_info, record.exc_text = None, safe
