"""Writing to a terminal or a pipe. Users' and models' text stays text."""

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
_reserved: ContextVar[TextIO | None] = ContextVar("reserved", default=None)


class Exit(IntEnum):
    FINE = 0
    FAILED = 1
    BAD_INPUT = 2
    WAITING = 3
    INTERRUPTED = 130


def safe(text: object) -> str:
    """Spell out the characters that a terminal would obey. With rich, also wrap the result in `Text`."""
    return _CONTROL.sub(lambda match: match.group().encode("unicode_escape").decode(), str(text))


def one_line(text: object) -> str:
    """Like `safe`, for a place where a line break could pass for a line of ours."""
    return safe(text).replace("\n", "\\n")


def say(text: str = "") -> None:
    print(safe(text), flush=True)


def complain(text: str) -> None:
    print(safe(text), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    stream = _reserved.get() or sys.stdout
    text = json.dumps(value, ensure_ascii=(stream.encoding or "").lower() != "utf-8", indent=2)
    print(_CONTROL.sub(lambda match: f"\\u{ord(match.group()):04x}", text), file=stream, flush=True)


@contextmanager
def only_json() -> Iterator[None]:
    """Keep standard output for `print_json`. Whatever else is printed goes to standard error."""
    stream = sys.stdout
    if stream is sys.__stdout__:
        # By descriptor and for good, to take in tools' child processes, threads and exit handlers.
        stream = os.fdopen(os.dup(1), "w", encoding="utf-8")
        os.dup2(2, 1)
    token = _reserved.set(stream)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _reserved.reset(token)


def discard_output() -> None:
    """Once the reader of a pipe has gone, Python would complain at each write, and again at exit."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), (_reserved.get() or sys.stdout).fileno())
