"""The syntax tree of an expression."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, assert_never

NAME = re.compile(r"\w[\w-]*")

_MAX_NAMES = 1_000
"""The groups of `alternatives` multiply at each `??`. Past this size it raises, and the parser refuses."""


class Wildcard(Enum):
    """The `[*]` segment."""

    ALL = "*"


Segment = str | int | Wildcard
Target = str | tuple["Target", ...]
"""What a `for` binds: a name, or several targets among which a list is shared out."""


def format_segments(segments: tuple[Segment, ...]) -> str:
    return "".join(map(_format_segment, segments))


def _format_segment(segment: Segment) -> str:
    if isinstance(segment, str):
        return f".{segment}" if NAME.fullmatch(segment) else f"[{json.dumps(segment, ensure_ascii=False)}]"
    return "[*]" if segment is Wildcard.ALL else f"[{segment}]"


@dataclass(frozen=True)
class _Node:
    span: tuple[int, int] = field(default=(0, 0), compare=False, repr=False, kw_only=True)
    """Where the node is in the text of its expression."""


@dataclass(frozen=True)
class Constant(_Node):
    value: Any


@dataclass(frozen=True)
class Path(_Node):
    """A name, and the fields and indexes that are written out after it."""

    root: str
    segments: tuple[Segment, ...] = ()

    def __str__(self) -> str:
        return self.root + format_segments(self.segments)


@dataclass(frozen=True)
class Access(_Node):
    """Fields and indexes that are written out after something other than a name."""

    target: "Node"
    segments: tuple[Segment, ...]


@dataclass(frozen=True)
class Index(_Node):
    """A key or an index that is computed."""

    target: "Node"
    key: "Node"


@dataclass(frozen=True)
class Slice(_Node):
    target: "Node"
    bounds: tuple["Node", ...]
    """The start, the stop and the step. One that is left out is null."""


@dataclass(frozen=True)
class ListOf(_Node):
    elements: tuple["Node", ...]


@dataclass(frozen=True)
class ObjectOf(_Node):
    entries: tuple[tuple["Node", "Node"], ...]


@dataclass(frozen=True)
class Unary(_Node):
    op: str
    operand: "Node"


@dataclass(frozen=True)
class Chain(_Node):
    """Operands with operators of one precedence between them. It is flat, so a long sum is not deep."""

    operands: tuple["Node", ...]
    ops: tuple[str, ...]


class Arithmetic(Chain):
    pass


class Comparison(Chain):
    pass


class Logic(Chain):
    pass


class FirstPresent(Chain):
    """`a ?? b`."""


@dataclass(frozen=True)
class Conditional(_Node):
    then: "Node"
    test: "Node"
    otherwise: "Node"


@dataclass(frozen=True)
class Loop:
    target: Target
    source: "Node"
    tests: tuple["Node", ...]


@dataclass(frozen=True)
class Comprehension(_Node):
    element: "Node"
    loops: tuple[Loop, ...]
    key: "Node | None" = None
    """With a key, the comprehension makes an object."""
    lazy: bool = False
    """Whether it is a generator, which `any` and `all` read only as far as they must."""


@dataclass(frozen=True)
class Lambda:
    parameter: str
    body: "Node"


@dataclass(frozen=True)
class Call(_Node):
    """A call of a function. A method's name starts with a dot, and its receiver is the first argument."""

    name: str
    arguments: tuple["Node", ...]
    options: tuple[tuple[str, "Node"], ...] = ()
    key: Lambda | None = None


@dataclass(frozen=True)
class Failures(_Node):
    step: str


@dataclass(frozen=True)
class CallbackUrl(_Node):
    step: str


Node = (
    Constant
    | Path
    | Access
    | Index
    | Slice
    | ListOf
    | ObjectOf
    | Unary
    | Chain
    | Conditional
    | Comprehension
    | Call
    | Failures
    | CallbackUrl
)
Bound = frozenset[str]
"""The variables of the comprehensions and lambdas around a node."""


def names_of(target: Target) -> list[str]:
    return [target] if isinstance(target, str) else [name for inner in target for name in names_of(inner)]


def children(node: Node, bound: Bound) -> list[tuple[Node, Bound]]:
    """Return the nodes directly inside a node, each with the variables that it can see."""
    inner: tuple[Node, ...]
    match node:
        case Constant() | Path() | Failures() | CallbackUrl():
            return []
        case Access(operand) | Unary(_, operand):
            inner = (operand,)
        case Index(target, key):
            inner = (target, key)
        case Slice(target, bounds):
            inner = (target, *bounds)
        case ListOf(operands) | Chain(operands):
            inner = operands
        case ObjectOf(entries):
            inner = tuple(side for entry in entries for side in entry)
        case Conditional(then, test, otherwise):
            inner = (then, test, otherwise)
        case Call():
            found = [(one, bound) for one in (*node.arguments, *(value for _, value in node.options))]
            return [*found, (node.key.body, bound | {node.key.parameter})] if node.key else found
        case Comprehension():
            found = []
            for loop in node.loops:
                found.append((loop.source, bound))
                bound = bound.union(names_of(loop.target))
                found += [(test, bound) for test in loop.tests]
            return [*found, *((one, bound) for one in (node.key, node.element) if one)]
        case _:
            assert_never(node)
    return [(one, bound) for one in inner]


def walk(node: Node) -> Iterator[tuple[Node, Bound, int]]:
    """Yield a node and all that is inside it, each with the variables that it can see and its depth."""
    stack: list[tuple[Node, Bound, int]] = [(node, frozenset(), 1)]
    while stack:
        yield (entry := stack.pop())
        node, bound, depth = entry
        depth += len(node.loops) if isinstance(node, Comprehension) else 1
        stack += [(inner, visible, depth) for inner, visible in reversed(children(node, bound))]


def alternatives(node: Node, bound: Bound = frozenset()) -> list[list[str]]:
    """Return groups of names, such that the node has a value if at least one name of each group has.

    Only `??` makes up for a name that has no value. If `or` did too, a guard such as
    `not check.blocked or inputs.force` would pass because the check had failed.
    """
    if isinstance(node, Path):
        return [] if node.root in bound else [[node.root]]
    if isinstance(node, Failures):
        return [[node.step]]
    inner = [alternatives(*child) for child in children(node, bound)]
    if not isinstance(node, FirstPresent):
        return _distinct([group for groups in inner for group in groups])
    combined = inner[0]
    for groups in inner[1:]:
        if sum(map(len, combined)) * len(groups) + sum(map(len, groups)) * len(combined) > _MAX_NAMES:
            raise OverflowError
        combined = _distinct([list(dict.fromkeys(one + other)) for one in combined for other in groups])
    return combined


def _distinct(groups: list[list[str]]) -> list[list[str]]:
    return list({tuple(group): group for group in groups}.values())
