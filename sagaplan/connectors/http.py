"""Tools that make HTTP requests under one base URL."""

import json
import re
from typing import Annotated, Any
from urllib.parse import unquote

import httpx2
from pydantic import BaseModel, Field

from sagaplan.connectors.config import HttpConfig
from sagaplan.connectors.declarations import OutcomeUnknown, config_location, options_by_tool, prefixed
from sagaplan.connectors.secrets import expand, expand_headers, redact, redact_in_logs
from sagaplan.connectors.tables import BadConfig, read_table
from sagaplan.errors import ToolError
from sagaplan.plan.jsondata import shorten
from sagaplan.tools.context import Context
from sagaplan.tools.functions import Function
from sagaplan.tools.toolbox import Toolbox

_MAX_REDIRECTS = 5
_RETRYABLE_STATUSES = (408, 425, 429)
_KEPT_HEADERS = ("content-type", "etag", "last-modified", "link", "location")

_Scalar = str | int | float | bool
_Path = Annotated[str, Field(description="Relative to the base URL, such as orders/17.")]
_Query = dict[str, _Scalar | list[_Scalar]] | None

redact_in_logs("httpx2")


class Response(BaseModel):
    status: int
    headers: dict[str, str]
    body: Any = Field(description="Parsed when it is JSON, and otherwise text.")


def http_tools(name: str, **settings: Any) -> Toolbox:
    """Declare `name.get`, `name.post` and so on. The keywords are the keys of `[http.NAME]`."""
    location = config_location("http", name)
    config = read_table(HttpConfig, settings, location)
    service = _Service(config, location)
    options = options_by_tool(config.tools, [method.lower() for method in config.methods], location)
    tools = Toolbox(name)
    for tool, tool_options in options.items():
        function = _tool_function(service, tool.upper())
        function.__doc__ = f"Send a {tool.upper()} request to the {name} API. {config.description}".strip()
        (tools.read if tool == "get" else tools.write)(name=tool, **tool_options)(function)
    return prefixed(name, tools)


def _tool_function(service: "_Service", method: str) -> Function:
    async def read(path: _Path, query: _Query = None) -> Response:
        return await service.send(method, path, query)

    async def write(ctx: Context, path: _Path, query: _Query = None, body: Any = None) -> Response:
        return await service.send(method, path, query, body, ctx.idempotency_key)

    return read if method == "GET" else write


class _Service:
    def __init__(self, config: HttpConfig, location: str) -> None:
        self._config = config
        self._headers = expand_headers(config.headers, f"{location}.headers")
        try:
            self._base = httpx2.URL(expand(config.base_url, f"{location}.base_url").strip())
        except httpx2.InvalidURL:
            self._base = httpx2.URL()
        if self._base.scheme not in ("http", "https") or not self._base.host:
            raise BadConfig(f"{location}.base_url is not a URL. Give one such as https://api.example.com/v1")
        self._prefix = _path_of(self._base).rstrip("/") + "/"

    def _allows(self, url: httpx2.URL) -> bool:
        base, path = self._base, _path_of(url)
        # Servers differ in what they decode before they resolve `..`, so every encoding of it is refused.
        has_dot_dot = ".." in re.split(r"[/\\;\0\s]", unquote(unquote(unquote(path))))
        return (
            (url.scheme, url.host, url.port) == (base.scheme, base.host, base.port)
            and url.userinfo in (b"", base.userinfo)
            and f"{path}/".startswith(self._prefix)
            and not has_dot_dot
        )

    def _resolve_url(self, path: str, query: _Query) -> httpx2.URL:
        is_absolute = re.match(r"[a-zA-Z][\w+.-]*://|//", path)
        try:
            relative = self._prefix + path.lstrip("/") if path else _path_of(self._base)
            url = self._base.join(path if is_absolute else relative)
            if params := {**(query or {}), **self._base.params}:
                url = url.copy_merge_params(params)
        except (httpx2.InvalidURL, ValueError) as error:
            raise ToolError(redact(f"{path!r:.200} is not a path: {error}"), "INVALID_ARGUMENTS") from None
        if not self._allows(url):
            raise ToolError(f"{path!r:.200} is outside the base URL. Give a path under it.", "NOT_ALLOWED")
        return url

    async def send(
        self, method: str, path: str, query: _Query, body: Any = None, key: str | None = None
    ) -> Response:
        url, label = self._resolve_url(path, query), f"{method} {shorten(path, 200)}"
        headers = self._headers | ({self._config.idempotency_header: key} if key else {})
        content: dict[str, Any] = {"content" if isinstance(body, str) else "json": body}
        # Each call gets a new client, so that no cookie passes between runs and no write is sent on a stale
        # connection.
        async with httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(None, connect=10)) as client:
            try:
                for _ in range(_MAX_REDIRECTS + 1):
                    async with client.stream(method, url, **content) as response:
                        redirect = response.next_request
                        if not redirect or (method != "GET" and response.status_code not in (307, 308)):
                            return await self._read(response, label)
                    if not self._allows(url := redirect.url):
                        raise ToolError(f"{label} was redirected outside the base URL.", "NOT_ALLOWED")
            except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
                reason = str(error) or "timed out"
                raise ToolError(
                    redact(f"{label} could not connect: {reason}"), "HTTP_UNAVAILABLE", True
                ) from None
            except (httpx2.HTTPError, httpx2.InvalidURL) as error:
                raise OutcomeUnknown(redact(f"{label} got no usable answer: {error!r}")) from None
        raise ToolError(f"{label} was redirected more than {_MAX_REDIRECTS} times.", "HTTP_REDIRECTS")

    async def _read(self, response: httpx2.Response, label: str) -> Response:
        status, is_read, limit = (
            response.status_code,
            response.request.method == "GET",
            self._config.max_bytes,
        )
        data = bytearray()
        async for chunk in response.aiter_bytes():
            data += chunk
            if len(data) > limit:
                break
        text = data.decode(response.encoding or "utf-8", "replace").removeprefix("\ufeff")
        # A 303 means that a write is done. A 302 does not count, because it may lead to a login page.
        if not (response.is_success or status == 303):
            message = f"{label} answered {status} {response.reason_phrase}: {shorten(redact(text), 500)}"
            if is_read or response.is_client_error:
                raise ToolError(message, f"HTTP_{status}", status >= 500 or status in _RETRYABLE_STATUSES)
            raise OutcomeUnknown(message)
        if is_read and len(data) > limit:
            raise ToolError(f"{label} answered with over {limit:,} bytes. Ask for less.", "LIMIT")
        headers = {name: redact(response.headers[name]) for name in _KEPT_HEADERS if name in response.headers}
        body = None if len(data) > limit else _body(text, headers.get("content-type", ""))
        return Response(status=status, headers=headers, body=body)


def _path_of(url: httpx2.URL) -> str:
    return url.raw_path.decode().partition("?")[0]


def _body(text: str, media_type: str) -> Any:
    try:
        return json.loads(text) if "json" in media_type.lower() else text
    except (ValueError, RecursionError):
        return text
