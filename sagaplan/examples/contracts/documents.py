"""Reads the text of a PDF, Word, Markdown or text file, and refuses one that is scanned or garbled."""

import html
import io
import json
import logging
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token
from word_files import WordFile
from wording import Language

from sagaplan import ToolError

MAX_BYTES = 50_000_000
HAN = re.compile("[\u4e00-\u9fff]")
COMMON_WORDS = re.compile(
    r"\b(?:the|of|and|to|or|in|is|by|for|any|shall|will|this)\b|[的方本同合应在和为按不]", re.I
)
# Control codes, glyphs with no meaning, and what UTF-8 turns into when it is read in another encoding.
DAMAGE = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd]|â€|Ã[\xa0-\xbf]|锟斤拷|\\?{4}")
INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u2060\ufeff]|\x1a\\s*\\Z")
# PDF fonts give ligatures for "fi" and radicals for some Chinese characters.
LOOK_ALIKES = re.compile("[\ufb00-\ufb06\u2f00-\u2fdf]")
PAGE_NUMBER = re.compile(r"(?:page |第|- )? ?\d{1,3} ?(?:(?:of|/) ?\d+|页.{0,9}|-)?", re.I)
# Other angle brackets stay, since "<Customer name>" is a blank to fill in and <del> changes the meaning.
LAYOUT_TAG = re.compile(r"</?(?:(?:span|a|b|i|u|em|strong|font)|(br|p|div|table|t[rdh]))\b[^>]*>")

# pypdf logs each repair that it makes, which would otherwise go to the terminal.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


@dataclass
class Document:
    lines: list[str]
    headings: set[str] = field(default_factory=set)
    notes: set[str] = field(default_factory=set)
    """Keys of `wording.PHRASES`, for what the opinion's reader should know about the text."""


def read_document(path: Path, encoding: str | None = None) -> Document:
    """Read a file, or else the transcript that was saved beside it, such as `scan.pdf.txt`."""
    try:
        return read_file(path, encoding)
    except ToolError as error:
        transcript = path.with_name(f"{path.name}.txt")
        if error.code != "UNREADABLE" or not transcript.is_file() or transcript.is_symlink():
            raise
    document = read_file(transcript, encoding)
    document.notes.add("transcript")
    return document


def read_file(path: Path, encoding: str | None) -> Document:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ToolError(f"{path.name} is over 50 MB. Save a copy without its pictures.", "BAD_FILE")
        data = path.read_bytes()
    except OSError as error:
        raise ToolError(f"Cannot read {path}: {error.strerror}. Check its name.", "BAD_FILE") from None
    match path.suffix.lower():
        case ".pdf":
            document = read_pdf(data, path)
        case ".docx":
            word = WordFile(data, path.name)
            document = Document(word.lines, word.headings, word.notes)
        case ".md" | ".markdown":
            document = read_markdown(decode(data, path, encoding))
        case ".txt":
            document = Document(decode(data, path, encoding).splitlines())
        case _:
            raise ToolError(
                f"{path.name} is not a .pdf, .docx, .md or .txt file. Save it as one.", "BAD_FILE"
            )
    document.lines = [clean(line) for line in document.lines]
    document.headings = {" ".join(clean(line).split()) for line in document.headings}
    refuse_if_garbled("\n".join(document.lines), path)
    return document


def decode(data: bytes, path: Path, encoding: str | None) -> str:
    try:
        return INVISIBLE.sub("", data.decode(encoding or json.detect_encoding(data)))
    except (UnicodeError, LookupError) as error:
        raise ToolError(
            f"Cannot decode {path.name} ({error}). Save it as UTF-8, or name its encoding, "
            "as in --input encoding=gb18030 or --input encoding=cp1252.",
            "BAD_FILE",
        ) from None


def clean(line: str) -> str:
    line = unicodedata.normalize("NFC", line)
    line = LOOK_ALIKES.sub(lambda found: unicodedata.normalize("NFKC", found[0]), INVISIBLE.sub("", line))
    # Word draws its bullets with the private characters of a symbol font.
    return re.sub("^(\\s*)[\uf0a7\uf0b7\uf0d8]", r"\1•", line)


