"""Converts an MCP server's schemas and results into those of a tool.

A result is the structured content, without a `{"result": ...}` wrapper unless the value may be null. Files
and further text that come with it are listed in `_content`. A result that is not an object moves to
`result` to make room for files. If only text comes with such a result, the text is dropped with a warning.
"""

import base64
import json
import logging
import mimetypes
from typing import Any

from mcp import types

from sagaplan.connectors.secrets import redact
from sagaplan.plan.policy import Schema
from sagaplan.plan.schemas import SchemaMismatch, SchemaValidator, schema_error
from sagaplan.secrets.vault import Vault
from sagaplan.tools.files import File
from sagaplan.tools.signature import Returns

_log = logging.getLogger("sagaplan.mcp")
_CONTENT = "_content"


def without_secrets(schema: Any) -> Any:
    """Redact a schema.

    Servers copy their settings into descriptions and defaults, and schemas are shown to the model.
    """
    if isinstance(schema, list):
        return [without_secrets(inner) for inner in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: redact(inner)
        if key in ("description", "title") and isinstance(inner, str)
        else without_secrets(inner)
        for key, inner in schema.items()
        if not (key == "default" and isinstance(inner, str) and redact(inner) != inner)
    }


class _WithContent(dict[str, Any]):
    """Structured content, together with the content blocks that say more than it does."""

    def __init__(self, value: Any, content: list[Any]) -> None:
        super().__init__(_joined(value, content))
        self.value, self.content = value, content


def _joined(value: Any, content: list[Any]) -> dict[str, Any]:
    is_object = isinstance(value, dict) and _CONTENT not in value
    return (value if is_object else {"result": value}) | {_CONTENT: content}


class Results(Returns):
    """Converts the results of one tool."""

    def __init__(self, tool: str, schema: Schema | None, *, parse_json: bool) -> None:
        usable = None if schema is None or schema_error(schema) else without_secrets(schema)
        self._inner = usable and _unwrapped(usable)
        self._tool, self._parse_json = tool, parse_json
        super().__init__(schema=self._inner or usable)
        if self.schema and (fields := self.schema.get("properties")):
            self.schema = self.schema | {"properties": {_CONTENT: {"type": "array"}} | fields}

    def read(self, result: types.CallToolResult) -> Any:
        """Return the result's value. It is never None, which a compensation takes as an unknown outcome."""
        if (data := result.structured_content) is None:
            parts = [self._part(block) for block in result.content]
            if all(isinstance(part, str) for part in parts):
                return "\n".join(parts)
            return self._unwrap(parts[0] if len(parts) == 1 else parts)
        value = self._unwrap(data)
        more = [block for block in result.content if not _repeats(block, data)]
        if not more:
            return value
        if isinstance(value, dict) or not all(isinstance(block, types.TextContent) for block in more):
            return _WithContent(value, [self._part(block) for block in more])
        _log.warning(
            "%r returned text as well as a result that is not an object. Only the result is kept.", self._tool
        )
        return value

    def dump(self, value: Any, vault: Vault | None = None) -> Any:
        if isinstance(value, _WithContent):
            # The server's schema describes only the structured content.
            return _joined(super().dump(value.value, vault), Returns().dump(value.content))
        return super().dump(value, vault)

    def _unwrap(self, data: Any) -> Any:
        return data.get("result", data) if self._inner and isinstance(data, dict) else data

    def _part(self, block: types.ContentBlock) -> Any:
        whole = block.model_dump(mode="json", exclude_none=True)
        match block:
            case types.TextContent(text=text):
                return _parsed(text) if self._parse_json else text
            case types.ImageContent() | types.AudioContent():
                return _file(block.type, block.data, block.mime_type) or whole
            case types.EmbeddedResource(resource=types.BlobResourceContents() as resource):
                return _file("resource", resource.blob, resource.mime_type) or whole
            case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
                return text
            case _:
                return whole


def _repeats(block: types.ContentBlock, data: Any) -> bool:
    """Whether a block is only the structured content, a field of it or an item of that, written as text."""
    if not isinstance(block, types.TextContent):
        return False
    fields = [data, *(data.values() if isinstance(data, dict) else ())]
    copies = [*fields, *(item for field in fields if isinstance(field, list) for item in field)]
    if not block.text or block.text in copies:
        return True
    try:
        return json.loads(block.text) in copies
    except (ValueError, RecursionError):
        return False


def error_text(result: types.CallToolResult) -> str:
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    return redact("\n".join(texts) or "the server gave no reason")


def _unwrapped(schema: Schema) -> Schema | None:
    """Return the schema inside `{"result": ...}`, which servers wrap around text, numbers and lists."""
    fields = schema.get("properties", {})
    if (
        list(fields) != ["result"]
        or schema.get("required") != ["result"]
        or not isinstance(fields["result"], dict)
    ):
        return None
    text = json.dumps(schema)
    if '"#"' in text or '"#/properties' in text:
        return None
    inner = {key: schema[key] for key in ("$schema", "$defs", "definitions") if key in schema} | fields[
        "result"
    ]
    try:
        SchemaValidator(inner).validate(None)
    except SchemaMismatch:
        return dict(inner)
    return None


def _parsed(text: str) -> Any:
    try:
        return json.loads(text) if text.lstrip().startswith(("{", "[")) else text
    except (ValueError, RecursionError):
        return text


def _file(name: str, data: str, media_type: str | None) -> File | None:
    """None if the data is not base64."""
    try:
        content = base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        return None
    return File(name + (mimetypes.guess_extension(media_type or "") or ""), content, media_type)
