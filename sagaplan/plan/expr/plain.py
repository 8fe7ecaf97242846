"""Reads a plain reference: paths that are joined by `??`, with perhaps a JSON value at the end.

This grammar is tried before that of expressions. In it any word is a name, so `${true}`, `${not[0]}` and
`${1.5}` read steps, as they do in the plans that release 0.1.0 accepted.
"""

import json
import re
from typing import Any

from sagaplan.plan import limits
from sagaplan.plan.expr.errors import ExpressionSyntaxError
from sagaplan.plan.expr.tree import NAME, Constant, Path, Segment, Wildcard
from sagaplan.plan.jsondata import OverLimit, clean

_SPACE = re.compile(r"\s*")
_SEGMENT = re.compile(r'\.(\w[\w-]*)|\[(-?[0-9]{1,9})\]|\[(\*)\]|\[(?=")')
_LITERAL = re.compile(r"""["\[{]|(?:null|true|false|-?[0-9][0-9.eE+-]*)\s*(?:\}|$)""")
_WINDOW = 4096


def skip_space(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    return match.end() if match else position


def read_constant(text: str, position: int) -> tuple[Constant, int]:
    try:
        value, end = _decode(text, position)
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
        clean(value, limits.NESTING)
    except (OverLimit, RecursionError):
        raise ExpressionSyntaxError(
            text, position, f"a value within the limit of {limits.NESTING} on nesting"
        ) from None
    except ValueError:
        raise ExpressionSyntaxError(text, position, 'a JSON value (text goes in "double quotes")') from None
    return Constant(value), end


def _decode(text: str, position: int) -> tuple[Any, int]:
    # The decoder's error counts the lines before it, which in a long text of many expressions is quadratic.
    try:
        json.JSONDecoder().raw_decode(text[position : position + _WINDOW])
    except json.JSONDecodeError as error:
        if error.pos < _WINDOW // 2 and not error.msg.startswith("Unterminated"):
            raise
    return json.JSONDecoder().raw_decode(text, position)


def read_plain(text: str, position: int) -> tuple[tuple[Path, ...], Constant | None, int] | None:
    """Read the reference whose `${` is at `position`, if it is plain.

    Return its paths, its default and the position after its `}`.
    """
    paths: list[Path] = []
    default = None
    start = position + 2
    while True:
        position = skip_space(text, position + 2)
        try:
            if paths and _LITERAL.match(text, position):
                default, position = read_constant(text, position)
            elif root := NAME.match(text, position):
                segments, position = _read_segments(text, root.end())
                paths.append(Path(root.group(), segments, span=(root.start() - start, position - start)))
            else:
                return None
        except ExpressionSyntaxError:
            return None
        position = skip_space(text, position)
        if text.startswith("}", position):
            return tuple(paths), default, position + 1
        if default or not text.startswith("??", position):
            return None


def _read_segments(text: str, position: int) -> tuple[tuple[Segment, ...], int]:
    segments: list[Segment] = []
    while len(segments) < limits.NESTING and (found := _SEGMENT.match(text, position)):
        name, index, star = found.groups()
        if name or index or star:
            segments.append(name or (Wildcard.ALL if star else int(index)))
            position = found.end()
            continue
        key, end = read_constant(text, found.end())
        if not text.startswith("]", end):
            break
        segments.append(key.value)
        position = end + 1
    return tuple(segments), position
