"""Tools that make HTTP requests under one base URL."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from sagaplan.connectors.config import HttpConfig
from sagaplan.connectors.declarations import config_location, options_by_tool, prefixed
from sagaplan.connectors.http_bodies import Body, file_body, json_body, value_of, with_files
from sagaplan.connectors.http_service import Service, refuse_empty_lists
from sagaplan.connectors.openapi import operation_tools
from sagaplan.connectors.secrets import expand, expand_headers, redact
from sagaplan.connectors.tables import read_table
from sagaplan.plan.jsondata import shorten
from sagaplan.tools.context import Context
from sagaplan.tools.files import File
from sagaplan.tools.functions import Function
from sagaplan.tools.toolbox import Toolbox

_KEPT_HEADERS = ("content-type", "etag", "last-modified", "link", "location")

_Scalar = str | int | float | bool
_Path = Annotated[str, Field(description="Relative to the base URL, such as orders/17.")]
_Query = dict[str, _Scalar | list[_Scalar]] | None


class Response(BaseModel):
    status: int
    headers: dict[str, str]
    body: Any = Field(description="Parsed when it is JSON, a file when it is binary, and otherwise text.")


def http_tools(name: str, **settings: Any) -> Toolbox:
    """Declare `name.get`, `name.post` and so on, or with `openapi` a tool for each operation.

    The keywords are the keys of `[http.NAME]`.
    """
    location = config_location("http", name)
    config = read_table(HttpConfig, settings, location)
    service = Service(
        expand(config.base_url, f"{location}.base_url"),
        expand_headers(config.headers, f"{location}.headers"),
        config.max_bytes,
        f"{location}.base_url",
    )
    if config.openapi:
        return prefixed(name, operation_tools(name, config, service, location))
    options = options_by_tool(config.tools, [method.lower() for method in config.methods], location)
    tools = Toolbox(name)
    for tool, tool_options in options.items():
        function = _tool_function(service, tool.upper(), config.idempotency_header)
        function.__doc__ = f"Send a {tool.upper()} request to the {name} API. {config.description}".strip()
        (tools.read if tool == "get" else tools.write)(name=tool, **tool_options)(function)
    return prefixed(name, tools)


def _tool_function(service: Service, method: str, idempotency_header: str) -> Function:
    async def send(path: str, query: _Query, headers: dict[str, str], body: Body | None) -> Response:
        answer = await service.send(
            method,
            service.resolve(path, query),
            label=f"{method} {shorten(path, 200)}",
            reads=method == "GET",
            headers=headers,
            content=body.content if body else None,
            defaults={"Content-Type": body.media_type} if body and body.media_type else {},
        )
        kept = {name: redact(answer.headers[name]) for name in _KEPT_HEADERS if name in answer.headers}
        return Response(status=answer.status, headers=kept, body=value_of(answer))

    async def read(path: _Path, query: _Query = None) -> Response:
        return await send(path, query, {}, None)

    async def write(ctx: Context, path: _Path, query: _Query = None, body: Any = None) -> Response:
        refuse_empty_lists(query or {})
        return await send(path, query, {idempotency_header: ctx.idempotency_key}, await _body(body))

    return read if method == "GET" else write


async def _body(value: Any) -> Body | None:
    if isinstance(value, str):
        return Body(value.encode(), "")
    if isinstance(file := await with_files(value, depth=0), File):
        return file_body(file)
    return None if value is None else json_body(value)
