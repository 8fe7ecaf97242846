"""Reads Markdown, and splits it at its headings."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import yaml
from markdown_it import MarkdownIt

from sagaplan.knowledge.encoding import decode_document
from sagaplan.knowledge.passages import Content, Document, Passage, sanitize, split_passages

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?\n)(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL)
_MAX_HEADING_LENGTH = 200


def read_markdown(data: bytes, name: str) -> Content:
    metadata, body, warnings = _front_matter(decode_document(data, name), name)
    # A description or a list of tags should be searchable, although it is not part of the body.
    prose = "\n".join(f"{key}: {value}" for key, value in metadata.items() if _is_prose(key, value))
    passages = [*split_passages(prose), *_sections(body)]
    title = str(metadata.get("title", ""))[:_MAX_HEADING_LENGTH]
    return Content([Document(passages or split_passages(title), title)], metadata, warnings)


def _is_prose(key: str, value: Any) -> bool:
    return key != "title" and isinstance(value, str) and len(value.encode()) > 40


def _front_matter(text: str, name: str) -> tuple[dict[str, Any], str, list[str]]:
    """Return the metadata of the YAML front matter, the text after it, and any warnings."""
    match = _FRONT_MATTER.match(text)
    if not match:
        return {}, text, []
    try:
        # The base loader keeps `1.10`, `007` and dates as they were typed.
        parsed = yaml.load(match.group(1), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
        return {}, text, [f"{name}: its front matter is not valid YAML, so it was read as text. Correct it."]
    if not isinstance(parsed, dict):
        return {}, text, []
    metadata: dict[str, Any] = {}
    for key, value in parsed.items():
        if isinstance(value, str):
            metadata[sanitize(str(key))] = sanitize(value)
        elif isinstance(value, list):
            metadata[sanitize(str(key))] = [sanitize(item) for item in value if isinstance(item, str)]
    return metadata, text[match.end() :], []


def _sections(text: str) -> Iterator[Passage]:
    lines = text.split("\n")
    headings = [*_headings(text), (len(lines), len(lines), 0, "")]
    yield from split_passages("\n".join(lines[: headings[0][0]]))
    titles_by_level: dict[int, str] = {}
    for (_, start, level, title), (end, _, next_level, _) in pairwise(headings):
        titles_by_level = {depth: above for depth, above in titles_by_level.items() if depth < level} | {
            level: title
        }
        heading = " > ".join(filter(None, titles_by_level.values())) or None
        passages = split_passages("\n".join(lines[start:end]), heading)
        # A heading with nothing under it would otherwise never be found.
        yield from passages or (split_passages(title, heading) if next_level <= level else [])


def _headings(text: str) -> Iterator[tuple[int, int, int, str]]:
    """Yield each heading's first line number, the number of the line after it, its level and its text."""
    for opening, inline in pairwise(MarkdownIt().disable("inline").parse(text)):
        is_heading = opening.type == "heading_open" and opening.level == 0
        if is_heading and opening.map and len(inline.content) <= _MAX_HEADING_LENGTH:
            yield opening.map[0], opening.map[1], int(opening.tag[1]), " ".join(inline.content.split())
