"""Writes to a terminal or a pipe. Control characters in text from users and models are escaped."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from enum import IntEnum
from typing import Any, TextIO

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_json_stream: ContextVar[TextIO | None] = ContextVar("reserved", default=None)


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    WAITING = 3
    INTERRUPTED = 130


def escape_controls(text: object) -> str:
    """Escape the characters that a terminal would interpret. With rich, also wrap the result in `Text`."""
    return _CONTROL.sub(lambda match: match.group().encode("unicode_escape").decode(), str(text))


def one_line(text: object) -> str:
    """Like `escape_controls`, but also escape line breaks, so the text cannot imitate a line of output."""
    return escape_controls(text).replace("\n", "\\n")


def echo(text: str = "") -> None:
    print(escape_controls(text), flush=True)


def echo_stderr(text: str) -> None:
    print(escape_controls(text), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    stream = _json_stream.get() or sys.stdout
    encoder = json.JSONEncoder(ensure_ascii=(stream.encoding or "").lower() != "utf-8", indent=2)
    # Piece by piece, because the text repeats a value that is in memory only once.
    for piece in encoder.iterencode(value):
        stream.write(_CONTROL.sub(lambda match: f"\\u{ord(match.group()):04x}", piece))
    print(file=stream, flush=True)


@contextmanager
def json_only_stdout() -> Iterator[None]:
    """Reserve standard output for `print_json`. Everything else that is printed goes to standard error."""
    stream = sys.stdout
    if stream is sys.__stdout__:
        # The file descriptor is redirected and never restored, so that this also covers tools' child
        # processes, threads and exit handlers.
        stream = os.fdopen(os.dup(1), "w", encoding="utf-8")
        os.dup2(2, 1)
    token = _json_stream.set(stream)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _json_stream.reset(token)


def discard_output() -> None:
    """Send all further output to the null device.

    Once the reader of a pipe has gone, Python would report an error at each write and again at exit.
    """
    with open(os.devnull, "w") as devnull:
        os.dup2(devnull.fileno(), (_json_stream.get() or sys.stdout).fileno())
