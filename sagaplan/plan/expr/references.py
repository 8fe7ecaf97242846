"""Parses and resolves references, such as `${step.field[0]}`, in a plan's values.

A reference is only a path. It is never evaluated as code.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import Any

from sagaplan.errors import BadInput, SagaplanError
from sagaplan.plan import limits
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.jsondata import OverLimit, clean

NAME = re.compile(r"\w[\w-]*")

_INDEX = re.compile(r"-?[0-9]{1,9}")
_SPACE = re.compile(r"\s*")
_OPENING = re.compile(r"\$?\$\{")
_LITERAL = re.compile(r"""["\[{]|(?:null|true|false|-?[0-9][0-9.eE+-]*)\s*(?:\}|$)""")


class ExpressionSyntaxError(BadInput):
    code = "BAD_SYNTAX"

    def __init__(self, text: str, position: int, expected: str) -> None:
        near = text[max(0, position - 30) : position + 30]
        super().__init__(f"Expected {expected} at character {position + 1} of {near!r}.")
        self.position = position


class BadReference(SagaplanError):
    code = "BAD_REFERENCE"


class Wildcard(Enum):
    """The `[*]` segment."""

    ALL = "*"


Segment = str | int | Wildcard


@dataclass(frozen=True)
class Path:
    root: str
    segments: tuple[Segment, ...] = ()

    def __str__(self) -> str:
        return self.root + "".join(map(_format_segment, self.segments))


@dataclass(frozen=True)
class Constant:
    value: Any


@dataclass(frozen=True)
class Reference:
    """One `${...}`. Its value comes from the first path whose root has a result, or else from the default."""

    paths: tuple[Path, ...]
    default: Constant | None = None

    @property
    def names(self) -> list[str]:
        """The steps, variables and `inputs` that it reads, in a stable order."""
        return [path.root for path in self.paths]

    @property
    def alternatives(self) -> list[list[str]]:
        """Groups of names. It has a value only if at least one name of each group has."""
        return [] if self.default else [self.names]

    @property
    def failures_read(self) -> list[str]:
        """The steps that it passes to `failures`. They are among `names` too."""
        return []

    @property
    def callbacks(self) -> list[str]:
        """The steps that it passes to `callback_url`. They are not among `names`."""
        return []

    @property
    def reads_clock(self) -> bool:
        return False


def _format_segment(segment: Segment) -> str:
    if isinstance(segment, str):
        return f".{segment}" if NAME.fullmatch(segment) else f"[{json.dumps(segment, ensure_ascii=False)}]"
    return "[*]" if segment is Wildcard.ALL else f"[{segment}]"


