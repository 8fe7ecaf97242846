"""Matches the patterns of schemas as Python's `re` does, but with a deadline.

`re` cannot be stopped, and blocks every other thread while it runs. The `regex` package has neither fault.
But it writes counted repeats out, so a large count goes to `re` if it is sure to be quick there.
"""

import re
import time
from functools import lru_cache
from re import _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

import regex

from sagaplan.plan import effort, limits
from sagaplan.plan.effort import TooCostly

_SECONDS_A_CHARACTER = 1e-6
_CHARACTERS_A_MATCH = 50
"""What a match of an empty text is allowed, as if it had this many characters."""
_USUAL_SIZE = 2_000
_LONGEST_FOR_RE = 200
"""`re.compile` takes milliseconds for each wide range in a set."""
_REPEATS = ("MAX_REPEAT", "MIN_REPEAT", "POSSESSIVE_REPEAT")
_ONE_CHARACTER = ("ANY", "IN", "LITERAL", "NOT_LITERAL")

_TOKEN = re.compile(
    r"\\N\{[\w -]*\}|\\.|\(\?#[^)]*|\[\^?\]?(?:\\.|[^\]\\])*+\]?|\{(?:\d+,?\d*+|,\d*)\}|.", re.DOTALL
)
_IN_SET = re.compile(r"\\N\{[\w -]*\}|\\.|[\[{]", re.DOTALL)
_ESCAPED = {"[": r"\[", "{": r"\{"}
_SPELLED_OUT = {r"\w": r"\p{L}\p{N}_", r"\s": r"\s\x1c-\x1f"}
"""The classes that `re` draws differently from `regex`."""


class UnusablePattern(Exception):
    """Python cannot compile it."""


class TooIntricate(TooCostly):
    """The pattern is refused whatever the text is, and before any time is spent on it."""


def matches(pattern: str, text: str) -> bool:
    """Whether the pattern is found in the text. Raises `UnusablePattern`, or `TooCostly` at the deadline."""
    budget = effort.current()
    budget.spend()
    compiled = _compiled(pattern)
    if isinstance(compiled, re.Pattern):
        return compiled.match(text) is not None
    allowed = (len(text) + _CHARACTERS_A_MATCH) * _SECONDS_A_CHARACTER
    left = min(budget.pattern_seconds, limits.PATTERN_SECONDS) + allowed
    deadline = time.thread_time() + left
    # The package's clock counts the time of every thread, so a match may be stopped early, and starts again.
    while left > 0:
        try:
            return compiled.search(text, timeout=left, concurrent=True) is not None
        except TimeoutError:
            continue
        except MemoryError:
            break
        finally:
            left = deadline - time.thread_time()
            # No debt is kept, because the time may have gone to the garbage collector.
            budget.pattern_seconds = max(left, 0)
    raise TooCostly(
        f"Matching the pattern {pattern[:100]!r} takes more than the limit of {limits.PATTERN_SECONDS:g} s. "
        "Rewrite it so that a text can match in only one way, with no repeat inside a repeat."
    )


def refusal_of(pattern: Any) -> str | None:
    """Why a pattern is too intricate to be matched, if it is."""
    if not isinstance(pattern, str):
        return None
    if len(pattern) <= limits.PATTERN_SIZE:
        read = _read(pattern)
        if read is None or read.size <= limits.PATTERN_SIZE or read.is_one_pass:
            return None
    return _too_intricate(pattern)


def _too_intricate(pattern: str) -> str:
    return (
        f"The pattern {pattern[:100]!r} is too intricate: with its counted repeats written out, it may have "
        f"at most {limits.PATTERN_SIZE:,} parts. Use minLength in place of a large count."
    )


def _compiled(pattern: Any) -> "regex.Pattern[str] | re.Pattern[str]":
    if message := refusal_of(pattern):
        raise TooIntricate(message)
    if not isinstance(pattern, str) or (read := _read(pattern)) is None:
        raise UnusablePattern
    if read.size > _USUAL_SIZE and read.is_one_pass:
        return re.compile(pattern)
    try:
        return (_compile_usual if read.size <= _USUAL_SIZE else _compile_large)(read.translated)
    except (regex.error, RecursionError):
        raise TooCostly(_too_intricate(pattern)) from None


def _compile(translated: str) -> "regex.Pattern[str]":
    return regex.compile(translated, regex.VERSION0, cache_pattern=False)


_compile_usual = lru_cache(maxsize=256)(_compile)
_compile_large = lru_cache(maxsize=4)(_compile)


class _Reading(NamedTuple):
    translated: str
    """The pattern as `regex` must be given it."""
    size: int
    is_one_pass: bool


@lru_cache(maxsize=256)
def _read(pattern: str) -> _Reading | None:
    """None if `re` would refuse the pattern."""
    try:
        # `re.compile` would do, but it takes milliseconds for each wide range in a set.
        tree = _parser.parse(pattern)
        size = _written_out_size(tree)
    except (re.error, OverflowError, RecursionError, ValueError, UnusablePattern):
        return None
    spelled_out = {} if tree.state.flags & re.ASCII else _SPELLED_OUT
    translated = "".join(_translate(token, spelled_out) for token in _TOKEN.findall(pattern))
    return _Reading(translated, size, len(pattern) <= _LONGEST_FOR_RE and _is_one_pass(tree))


def _is_one_pass(tree: Any) -> bool:
    """Whether it is anchored and repeats only single characters, with no count but the last left open."""
    parts = [(operation.name, operands) for operation, operands in tree]
    if tree.state.flags & re.MULTILINE or not parts or parts[0][0] != "AT":
        return False
    if parts[0][1].name not in ("AT_BEGINNING", "AT_BEGINNING_STRING"):
        return False
    varies = False
    for name, operands in parts:
        if name == "AT":
            continue
        if varies:
            return False
        if name in _REPEATS:
            least, most, repeated = operands
            name, varies = repeated[0][0].name if len(repeated) == 1 else "", most > least
        if name not in _ONE_CHARACTER:
            return False
    return True


def _translate(token: str, spelled_out: dict[str, str]) -> str:
    """Keep `regex` from reading more into a token than `re` does, such as `{id}` or `[[:alpha:]]`."""
    if token.startswith("["):
        spelled = spelled_out | _ESCAPED
        return "[" + _IN_SET.sub(lambda found: spelled.get(found[0], found[0]), token[1:])
    if token.startswith("\\") and token.lower() in spelled_out:
        return f"[{'^' if token.isupper() else ''}{spelled_out[token.lower()]}]"
    return _ESCAPED.get(token, token)


def _written_out_size(part: Any) -> int:
    """`regex` compiles `x{1000}` as a thousand `x`, so nested counts take memory without bound."""
    if not isinstance(part, _parser.SubPattern):
        return sum(map(_written_out_size, part)) if isinstance(part, tuple | list) else 0
    size = 0
    for operation, operands in part:
        if operation.name in _REPEATS:
            least, most, repeated = operands
            # The repeats that must match are written out, and then one more for those that may.
            size += (least + (most > least)) * (_written_out_size(repeated) or 1)
            continue
        looks_behind = operation.name in ("ASSERT", "ASSERT_NOT") and operands[0] < 0
        if looks_behind and len(set(operands[1].getwidth())) > 1:
            raise UnusablePattern
        size += 1 + _written_out_size(operands)
    return size
