"""Parses the text of a plan file into data with line numbers.

Text that is valid JSON is read as JSON, and any other text as YAML 1.2. Anchors, aliases and `<<` merges
work, and the plan may be inside a Markdown fence. Duplicate keys and a second document are refused.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import yaml

from sagaplan.plan import limits
from sagaplan.plan.jsondata import clean_text
from sagaplan.plan.problems import InvalidPlan, Problem
from sagaplan.plan.source import Lines, Place, PlainScalar, format_place

# Only libyaml's events are used. It produces them twenty times faster than a parser written in Python.
# The meaning of each scalar is decided in this module, by the rules of YAML 1.2.
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_KEYWORD_VALUES = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
_INTEGER = re.compile(r"[-+]?[0-9]{1,300}")
_OCTAL_OR_HEX = re.compile(r"0o[0-7]{1,200}|0x[0-9a-fA-F]{1,200}")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_CORE_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")}
_JSON_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}\n]|[^\s,:\[\]{}]+')
_FENCE = re.compile(r"^(```++|~~~++)[^\n`]*\n(.*?)(?:^\1[`~]*[ \t]*$|\Z)", re.MULTILINE | re.DOTALL)
_QUOTED = re.compile("\"[^\"]*\"|'[^']*'")
_FLOW = re.compile(r"(?:^|[:-])\s+[\[{]")
_REFERENCE = re.compile(r"\$\{[^}\n]{0,200}\}")
_COMMENT = re.compile(r"^[ \t]*/[/*]", re.MULTILINE)
_ODD_SPACE = re.compile(r"(?:^ *-?|:)[^\S \t\n]", re.MULTILINE)
_WIDE_COLON = re.compile(r"^[ -]*\w+：", re.MULTILINE)
_MERGE = "<<"


@dataclass(slots=True)
class _Node:
    value: Any
    lines: Lines
    size: int = 2
    """A lower bound on the node's size in bytes as JSON, with aliases expanded."""
    anchor: str | None = None
    key: "_Node | None" = None
    """For an open mapping, the key whose value comes next."""
    merged: list["_Node"] = field(default_factory=list)


def _invalid_plan(code: str, line: int, message: str) -> InvalidPlan:
    return InvalidPlan([Problem(code=code, path="", message=clean_text(message), line=line)])


class _Builder:
    """Builds data from a stream of parser events without recursion, and raises once a limit is exceeded."""

    def __init__(self) -> None:
        self.root: _Node | None = None
        self.problems: list[Problem] = []
        self.anchors: dict[str, _Node] = {}
        self._open: list[_Node] = []
        self._size = 0
        self._scalar_lines = Lines(0, {})
        """The scalars of one line share this, since a line may have half a million."""

    def open(self, value: Any, line: int, anchor: str | None = None) -> None:
        if len(self._open) == limits.NESTING:
            raise _invalid_plan("LIMIT", line, limits.TOO_DEEP)
        self._open.append(_Node(value, Lines(line, {}), anchor=anchor))

    def close(self) -> None:
        node = self._open.pop()
        for other in node.merged:
            for key, value in other.value.items():
                if key not in node.value:
                    node.value[key] = value
                    node.lines.inner[key] = other.lines.inner[key]
        self._size -= node.size - 2
        self.add(node, node.lines.line, node.anchor)

    def scalar(self, value: Any, text: str, line: int, anchor: str | None = None) -> None:
        is_key = self._open and isinstance(self._open[-1].value, dict) and self._open[-1].key is None
        if self._scalar_lines.line != line:
            self._scalar_lines = Lines(line, {})
        self.add(_Node(text if is_key else value, self._scalar_lines, len(text) + 1), line, anchor)

    def add(self, node: _Node, line: int, anchor: str | None = None) -> None:
        if anchor:
            self.anchors[anchor] = node
        self._size += node.size
        if self._size > limits.PLAN_BYTES:
            raise _invalid_plan("LIMIT", line, limits.TOO_BIG)
        if not self._open:
            self._finish(node, line)
            return
        parent = self._open[-1]
        parent.size += node.size
        if isinstance(parent.value, list):
            self._append(parent, node, line)
        elif parent.key is not None:
            self._set(parent, parent.key, node)
            parent.key = None
        elif isinstance(node.value, str):
            parent.key = node
        else:
            raise _invalid_plan(
                "BAD_SYNTAX", line, "A key must be text. Put a value that starts with { in quotes."
            )

    def _finish(self, node: _Node, line: int) -> None:
        if self.root is None or self.root.value is None:
            self.root = node
        elif node.value is not None:
            raise _invalid_plan("BAD_SYNTAX", line, "A second document starts here. Keep one plan in a file.")

    def _append(self, parent: _Node, node: _Node, line: int) -> None:
        length = len(parent.value)
        if length in (limits.STEPS, limits.CALLS) and (
            message := limits.length_error(self._place()[:-1], length + 1)
        ):
            raise _invalid_plan("LIMIT", line, message)
        parent.lines.inner[length] = node.lines if node.lines.line == line else Lines(line, node.lines.inner)
        parent.value.append(node.value)

    def _set(self, parent: _Node, key: _Node, node: _Node) -> None:
        name, line = key.value, key.lines.line
        if name == _MERGE and (merged := _mappings_to_merge(node)):
            parent.merged += merged
        elif name not in parent.value:
            parent.value[name] = node.value
            parent.lines.inner[name] = Lines(line, node.lines.inner)
        elif len(self.problems) < 100:
            first = parent.lines.inner[name].line
            message = f"The key {name[:100]!r} is given twice, first on line {first}. Keep one."
            path = clean_text(format_place(self._place()))
            self.problems.append(Problem(code="DUPLICATE_KEY", path=path, message=message, line=line))

    def _place(self) -> Place:
        return tuple(node.key.value if node.key else len(node.value) for node in self._open)


