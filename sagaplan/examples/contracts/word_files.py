"""Reads a Word file as Word shows it: with its automatic numbers, tables, footnotes and tracked changes."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from xml.etree.ElementTree import Element, ParseError, fromstring

from sagaplan import ToolError

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
MAX_PART_BYTES = 50_000_000
# A Fallback repeats the text box before it, for older versions of Word.
UNSEEN = {"del", "moveFrom", "Fallback", "pPr"}
CHARACTERS = {"tab": " ", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
ROMAN = ["", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix"]


class WordFile:
    def __init__(self, data: bytes, name: str) -> None:
        self.headings: set[str] = set()
        self.notes: set[str] = set()
        self._counts: dict[str | None, dict[int, int]] = {}
        self._lists_begun: set[str] = set()
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                body, self._styles, self._numbering, *footnotes = (
                    read_part(archive, part)
                    for part in ("document", "styles", "numbering", "footnotes", "endnotes")
                )
            if body.tag != f"{W}document":
                raise ValueError("it has no document in Word's usual format")
            self.lines = "\n".join(self._text(part) for part in (body, *footnotes)).splitlines()
        except (zipfile.BadZipFile, zlib.error, ParseError, ValueError, RuntimeError, SyntaxError) as error:
            raise ToolError(
                f"{name} cannot be read as a Word file ({error}). Save it again as .docx, with no password.",
                "UNREADABLE",
            ) from None

    def _text(self, element: Element) -> str:
        tag = element.tag.rpartition("}")[2]
        if tag in ("ins", "del", "moveFrom"):
            self.notes.add("tracked_changes")
        if tag in ("blip", "imagedata", "altChunk"):
            self.notes.add("pictures")
        if tag in UNSEEN or (tag == "p" and element.find(f"{W}pPr/{W}rPr/{W}del") is not None):
            # A deleted paragraph has no number, and what is left of it runs into the next one.
            return "".join(map(self._text, element)) if tag == "p" else ""
        if tag == "t":
            return element.text or ""
        label = self._number(element) if tag == "p" else ""
        text = label + "".join(map(self._text, element))
        if tag == "p" and self._property(element, "outlineLvl") in ("0", "1"):
            self.headings.add(text)
        if tag == "tc":
            return f"{text.rstrip()} "
        return f"{text}\n" if tag in ("p", "tr") else CHARACTERS.get(tag, text)

    def _property(self, paragraph: Element, path: str) -> str | None:
        values = (value(holder, f"pPr/{path}") for holder in self._with_styles(paragraph))
        return next((found for found in values if found is not None), None)

    def _with_styles(self, paragraph: Element) -> Iterator[Element]:
        yield paragraph
        name, seen = value(paragraph, "pPr/pStyle"), set()
        while name not in seen and (style := child(self._styles, "style", "styleId", name)) is not None:
            yield style
            seen.add(name)
            name = value(style, "basedOn")

    def _number(self, paragraph: Element) -> str:
        """Count a paragraph in its list. Word stores only the list's format, and not the numbers."""
        list_id = self._property(paragraph, "numPr/numId") or ""
        depth = int(self._property(paragraph, "numPr/ilvl") or 0)
        instance = child(self._numbering, "num", "numId", list_id)
        format_id = value(instance, "abstractNumId")
        formats = child(self._numbering, "abstractNum", "abstractNumId", format_id)
        levels = [child(formats, "lvl", "ilvl", str(level)) for level in range(min(depth, 8) + 1)]
        if levels[-1] is None or value(levels[-1], "numFmt") == "bullet":
            return ""
        counts = {level: n for level, n in self._counts.get(format_id, {}).items() if level <= depth}
        counts[depth] = counts[depth] + 1 if depth in counts else int(value(levels[-1], "start") or 1)
        restart = value(child(instance, "lvlOverride", "ilvl", str(depth)), "startOverride")
        if restart and list_id not in self._lists_begun:
            counts[depth] = int(restart)
        self._lists_begun.add(list_id)
        self._counts[format_id] = counts
        label = value(levels[-1], "lvlText") or ""
        for level, definition in enumerate(levels):
            label = label.replace(f"%{level + 1}", spell(counts.get(level, 1), value(definition, "numFmt")))
        return f"{'    ' * depth}{label} "


def read_part(archive: zipfile.ZipFile, part: str) -> Element:
    name = f"word/{part}.xml"
    if name not in archive.namelist():
        return Element("absent")
    if archive.getinfo(name).file_size > MAX_PART_BYTES:
        raise ValueError(f"{name} is over 50 MB")
    return fromstring(archive.read(name))


def child(parent: Element | None, tag: str, key: str, wanted: str | None) -> Element | None:
    children = [] if parent is None or wanted is None else parent.findall(W + tag)
    return next((one for one in children if one.get(W + key) == wanted), None)


def value(parent: Element | None, path: str) -> str | None:
    found = None if parent is None else parent.find("/".join(W + tag for tag in path.split("/")))
    return None if found is None else found.get(f"{W}val")


def spell(number: int, style: str | None) -> str:
    style = style or "decimal"
    tens, ones = divmod(number, 10)
    if "Counting" in style and 0 < number < 100:
        digits = ["", *"一二三四五六七八九"]
        return f"{digits[tens] if tens > 1 else ''}{'十' if tens else ''}{digits[ones]}"
    if style.endswith("Letter") and 0 < number <= 26:
        text = chr(ord("a") + number - 1)
    elif style.endswith("Roman") and 0 < number < 40:
        text = "x" * tens + ROMAN[ones]
    else:
        text = str(number)
    return text.upper() if style.startswith("upper") else text
