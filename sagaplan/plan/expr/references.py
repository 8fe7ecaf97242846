"""Finds each `${...}` in a plan's values, and replaces it with its value."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from sagaplan.caching import cached_property
from sagaplan.plan import limits
from sagaplan.plan.expr import tree
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.expr.errors import BadCondition, BadExpression, BadReference, ExpressionSyntaxError
from sagaplan.plan.expr.interpreter import Interpreter
from sagaplan.plan.expr.parser import parse_expression
from sagaplan.plan.expr.plain import read_plain
from sagaplan.plan.expr.tree import NAME, Constant, Node, Path, Segment, Wildcard
from sagaplan.plan.expr.values import as_text, describe
from sagaplan.plan.expr.work import Work, to_json
from sagaplan.plan.jsondata import OverLimit, clean, encode
from sagaplan.plan.sealed import is_sealed, misused

__all__ = [
    "NAME",
    "BadReference",
    "Constant",
    "ExpressionSyntaxError",
    "Path",
    "Reference",
    "Segment",
    "Wildcard",
    "as_text",
    "compute",
    "describe",
    "fill",
    "follow",
    "locate_references",
    "parse_text",
    "read_reference",
    "references_in",
    "resolve",
]

_OPENING = re.compile(r"\$?\$\{")


@dataclass(frozen=True)
class Reference:
    """One `${...}`, which is either plain or an expression.

    A plain one has the value of the first path whose root has a result, or else that of the default.
    """

    paths: tuple[Path, ...]
    """The paths that it reads. In an expression, those that start at its own variables are left out."""
    default: Constant | None = None
    expression: Node | None = None
    """None if it is plain."""
    text: str = field(default="", compare=False)
    """What is written between the braces."""

    @cached_property
    def _nodes(self) -> list[Node]:
        return [node for node, _, _ in tree.walk(self.expression)] if self.expression else []

    @cached_property
    def names(self) -> list[str]:
        """The steps, variables and `inputs` that it reads, in a stable order."""
        roots = [path.root for path in self.paths]
        return list(dict.fromkeys([*roots, *self.failures_read])) if self.expression else roots

    @cached_property
    def alternatives(self) -> list[list[str]]:
        """Groups of names. It has a value only if at least one name of each group has."""
        if self.expression:
            return tree.alternatives(self.expression)
        return [] if self.default else [self.names]

    @property
    def failures_read(self) -> list[str]:
        """The steps that it passes to `failures`. They are among `names` too."""
        return list(dict.fromkeys(node.step for node in self._nodes if isinstance(node, tree.Failures)))

    @property
    def callbacks(self) -> list[str]:
        """The steps that it passes to `callback_url`. They are not among `names`."""
        return list(dict.fromkeys(node.step for node in self._nodes if isinstance(node, tree.CallbackUrl)))

    @cached_property
    def reads_clock(self) -> bool:
        return any(isinstance(node, tree.Call) and node.name in ("now", "today") for node in self._nodes)


def read_reference(text: str, position: int) -> tuple[Reference, int]:
    """Parse the reference whose `${` is at `position`. Return it and the position after its `}`."""
    if plain := read_plain(text, position):
        paths, default, end = plain
        return Reference(paths, default, text=text[position + 2 : end - 1]), end
    expression, end = parse_expression(text, position + 2)
    nodes = tree.walk(expression)
    paths = tuple(node for node, bound, _ in nodes if isinstance(node, Path) and node.root not in bound)
    return Reference(paths, None, expression, text[position + 2 : end - 1]), end


def parse_text(text: str) -> tuple[str | Reference, ...]:
    """Split text into its literal parts and its references."""
    if "${" not in text:
        return (text,)
    return _parse_cached(text) if len(text) < 1000 else _parse(text)


def _parse(text: str) -> tuple[str | Reference, ...]:
    return tuple(part for part, _, _ in locate_references(text) if part != "")


def locate_references(text: str) -> Iterator[tuple[str | Reference, int, int]]:
    """Yield the literal parts and the references of a text, each with where it starts and ends."""
    position = 0
    while opening := _OPENING.search(text, position):
        yield text[position : opening.start()], position, opening.start()
        is_escaped = opening.group() == "$${"
        part, position = ("${", opening.end()) if is_escaped else read_reference(text, opening.start())
        yield part, opening.start(), position
    yield text[position:], position, len(text)


_parse_cached = lru_cache(maxsize=8192)(_parse)


def references_in(value: Any) -> Iterator[Reference]:
    if isinstance(value, str):
        yield from (part for part in parse_text(value) if isinstance(part, Reference))
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from references_in(inner)


def follow(reference: Reference, environment: Environment) -> Any:
    """Return a reference's value. A root that is not in `environment` has no result, and reads as null."""
    if reference.expression:
        work = environment.work or Work()
        return to_json(compute(reference, environment, work), work)
    for path in reference.paths:
        if path.root in environment:
            return _walk(environment[path.root], path, 0)
    return reference.default.value if reference.default else None


def compute(reference: Reference, environment: Environment, work: Work) -> Any:
    """Return the value of an expression with its decimals and times still marked."""
    assert reference.expression
    return Interpreter(reference.text, environment, work).evaluate(reference.expression, {}, whole=True)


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


def resolve(value: Any, environment: Environment) -> Any:
    """Replace the references in a value with their values, which are not searched for more references."""
    return _replace(value, lambda reference: follow(reference, environment))


def fill(
    template: Any, environment: Environment, limit: int = limits.RESULT_BYTES, *, partial: bool = False
) -> Any:
    """Resolve a value into clean JSON data of at most `limit` bytes.

    With `partial`, an expression that fails for want of a step's result is null, as a path to that step is.
    """
    room = limit

    def measured(reference: Reference) -> Any:
        # Measured reference by reference, because a short plan can repeat a large value many times.
        nonlocal room
        try:
            value = follow(reference, environment)
        except (BadCondition, BadExpression, BadReference):
            groups = reference.alternatives if partial else []
            if all(any(name in environment for name in group) for group in groups):
                raise
            value = None
        room -= len(encode(value, limit))
        if room < 0:
            raise OverLimit(f"The references add up to more than the limit of {limit:,} bytes.")
        return value

    filled = clean(_replace(template, measured))
    encode(filled, limit)
    return filled


def _replace(value: Any, value_of: Callable[[Reference], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _replace(inner, value_of) for key, inner in value.items()}
    if isinstance(value, list):
        return [_replace(inner, value_of) for inner in value]
    if not isinstance(value, str):
        return value
    parts = parse_text(value)
    if len(parts) == 1 and isinstance(parts[0], Reference):
        return value_of(parts[0])
    return "".join(part if isinstance(part, str) else _in_text(part, value_of(part)) for part in parts)


def _in_text(reference: Reference, value: Any) -> str:
    """A record that holds a secret may be written out, as for a question, where the secret is masked."""
    if is_sealed(value):
        raise misused(f"longer text, as ${{{reference.text[:200]}}} is")
    return as_text(value)