def _mappings_to_merge(node: _Node) -> list[_Node]:
    if isinstance(node.value, dict):
        return [node]
    if isinstance(node.value, list) and all(isinstance(item, dict) for item in node.value):
        return [_Node(item, node.lines.inner[index]) for index, item in enumerate(node.value)]
    return []


def parse(text: str) -> tuple[Any, Lines | None, list[Problem]]:
    """Return the data, its line numbers and a problem for each duplicate key, or raise InvalidPlan.

    Unquoted numbers and booleans appear in the data as `PlainScalar`.
    """
    text = _strip_markdown(text)
    builder = _Builder()
    if _is_json(text):
        _read_json(text, builder)
    else:
        _read_yaml(text, builder)
    root = builder.root
    return (root.value, root.lines, builder.problems) if root else (None, None, [])


def _strip_markdown(text: str) -> str:
    """Extract a plan from a fenced Markdown block, keeping its line numbers unchanged."""
    blocks = [(block.start(2), block.group(2)) for block in _FENCE.finditer(text)]
    blocks = [block for block in blocks if "steps" in block[1]] or blocks[:1]
    if not blocks:
        return text
    if len(blocks) > 1:
        message = "A second fenced block with steps starts here. Keep one plan in a file."
        line = text.count("\n", 0, blocks[1][0])
        raise _invalid_plan("BAD_SYNTAX", line, message)
    start, body = blocks[0]
    return "\n" * text.count("\n", 0, start) + body


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _read_json(text: str, builder: _Builder) -> None:
    line = 1
    for token in (match.group() for match in _JSON_TOKEN.finditer(text)):
        if token == "\n":
            line += 1
        elif token in "[{":
            builder.open([] if token == "[" else {}, line)
        elif token in "]}":
            builder.close()
        else:
            value = json.loads(token)
            builder.scalar(value, value if isinstance(value, str) else token, line)


def _read_yaml(text: str, builder: _Builder) -> None:
    for event in _events(text):
        line = event.start_mark.line + 1
        if (tag := getattr(event, "tag", None)) and tag != "!" and tag not in _CORE_TAGS:
            message = f"YAML reads {tag[:60]} as a tag, and a plan has none. Put the value in quotes."
            raise _invalid_plan("BAD_SYNTAX", line, message)
        if isinstance(event, yaml.ScalarEvent):
            is_text = tag.endswith(("str", "!")) if tag else event.style
            builder.scalar(
                event.value if is_text else read_plain_scalar(event.value), event.value, line, event.anchor
            )
        elif isinstance(event, yaml.CollectionStartEvent):
            builder.open({} if isinstance(event, yaml.MappingStartEvent) else [], line, event.anchor)
        elif isinstance(event, yaml.CollectionEndEvent):
            builder.close()
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in builder.anchors:
                message = (
                    f"*{event.anchor:.60} does not refer to a complete &anchor above it. If it is text, "
                    "quote it."
                )
                raise _invalid_plan("BAD_SYNTAX", line, message)
            builder.add(builder.anchors[event.anchor], line)


