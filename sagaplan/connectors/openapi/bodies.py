"""An operation's request body and its responses: their schemas, and how a body is written."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import httpx2

from sagaplan.connectors.http_bodies import (
    FILE_SCHEMA,
    Body,
    essence,
    file_body,
    header_value,
    is_json,
    is_textual,
    json_body,
    with_files,
)
from sagaplan.connectors.openapi.document import MALFORMED, Document, Json, part
from sagaplan.connectors.openapi.operations import Operation
from sagaplan.connectors.openapi.schemas import TEXT_OR_FILE, Schemas, Use, description_of
from sagaplan.connectors.openapi.styles import Style, text_of
from sagaplan.connectors.remote import Unusable
from sagaplan.errors import ToolError
from sagaplan.plan.policy import Schema
from sagaplan.tools.files import File

_JSON = "application/json"
_FORM = "application/x-www-form-urlencoded"
_MULTIPART = "multipart/form-data"
_BYTES = "application/octet-stream"
_EMPTY = {"type": "object", "additionalProperties": False}


def _content_of(document: Document, holder: Json) -> dict[str, Json]:
    content = {name: document.resolve(one or {}) for name, one in part(holder, "content", dict).items()}
    if odd := [name for name in content if not (name.isascii() and name.isprintable())]:
        raise Unusable(MALFORMED, f"{odd[0]!r:.60} is not a media type")
    return {name.strip(): one for name, one in content.items()}


class RequestBody:
    """The one media type in which an operation's body is sent, out of those that it offers."""

    def __init__(self, document: Document, definition: Json, schemas: dict[Use, Schemas]) -> None:
        content, reader = _content_of(document, definition), schemas["request"]

        def kind_of(media_type: str) -> str:
            node = content[media_type].get("schema")
            if reader.is_binary(node):
                return _BYTES
            if is_json(media_type) or (essence(media_type) in ("*/*", "application/*") and node):
                return _JSON
            return essence(media_type) if essence(media_type) in (_FORM, _MULTIPART) else _BYTES

        def rank(media_type: str) -> tuple[bool, int, bool]:
            kind = kind_of(media_type)
            # Only multipart can carry the files, if there are any.
            has_files = kind == _MULTIPART and reader.file_fields(content[media_type].get("schema"))
            return not has_files, (_JSON, _FORM, _MULTIPART, _BYTES).index(kind), essence(media_type) != _JSON

        usable = [name for name in content if kind_of(name) != _BYTES or not name.startswith("multipart/")]
        if not usable:
            raise Unusable("its body is of a multipart type that is not a form", ", ".join(content))
        self._media_type = min(usable, key=rank)
        self._kind = kind_of(self._media_type)
        node = content[self._media_type].get("schema")
        encodings = (
            part(content[self._media_type], "encoding", dict) if self._kind in (_FORM, _MULTIPART) else {}
        )
        self._encodings = {name: document.resolve(one) for name, one in encodings.items()}
        self._styles = {
            name: Style.of(one, "query") for name, one in self._encodings.items() if self._kind == _FORM
        }
        self._file_fields = reader.file_fields(node) if self._kind == _MULTIPART else set()
        self.use: Use = "upload" if self._kind == _MULTIPART else "request"
        self.required = definition.get("required") is True
        if self._kind == _BYTES:
            about = {"description": f"Text or a file, of the type {self._media_type}."}
            self.schema: Schema = TEXT_OR_FILE | about | description_of(definition)
        else:
            self.schema = schemas[self.use].convert(node) | description_of(definition)

    async def write(self, value: Any) -> Body:
        is_wildcard = "*" in self._media_type
        if self._kind == _JSON:
            return json_body(value, _JSON if is_wildcard else self._media_type)
        if self._kind == _BYTES:
            given = await with_files(value, depth=0)
            body = (
                file_body(given) if isinstance(given, File) else Body(text_of(given).encode(), "text/plain")
            )
            return body if is_wildcard else Body(body.content, self._media_type)
        if not isinstance(value, dict):
            raise ToolError("The body is a form. Give an object of its fields.", "INVALID_ARGUMENTS")
        fields = {name: one for name, one in value.items() if one is not None}
        if self._kind == _FORM:
            pairs = (pair for name, one in fields.items() for pair in self._form_pairs(name, one))
            return Body("&".join(map("=".join, pairs)).encode(), self._media_type)
        fields = {name: await with_files(one, depth=1) for name, one in fields.items()}
        return _multipart([(name, part) for name, one in fields.items() for part in self._parts(name, one)])

    def _form_pairs(self, name: str, value: Any) -> list[tuple[str, str]]:
        """An object is JSON, unless the document gives its field a style."""
        encoding = self._encodings.get(name, {})
        if isinstance(value, dict) and not encoding.keys() & {"style", "explode", "allowReserved"}:
            value = text_of(value)
        return (self._styles.get(name) or Style.of({}, "query")).pairs(name, value)

    def _parts(self, name: str, value: Any) -> Iterator[tuple[str | None, bytes, str | None]]:
        """Yield the file name, the bytes and the media type of each part that a field makes."""
        declared = str(self._encodings.get(name, {}).get("contentType") or "")
        # A list or a wildcard says what the server takes, and not what this is.
        media_type = None if not declared or {*declared} & {"*", ","} else header_value(declared, name)
        is_whole = not isinstance(value, list) or (is_json(declared) and name not in self._file_fields)
        for item in [value] if is_whole else value:
            if isinstance(item, File):
                yield item.name, item.read(), media_type or file_body(item).media_type
            elif name in self._file_fields:
                yield name, text_of(item).encode(), media_type or _BYTES
            else:
                yield (
                    None,
                    text_of(item).encode(),
                    media_type or (_JSON if isinstance(item, dict | list) else None),
                )