def language_of(text: str) -> Language:
    return "zh" if len(HAN.findall(text)) > len(re.findall("[A-Za-z]+", text)) else "en"


def reads_as_prose(text: str) -> bool:
    """A font with a wrong character map gives ordinary letters, but none of the commonest words."""
    return len(COMMON_WORDS.findall(text)) > len(re.findall("[A-Za-z]+|[^\\x00-\\x7f]", text)) / 25


def refuse_if_garbled(text: str, path: Path) -> None:
    if not text.strip():
        raise unreadable(path, "has no text, so it is empty or a scan")
    if found := DAMAGE.search(text):
        raise unreadable(path, f"is garbled at {text[max(0, found.start() - 20) : found.end() + 10]!r}")
    if not reads_as_prose(text):
        raise unreadable(path, "is garbled, or is in neither English nor Chinese")


def unreadable(path: Path, fault: str) -> ToolError:
    remedy = "Save it again from its original"
    if path.suffix.lower() in (".pdf", ".docx"):
        remedy += f", or run it through OCR and save the text beside it as {path.name}.txt"
    return ToolError(f"{path.name} {fault}. {remedy}.", "UNREADABLE")


def read_pdf(data: bytes, path: Path) -> Document:
    try:
        from pypdf import PdfReader
        from pypdf.errors import FileNotDecryptedError
    except ImportError:
        raise ToolError(
            "Reading a PDF needs the 'pdf' extra. In your sagaplan checkout, run: pip install '.[pdf]'",
            "MISSING_EXTRA",
        ) from None
    try:
        pages = [(page.extract_text(), len(page.images)) for page in PdfReader(io.BytesIO(data)).pages]
    except FileNotDecryptedError:
        raise ToolError(f"{path.name} needs a password. Save a copy without one.", "BAD_FILE") from None
    except Exception as error:
        # On a damaged file pypdf raises many kinds of exception besides its own.
        raise unreadable(path, f"cannot be read as a PDF ({error})") from None
    document = Document([])
    for number, (text, pictures) in enumerate(pages, 1):
        lines = [line for line in text.splitlines() if line.strip()]
        for edge in (0, -1):
            if lines and PAGE_NUMBER.fullmatch(lines[edge].strip()):
                del lines[edge]
        if pictures and not lines:
            raise unreadable(path, f"has a scan and no text on page {number}")
        if len(text) > 600 and not reads_as_prose(text):
            document.notes.add("odd_page")
        if pictures:
            document.notes.add("pictures")
        document.lines += lines
    return document


def read_markdown(text: str) -> Document:
    """Give the words without their markup. List items keep their numbers, and are indented by depth."""
    document = Document([])
    numbers: list[int] = []
    label, in_heading = "", False
    # Text that was copied from a web page has no-break spaces, after which "##" would not be a heading.
    text = text.replace("\xa0", " ")
    for token in MarkdownIt("commonmark", {"maxNesting": 100}).parse(text):
        if token.type in ("ordered_list_open", "bullet_list_open"):
            numbers.append(-1)
        elif token.type in ("ordered_list_close", "bullet_list_close"):
            numbers.pop()
        elif token.type == "list_item_open" and token.info:
            # Markdown lets every item be written as "1.", and then counts them.
            numbers[-1] = max(int(token.info), numbers[-1] + 1)
            label = f"{numbers[-1]}. "
        elif token.content:
            if any(child.type == "image" for child in token.children or []) or "<img" in token.content:
                document.notes.add("pictures")
            words, label = label + words_of(token), ""
            document.lines += ["    " * (len(numbers) - 1) + line for line in words.splitlines()]
            if in_heading:
                document.headings.add(words)
        in_heading = token.type == "heading_open"
    return document


def words_of(token: Token) -> str:
    if token.type in ("html_inline", "html_block"):
        return html.unescape(LAYOUT_TAG.sub(lambda tag: " " if tag[1] else "", token.content))
    if token.type in ("softbreak", "hardbreak"):
        return "\n"
    return "".join(map(words_of, token.children)) if token.children else token.content