@lru_cache(maxsize=1024)
def read_plain_scalar(text: str) -> Any:
    """Interpret an unquoted scalar by the rules of YAML 1.2."""
    if text in _KEYWORD_VALUES:
        return None if _KEYWORD_VALUES[text] is None else PlainScalar(_KEYWORD_VALUES[text], text)
    if _INTEGER.fullmatch(text):
        return PlainScalar(int(text), text)
    if _OCTAL_OR_HEX.fullmatch(text):
        return PlainScalar(int(text, 0), text)
    if len(text) <= 300 and _FLOAT.fullmatch(text) and math.isfinite(float(text)):
        return PlainScalar(float(text), text)
    return text


def _events(text: str) -> Iterator[Any]:
    code = "BAD_SYNTAX"
    try:
        yield from yaml.parse(text, Loader=_LOADER)
        return
    except yaml.MarkedYAMLError as error:
        line, message = _explain_error(error, text)
        # libyaml reads ahead within a line, so it may reach its own limit before the builder reaches ours.
        if "nesting depth" in (error.problem or ""):
            code, message = "LIMIT", limits.TOO_DEEP
    except (yaml.YAMLError, UnicodeError):
        unprintable = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, unprintable.start() if unprintable else 0) + 1
        what = (
            f"The control character U+{ord(unprintable.group()):04X}" if unprintable else "A character here"
        )
        message = f"{what} is not allowed in YAML. Remove it, or write it as an escape in double quotes."
    raise _invalid_plan(code, line, message)


def _explain_error(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str]:
    """Return the line and a message for a syntax error.

    The most common mistakes get specific advice. For the rest, the parser's own message is passed on.
    """
    lines = text.split("\n")
    problem, context = error.problem or "", error.context or ""
    # The parser detects these errors only at a later token, so use the position where they began.
    mark = error.context_mark if "simple key" in context or "quoted" in context else error.problem_mark
    number, column = (min(mark.line, len(lines) - 1), mark.column) if mark else (0, 0)
    line = lines[number]
    indent = line[: len(line) - len(line.lstrip())]
    # A mistake on one line is often detected only on the next.
    before = max(0, number - 1)
    nearby = "\n".join(lines[before : number + 1])
    unquoted = _QUOTED.sub("", line[max(0, column - 500) : column + 500])
    if ("flow" in context or _FLOW.search(unquoted)) and (found := _REFERENCE.search(unquoted)):
        advice = f'Inside {{...}} or [...] a reference needs quotes: "{found.group()}".'
    elif "\t" in indent or (line.lstrip().startswith("-\t")):
        advice = "This line is indented with a tab, which YAML forbids. Indent with spaces."
    elif comment := _COMMENT.search(text, 0, mark.index + 2 if mark else 0):
        number = text.count("\n", 0, comment.start())
        advice = "JSON has no comments, and in YAML one starts with #. Remove this one."
    elif (space := _ODD_SPACE.search(nearby)) is not None:
        number = before + nearby.count("\n", 0, space.start())
        advice = f"This line has U+{ord(space.group()[-1]):04X}, which only looks like a space. Use spaces."
    elif "escape" in problem or "hexdecimal" in problem:
        advice = "In double quotes a backslash starts an escape. Double it, or use single quotes."
    elif "quoted" in context:
        advice = "The quote that opens here is never closed. Close it."
    elif (colon := _WIDE_COLON.search(nearby)) is not None:
        number = before + nearby.count("\n", 0, colon.start())
        advice = "This line has a full-width colon. Write ': ' after a key."
    elif "mapping values" in problem:
        advice = "YAML does not expect ': ' here. Check the indentation, and quote text that contains ': '."
    else:
        start = error.context_mark.line if error.context_mark else number
        begun = f" (in the part that starts on line {start + 1})" if start != number else ""
        advice = (
            f"This is neither YAML nor JSON: {problem}{begun}. Check the indentation, quotes and brackets."
        )
    return number + 1, advice
