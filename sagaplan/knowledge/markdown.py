"""Markdown, split by its headings."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import yaml
from markdown_it import MarkdownIt

from sagaplan.knowledge.encoding import decode_document
from sagaplan.knowledge.passages import Content, Document, Passage, passages_of, storable

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?\n)(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL)
_LONGEST_HEADING = 200


def read_markdown(data: bytes, name: str) -> Content:
    metadata, body, warnings = _front_matter(decode_document(data, name), name)
    # A description or a list of tags is worth finding, though it is no part of the body.
    about = "\n".join(f"{key}: {value}" for key, value in metadata.items() if _is_prose(key, value))
    passages = [*passages_of(about), *_sections(body)]
    title = str(metadata.get("title", ""))[:_LONGEST_HEADING]
    return Content([Document(passages or passages_of(title), title)], metadata, warnings)


def _is_prose(key: str, value: Any) -> bool:
    return key != "title" and isinstance(value, str) and len(value.encode()) > 40


def _front_matter(text: str, name: str) -> tuple[dict[str, Any], str, list[str]]:
    found = _FRONT_MATTER.match(text)
    if not found:
        return {}, text, []
    try:
        # The base loader keeps `1.10`, `007` and dates as they were typed.
        given = yaml.load(found.group(1), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
        return {}, text, [f"{name}: its front matter is not valid YAML, so it was read as text. Correct it."]
    if not isinstance(given, dict):
        return {}, text, []
    metadata: dict[str, Any] = {}
    for key, value in given.items():
        if isinstance(value, str):
            metadata[storable(str(key))] = storable(value)
        elif isinstance(value, list):
            metadata[storable(str(key))] = [storable(one) for one in value if isinstance(one, str)]
    return metadata, text[found.end() :], []


def _sections(text: str) -> Iterator[Passage]:
    lines = text.split("\n")
    headings = [*_headings(text), (len(lines), len(lines), 0, "")]
    yield from passages_of("\n".join(lines[: headings[0][0]]))
    trail: dict[int, str] = {}
    for (_, start, level, title), (end, _, next_level, _) in pairwise(headings):
        trail = {depth: above for depth, above in trail.items() if depth < level} | {level: title}
        heading = " > ".join(filter(None, trail.values())) or None
        passages = passages_of("\n".join(lines[start:end]), heading)
        # A heading with nothing under it would otherwise never be found.
        yield from passages or (passages_of(title, heading) if next_level <= level else [])


def _headings(text: str) -> Iterator[tuple[int, int, int, str]]:
    """Give each heading's first line, the line after it, its level and its text."""
    for opening, inline in pairwise(MarkdownIt().disable("inline").parse(text)):
        is_heading = opening.type == "heading_open" and opening.level == 0
        if is_heading and opening.map and len(inline.content) <= _LONGEST_HEADING:
            yield opening.map[0], opening.map[1], int(opening.tag[1]), " ".join(inline.content.split())
