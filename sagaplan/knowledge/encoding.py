"""Decodes Unicode and GB18030 text, and rejects everything else."""

import codecs
import re

from sagaplan.errors import BadInput
from sagaplan.plan.text import decode

_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_GB18030_BYTE_ORDER_MARK = "\ufeff".encode("gb18030")
_BINARY = re.compile("[\x00-\x06\x10-\x19]")
_CHINESE_WORD = re.compile("[\u4e00-\u9fff]{2}")


def decode_document(data: bytes, name: str) -> str:
    try:
        text = decode(data, name)
    except BadInput as error:
        if data.startswith(_BYTE_ORDER_MARKS):
            raise
        chinese = _decode_chinese(data)
        if chinese is None:
            raise BadInput(f"{error.message} (It does not read as Chinese in GB18030 either.)") from None
        text = chinese.replace("\r\n", "\n").replace("\r", "\n")
    if found := _BINARY.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise BadInput(f"{name}, line {line}: this is binary data, not text. Save it as UTF-8.")
    # Concatenated files have a byte order mark in the middle, and DOS tools end a file with Ctrl-Z.
    return text.replace("\ufeff", "").rstrip("\x1a")


def _decode_chinese(data: bytes) -> str | None:
    """Decode GB18030, or return None if the result does not look like Chinese.

    That check is needed because text in almost any legacy encoding is also valid GB18030.
    """
    try:
        text = data.decode("gb18030")
    except UnicodeDecodeError:
        return None
    if data.startswith(_GB18030_BYTE_ORDER_MARK):
        return text
    codes = [character.encode("gb18030") for character in text if not character.isascii()]
    # GB2312 has its punctuation in rows A1 to A3, and its 3,755 common characters in rows B0 to D7.
    rows = [code[0] for code in codes if len(code) == 2 and code[1] > 0xA0]
    common = [row for row in rows if 0xB0 <= row <= 0xD7]
    punctuation = sum(0xA1 <= row <= 0xA3 for row in rows)
    # Korean in EUC-KR fills the same rows, but only as far as C8.
    korean = len(common) >= 6 and max(common) <= 0xC8
    likely = len(common) + punctuation >= 0.6 * len(codes) and _CHINESE_WORD.search(text) and not korean
    return text if likely else None