def _multipart(parts: list[Any]) -> Body:
    request = httpx2.Request("POST", "/", files=parts)
    # With no parts, httpx2 writes nothing at all.
    return Body(
        request.read() or b"--empty--\r\n",
        request.headers.get("content-type", f"{_MULTIPART}; boundary=empty"),
    )


@dataclass(frozen=True)
class Responses:
    """What an operation answers when it succeeds."""

    schema: Schema | None
    accept: str
    binary: frozenset[str]
    """The statuses, as the document spells them, whose body is a file."""

    def is_binary(self, status: int) -> bool:
        return not self.binary.isdisjoint([str(status), "2XX", "DEFAULT"])


def responses_of(document: Document, operation: Operation, schemas: Schemas) -> Responses:
    declared = {status.upper(): one for status, one in part(operation.definition, "responses", dict).items()}
    statuses = [one for one in declared if one.startswith("2")] or [
        one for one in declared if one == "DEFAULT"
    ]
    options: list[Schema] = []
    accepted, binary = [], set()
    for status in statuses:
        content = _content_of(document, document.resolve(declared[status] or {}))
        if not content or operation.method == "HEAD":
            options.append(_EMPTY)
            continue
        media_type = min(
            content, key=lambda name: (essence(name) != _JSON, not is_json(name), "*" not in name)
        )
        accepted.append(f"{_JSON}, */*;q=0.8" if essence(media_type) == "*/*" else media_type)
        node = content[media_type].get("schema")
        may_be_json = is_json(media_type) or essence(media_type) in ("*/*", "application/*")
        if schemas.is_binary(node) or not (may_be_json or is_textual(media_type) or node):
            binary.add(status)
            options.append(FILE_SCHEMA)
        else:
            options.append(
                schemas.convert(node) if may_be_json else {"type": "string"} if is_textual(media_type) else {}
            )
    options = [one for index, one in enumerate(options) if one not in options[:index]]
    # Many documents describe no body where there is one. Only a 204 is sure to have none.
    if not all(options) or (not accepted and statuses != ["204"]):
        schema = None
    else:
        schema = schemas.standalone(options[0] if len(options) == 1 else {"anyOf": options})
    return Responses(schema, ", ".join(dict.fromkeys(accepted)), frozenset(binary))
