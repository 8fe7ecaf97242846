"""Writing to a terminal or a pipe. Users' and models' text stays text."""

import json
import re
import sys
from enum import IntEnum
from typing import Any

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Exit(IntEnum):
    FINE = 0
    FAILED = 1
    BAD_INPUT = 2
    WAITING = 3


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
    text = json.dumps(value, ensure_ascii=False, indent=2)
    print(_CONTROL.sub(lambda match: f"\\u{ord(match.group()):04x}", text), flush=True)
