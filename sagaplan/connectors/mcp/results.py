"""Converts an MCP server's schemas and results into those of a tool."""

import base64
import json
import mimetypes
from typing import Any

from mcp import types

from sagaplan.connectors.secrets import redact
from sagaplan.plan.policy import Schema
from sagaplan.plan.schemas import SchemaMismatch, SchemaValidator, schema_error
from sagaplan.tools.files import File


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


class ResultReader:
    """Converts the results of one tool."""

    def __init__(self, schema: Schema | None, *, parse_json: bool) -> None:
        usable = None if schema is None or schema_error(schema) else without_secrets(schema)
        self._inner = usable and _unwrapped(usable)
        self._parse_json = parse_json
        self.schema: Schema | None = self._inner or usable

    def read(self, result: types.CallToolResult) -> Any:
        """Return the result's value. It is never None, which a compensation takes as an unknown outcome."""
        data = result.structured_content
        if data is None:
            parts = [self._part(block) for block in result.content]
            if all(isinstance(part, str) for part in parts):
                return "\n".join(parts)
            data = parts[0] if len(parts) == 1 else parts
        return data.get("result", data) if self._inner and isinstance(data, dict) else data

    def _part(self, block: types.ContentBlock) -> Any:
        match block:
            case types.TextContent(text=text):
                return _parsed(text) if self._parse_json else text
            case types.ImageContent() | types.AudioContent():
                return _file(block.type, block.data, block.mime_type)
            case types.EmbeddedResource(resource=types.BlobResourceContents() as resource):
                return _file("resource", resource.blob, resource.mime_type)
            case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
                return text
            case _:
                return block.model_dump(mode="json", exclude_none=True)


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


def _file(name: str, data: str, media_type: str | None) -> File:
    return File(
        name + (mimetypes.guess_extension(media_type or "") or ""), base64.b64decode(data), media_type
    )
