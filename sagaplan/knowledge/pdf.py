"""Reads a PDF page by page."""

import io
import logging
import re
from typing import TYPE_CHECKING

from sagaplan.errors import BadInput, missing_extra
from sagaplan.knowledge.passages import Content, Document, sanitize, split_passages
from sagaplan.knowledge.pdf_tables import PageTables

if TYPE_CHECKING:
    from pypdf import PageObject

# A font without a character map is extracted as text that matches this.
_GLYPH = re.compile("[\x00-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]|/(?:g|G|cid)?\\d+(?=/)")

# pypdf logs each repair that it makes, and without a handler those lines would go to the terminal.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


def read_pdf(data: bytes, name: str) -> Content:
    pages = dict(enumerate(_pages(data, name), 1))
    blank = [number for number, (text, _) in pages.items() if not _legible(text)]
    if len(blank) == len(pages):
        raise BadInput(f"{name} has no readable text: it may be a scan. Run it through OCR and add it again.")
    passages, finder = [], PageTables()
    for number, (text, layout) in pages.items():
        if number not in blank:
            text, tables = finder.read(sanitize(text), sanitize(layout))
            passages += split_passages(text, page=number, tables=tables)
    numbers = f"page{'s' * (len(blank) > 1)} {', '.join(map(str, blank))}"
    warning = f"{name} has no readable text on {numbers}. Run a scan through OCR and add it again."
    return Content([Document(passages)], warnings=[warning] if blank else [])


def _legible(text: str) -> bool:
    return len(_GLYPH.sub("", text).strip()) > len(text.strip()) / 2


def _pages(data: bytes, name: str) -> list[tuple[str, str]]:
    """Return each page's text in the order of reading, and as it is laid out."""
    try:
        from pypdf import PdfReader
        from pypdf.errors import FileNotDecryptedError
    except ImportError:
        raise missing_extra(f"Reading {name}", "pdf") from None
    try:
        return [(page.extract_text(), _layout(page)) for page in PdfReader(io.BytesIO(data)).pages]
    except FileNotDecryptedError:
        raise BadInput(f"{name} needs a password. Save a copy without one.") from None
    except Exception as error:
        # On a damaged file pypdf raises all kinds of exception besides its own.
        raise BadInput(f"{name} cannot be read as a PDF ({error}). Export it again.") from None


def _layout(page: "PageObject") -> str:
    try:
        return page.extract_text(extraction_mode="layout")
    except Exception:
        # This mode fails on more pages than the plain one, and only serves to find tables.
        return ""
