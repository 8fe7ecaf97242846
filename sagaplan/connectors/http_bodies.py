"""Converts between a plan's values and the bodies of HTTP requests and responses."""

import asyncio
import json
import mimetypes
import re
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sagaplan.connectors.http_service import Answer
from sagaplan.connectors.secrets import redact
from sagaplan.errors import SagaplanError, ToolError
from sagaplan.plan.jsondata import encode
from sagaplan.store.core import StoreUnavailable
from sagaplan.tools.files import File

_FILE = TypeAdapter(File)
FILE_SCHEMA = {
    "type": "object",
    "properties": {"file": {"type": "string"}, "name": {"type": "string"}}
    | {"media_type": {"type": "string"}, "size": {"type": "integer"}},
    "required": ["file", "name", "media_type", "size"],
}

_ALWAYS_BINARY = re.compile(r"(image|audio|video|font)/(?!.*xml)|application/(pdf|zip|gzip|x-tar)$")
_TEXTUAL = re.compile(r"text/|.*[/+-](json|ndjson|xml|yaml|javascript|x-www-form-urlencoded)$")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


@dataclass(frozen=True)
class Body:
    content: bytes
    media_type: str


def essence(media_type: str) -> str:
    """Return a media type without its parameters."""
    return media_type.partition(";")[0].strip().lower()


def is_json(media_type: str) -> bool:
    return essence(media_type).endswith(("/json", "+json"))


def is_textual(media_type: str) -> bool:
    return _TEXTUAL.match(essence(media_type)) is not None


def json_body(value: Any, media_type: str = "application/json") -> Body:
    return Body(encode(value), media_type)


def file_body(file: File) -> Body:
    return Body(file.read(), header_value(file.media_type, f"The media type of {file.name!r}"))


def header_value(text: str, what: str) -> str:
    if not (text.isascii() and text.isprintable() and text == text.strip()):
        raise ToolError(
            f"{what} cannot be sent as a header. Use one line of ASCII, with no space at either end.",
            "INVALID_ARGUMENTS",
        )
    return text


async def with_files(value: Any, depth: int) -> Any:
    """Replace each description of a file, down to `depth`, by a File that has its bytes."""
    if isinstance(value, dict) and value.keys() == set(FILE_SCHEMA["required"]):
        with suppress(ValidationError):
            return await _fetched(_FILE.validate_python(value))
    if depth and isinstance(value, dict):
        return {key: await with_files(inner, depth - 1) for key, inner in value.items()}
    if depth and isinstance(value, list):
        return [await with_files(inner, depth - 1) for inner in value]
    return value


async def _fetched(file: File) -> File:
    try:
        await asyncio.to_thread(file.read)
    except SagaplanError as error:
        # Nothing has been sent yet.
        message = f"The file {file.name!r} cannot be read: {error}"
        raise ToolError(message, error.code, isinstance(error, StoreUnavailable)) from None
    return file


def value_of(answer: Answer, *, binary: bool = False) -> Any:
    """Return a body as parsed JSON, as text, or as a file if no text would say the same."""
    if answer.content is None:
        return None
    media_type = essence(answer.headers.get("content-type", ""))
    if binary or (text := _text(answer.content, media_type, answer.charset)) is None:
        return File(_file_name(answer, media_type), answer.content, media_type or None)
    try:
        return json.loads(text) if "json" in media_type else text
    except (ValueError, RecursionError):
        return text


def _text(content: bytes, media_type: str, charset: str | None) -> str | None:
    if content and _ALWAYS_BINARY.match(media_type):
        return None
    try:
        try:
            text = content.decode(charset or "utf-8")
        except LookupError:
            text = content.decode()
    except ValueError:
        return None
    if is_textual(media_type):
        return text.removeprefix("\ufeff")
    # Without the server's word that this is text, it must give the same bytes when it is saved.
    return None if _CONTROL_CHARACTER.search(text) or text.encode(errors="replace") != content else text


def _file_name(answer: Answer, media_type: str) -> str:
    disposition = Message()
    disposition["content-disposition"] = answer.headers.get("content-disposition", "")
    path = redact(disposition.get_filename() or answer.url.path)
    name = "".join(filter(str.isprintable, re.split(r"[/\\]", path)[-1]))[-200:].lstrip(".") or "body"
    extension = ".xml" if media_type == "application/xml" else mimetypes.guess_extension(media_type)
    return name if "." in name else name + (extension or "")
