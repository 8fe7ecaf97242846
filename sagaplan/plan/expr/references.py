"""References: `${step.field[0]}` inside a plan's values. Parsed and followed, never evaluated as code."""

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


class Unparsable(BadInput):
    code = "BAD_SYNTAX"

    def __init__(self, text: str, position: int, expected: str) -> None:
        near = text[max(0, position - 30) : position + 30]
        super().__init__(f"Expected {expected} at character {position + 1} of {near!r}.")
        self.position = position


class BadReference(SagaplanError):
    code = "BAD_REFERENCE"


class Every(Enum):
    """The `[*]` segment."""

    ALL = "*"


Segment = str | int | Every


@dataclass(frozen=True)
class Path:
    root: str
    segments: tuple[Segment, ...] = ()

    def __str__(self) -> str:
        return self.root + "".join(map(_spell, self.segments))


@dataclass(frozen=True)
class Constant:
    value: Any


@dataclass(frozen=True)
class Reference:
    """The first path whose root has a result, or else the default."""

    paths: tuple[Path, ...]
    default: Constant | None = None


def _spell(segment: Segment) -> str:
    if isinstance(segment, str):
        return f".{segment}" if NAME.fullmatch(segment) else f"[{json.dumps(segment, ensure_ascii=False)}]"
    return "[*]" if segment is Every.ALL else f"[{segment}]"


def skip_space(text: str, at: int) -> int:
    match = _SPACE.match(text, at)
    return match.end() if match else at


def read_constant(text: str, at: int) -> tuple[Constant, int]:
    try:
        value, end = json.JSONDecoder().raw_decode(text, at)
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
        clean(value, limits.NESTING)
    except (OverLimit, RecursionError):
        raise Unparsable(text, at, f"a value within the limit of {limits.NESTING} on nesting") from None
    except ValueError:
        raise Unparsable(text, at, 'a JSON value (text goes in "double quotes")') from None
    return Constant(value), end


def read_reference(text: str, at: int) -> tuple[Reference, int]:
    """Read the reference whose `${` is at the given place, and return it with the place after its `}`."""
    paths: list[Path] = []
    default = None
    while True:
        at = skip_space(text, at + 2)
        if paths and _LITERAL.match(text, at):
            default, at = read_constant(text, at)
        else:
            path, at = _read_path(text, at)
            paths.append(path)
        at = skip_space(text, at)
        if text.startswith("}", at):
            return Reference(tuple(paths), default), at + 1
        if default or not text.startswith("??", at):
            raise Unparsable(text, at, "'}' (a reference is only a path; write '$${' for a literal '${')")


def _read_path(text: str, at: int) -> tuple[Path, int]:
    if not (root := NAME.match(text, at)):
        raise Unparsable(text, at, "a step's id")
    at = root.end()
    segments: list[Segment] = []
    while text.startswith((".", "["), at):
        if len(segments) == limits.NESTING:
            raise Unparsable(text, at, f"the end of the path (the limit on nesting is {limits.NESTING})")
        segment, at = _read_segment(text, at)
        segments.append(segment)
    return Path(root.group(), tuple(segments)), at


def _read_segment(text: str, at: int) -> tuple[Segment, int]:
    if text[at] == ".":
        if not (name := NAME.match(text, at + 1)):
            raise Unparsable(text, at + 1, "a field's name")
        return name.group(), name.end()
    segment: Segment
    if text.startswith("*", at + 1):
        segment, at = Every.ALL, at + 2
    elif index := _INDEX.match(text, at + 1):
        segment, at = int(index.group()), index.end()
    elif text.startswith('"', at + 1):
        key, at = read_constant(text, at + 1)
        segment = key.value
    else:
        raise Unparsable(text, at + 1, 'a number, * or a "quoted key"')
    if not text.startswith("]", at):
        raise Unparsable(text, at, "']'")
    return segment, at + 1


def parse_text(text: str) -> tuple[str | Reference, ...]:
    """Split text into its literal parts and its references."""
    if "${" not in text:
        return (text,)
    return _parse_short(text) if len(text) < 1000 else _parse(text)


def _parse(text: str) -> tuple[str | Reference, ...]:
    parts: list[str | Reference] = []
    at = 0
    while opening := _OPENING.search(text, at):
        parts.append(text[at : opening.start()])
        if opening.group() == "$${":
            parts.append("${")
            at = opening.end()
        else:
            reference, at = read_reference(text, opening.start())
            parts.append(reference)
    parts.append(text[at:])
    return tuple(part for part in parts if part != "")


_parse_short = lru_cache(maxsize=8192)(_parse)


def references_in(value: Any) -> Iterator[Reference]:
    if isinstance(value, str):
        yield from (part for part in parse_text(value) if isinstance(part, Reference))
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from references_in(inner)


def follow(reference: Reference, environment: Environment) -> Any:
    """Return the value. A root that is not in `environment` has no result, and reads as null."""
    for path in reference.paths:
        if path.root in environment:
            return _walk(environment[path.root], path, 0)
    return reference.default.value if reference.default else None


def _walk(value: Any, path: Path, start: int) -> Any:
    for place in range(start, len(path.segments)):
        segment = path.segments[place]
        if segment is Every.ALL and isinstance(value, dict | list):
            members = value.values() if isinstance(value, dict) else value
            return [_walk(member, path, place + 1) for member in members]
        if not _holds(value, segment):
            reached = Path(path.root, path.segments[:place])
            raise BadReference(f"${{{path}}} does not exist: {reached} is {describe(value)}.")
        value = value[segment]
    return value


def _holds(value: Any, segment: Segment) -> bool:
    if isinstance(segment, int):
        return isinstance(value, list) and -len(value) <= segment < len(value)
    return isinstance(value, dict) and segment in value


def describe(value: Any) -> str:
    if isinstance(value, dict):
        return f"an object with the fields {', '.join(list(value)[:12]):.300}" if value else "an empty object"
    if isinstance(value, list):
        return f"a list of {len(value)}"
    return f"{json.dumps(value, ensure_ascii=False):.80}"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def resolve(value: Any, environment: Environment) -> Any:
    """Fill in a plan's value. What the references bring is data, and is not scanned again."""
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