def skip_space(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    return match.end() if match else position


def read_constant(text: str, position: int) -> tuple[Constant, int]:
    try:
        value, end = json.JSONDecoder().raw_decode(text, position)
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
        clean(value, limits.NESTING)
    except (OverLimit, RecursionError):
        raise ExpressionSyntaxError(
            text, position, f"a value within the limit of {limits.NESTING} on nesting"
        ) from None
    except ValueError:
        raise ExpressionSyntaxError(text, position, 'a JSON value (text goes in "double quotes")') from None
    return Constant(value), end


def read_reference(text: str, position: int) -> tuple[Reference, int]:
    """Parse the reference whose `${` is at `position`. Return it and the position after its `}`."""
    paths: list[Path] = []
    default = None
    while True:
        position = skip_space(text, position + 2)
        if paths and _LITERAL.match(text, position):
            default, position = read_constant(text, position)
        else:
            path, position = _read_path(text, position)
            paths.append(path)
        position = skip_space(text, position)
        if text.startswith("}", position):
            return Reference(tuple(paths), default), position + 1
        if default or not text.startswith("??", position):
            raise ExpressionSyntaxError(
                text, position, "'}' (a reference is only a path; write '$${' for a literal '${')"
            )


def _read_path(text: str, position: int) -> tuple[Path, int]:
    if not (root := NAME.match(text, position)):
        raise ExpressionSyntaxError(text, position, "a step's id")
    position = root.end()
    segments: list[Segment] = []
    while text.startswith((".", "["), position):
        if len(segments) == limits.NESTING:
            raise ExpressionSyntaxError(
                text, position, f"the end of the path (the limit on nesting is {limits.NESTING})"
            )
        segment, position = _read_segment(text, position)
        segments.append(segment)
    return Path(root.group(), tuple(segments)), position


def _read_segment(text: str, position: int) -> tuple[Segment, int]:
    if text[position] == ".":
        if not (name := NAME.match(text, position + 1)):
            raise ExpressionSyntaxError(text, position + 1, "a field's name")
        return name.group(), name.end()
    segment: Segment
    if text.startswith("*", position + 1):
        segment, position = Wildcard.ALL, position + 2
    elif index := _INDEX.match(text, position + 1):
        segment, position = int(index.group()), index.end()
    elif text.startswith('"', position + 1):
        key, position = read_constant(text, position + 1)
        segment = key.value
    else:
        raise ExpressionSyntaxError(text, position + 1, 'a number, * or a "quoted key"')
    if not text.startswith("]", position):
        raise ExpressionSyntaxError(text, position, "']'")
    return segment, position + 1


def parse_text(text: str) -> tuple[str | Reference, ...]:
    """Split text into its literal parts and its references."""
    if "${" not in text:
        return (text,)
    return _parse_cached(text) if len(text) < 1000 else _parse(text)


def _parse(text: str) -> tuple[str | Reference, ...]:
    parts: list[str | Reference] = []
    position = 0
    while opening := _OPENING.search(text, position):
        parts.append(text[position : opening.start()])
        if opening.group() == "$${":
            parts.append("${")
            position = opening.end()
        else:
            reference, position = read_reference(text, opening.start())
            parts.append(reference)
    parts.append(text[position:])
    return tuple(part for part in parts if part != "")


_parse_cached = lru_cache(maxsize=8192)(_parse)


def references_in(value: Any) -> Iterator[Reference]:
    if isinstance(value, str):
        yield from (part for part in parse_text(value) if isinstance(part, Reference))
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from references_in(inner)


def follow(reference: Reference, environment: Environment) -> Any:
    """Return a reference's value. A root that is not in `environment` has no result, and reads as null."""
    for path in reference.paths:
        if path.root in environment:
            return _walk(environment[path.root], path, 0)
    return reference.default.value if reference.default else None


def _walk(value: Any, path: Path, start: int) -> Any:
    for index in range(start, len(path.segments)):
        segment = path.segments[index]
        if segment is Wildcard.ALL and isinstance(value, dict | list):
            members = value.values() if isinstance(value, dict) else value
            return [_walk(member, path, index + 1) for member in members]
        if not _has_segment(value, segment):
            reached = Path(path.root, path.segments[:index])
            raise BadReference(f"${{{path}}} does not exist: {reached} is {describe(value)}.")
        value = value[segment]
    return value


def _has_segment(value: Any, segment: Segment) -> bool:
    if isinstance(segment, int):
        return isinstance(value, list) and -len(value) <= segment < len(value)
    return isinstance(value, dict) and segment in value


def describe(value: Any) -> str:
    """Describe a value briefly, for an error message."""
    if isinstance(value, dict):
        return f"an object with the fields {', '.join(list(value)[:12]):.300}" if value else "an empty object"
    if isinstance(value, list):
        return f"a list of {len(value)}"
    return f"{json.dumps(value, ensure_ascii=False):.80}"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def resolve(value: Any, environment: Environment) -> Any:
    """Replace the references in a value with their values, which are not searched for more references."""
    if isinstance(value, dict):
        return {key: resolve(inner, environment) for key, inner in value.items()}
    if isinstance(value, list):
        return [resolve(inner, environment) for inner in value]
    if not isinstance(value, str):
        return value
    parts = parse_text(value)
    if len(parts) == 1 and isinstance(parts[0], Reference):
        return follow(parts[0], environment)
    return "".join(part if isinstance(part, str) else as_text(follow(part, environment)) for part in parts)
