"""Reads text files in any Unicode encoding and with any line endings."""

import codecs
import os
from pathlib import Path

from sagaplan.errors import BadInput
from sagaplan.plan.jsondata import OverLimit

_BYTE_ORDER_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def read_text(path: str | os.PathLike[str], *, limit: int) -> str:
    return decode(read_bytes(path, limit=limit), str(path))


def read_bytes(path: str | os.PathLike[str], *, limit: int) -> bytes:
    try:
        with Path(path).open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > limit:
        raise OverLimit(f"{path} is over the limit of {limit:,} bytes. Make it smaller.")
    return data


def decode(data: bytes, name: str) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, and normalize line endings. A legacy encoding is never guessed."""
    encoding = next(
        (codec for mark, codec in _BYTE_ORDER_MARKS if data.startswith(mark)), None
    ) or _detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(
            f"{name}, line {line}: this is not {encoding.upper()} text. Save it as UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _detect_encoding(data: bytes) -> str:
    """Tell UTF-16 from UTF-8 by its zero bytes, for data that has no byte order mark."""
    even, odd = data[:4096:2].count(0), data[1:4096:2].count(0)
    if max(even, odd) <= max(1, len(data[:4096]) / 20):
        return "utf-8"
    return "utf-16-be" if even > odd else "utf-16-le"
