"""Sends requests under one base URL, and judges what each failure says about the request's effect.

A read follows redirects. A write follows 307 and 308, is done at 303, and has an unknown outcome at 301 and
302. `Retry-After` is the shortest pause before the next attempt, and one of over a day ends the retries.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import httpx2

from sagaplan.connectors.declarations import OutcomeUnknown
from sagaplan.connectors.retry_after import capped_wait, refusal
from sagaplan.connectors.secrets import redact, redact_in_logs
from sagaplan.connectors.tables import BadConfig
from sagaplan.errors import SagaplanError, ToolError
from sagaplan.plan.jsondata import shorten

_MAX_REDIRECTS = 5
_RETRYABLE_STATUSES = (408, 425, 429)
_ERROR_BYTES = 1 << 16

redact_in_logs("httpx2")


@dataclass(frozen=True)
class Answer:
    status: int
    headers: httpx2.Headers
    url: httpx2.URL
    charset: str | None
    content: bytes | None
    """None if a write's answer was over the limit."""


def has_dot_dot(path: str) -> bool:
    """Servers differ in what they decode before they resolve `..`, so every encoding of it counts."""
    return ".." in re.split(r"[/\\;\0\s]", unquote(unquote(unquote(path))))


def parse_url(text: str, location: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL):
        if (url := httpx2.URL(text.strip())).scheme in ("http", "https") and url.host:
            return url
    raise BadConfig(f"{location} is not a URL. Give one such as https://api.example.com/v1")


def refuse_empty_lists(query: Mapping[str, Any]) -> None:
    """For a write. A URL cannot say that a list is empty, and a missing filter often means "all"."""
    for name in (name for name, value in query.items() if value in ([], {})):
        raise ToolError(
            f"The query parameter {name!r:.80} is empty, so the write would be sent without it. "
            "Give it a value, or skip the step with `when`.",
            "INVALID_ARGUMENTS",
        )


class Service:
    def __init__(self, base_url: str, headers: Mapping[str, str], max_bytes: int, location: str) -> None:
        self.base = parse_url(base_url, location)
        self.headers = httpx2.Headers(headers)
        self._max_bytes = max_bytes
        self._prefix = _path_of(self.base).rstrip("/") + "/"

    def has_origin_of(self, url: httpx2.URL) -> bool:
        return (url.scheme, url.host, url.port) == (self.base.scheme, self.base.host, self.base.port)

    def _allows(self, url: httpx2.URL) -> bool:
        path = _path_of(url)
        return (
            self.has_origin_of(url)
            and url.userinfo in (b"", self.base.userinfo)
            and f"{path}/".startswith(self._prefix)
            and not has_dot_dot(path)
        )

    def resolve(self, path: str, query: Mapping[str, Any] | None) -> httpx2.URL:
        """Return the URL for a path that a plan gave, which may be a full URL."""
        is_absolute = re.match(r"[a-zA-Z][\w+.-]*://|//", path)
        if "#" in path and not is_absolute:
            raise ToolError(f"{path!r:.200} would be cut at its #. Write that as %23.", "INVALID_ARGUMENTS")
        try:
            relative = self._prefix + path.lstrip("/") if path else _path_of(self.base)
            url = self.base.join(path if is_absolute else relative)
            if params := {**(query or {}), **self.base.params}:
                url = url.copy_merge_params(params)
        except (httpx2.InvalidURL, ValueError) as error:
            raise ToolError(redact(f"{path!r:.200} is not a path: {error}"), "INVALID_ARGUMENTS") from None
        if not self._allows(url):
            raise ToolError(f"{path!r:.200} is outside the base URL. Give a path under it.", "NOT_ALLOWED")
        return url

    def append(self, path: str, query: list[str]) -> httpx2.URL:
        """Return the base URL followed by a path and by parts of a query, all of which are encoded."""
        joined = "&".join(filter(None, [*query, self.base.query.decode()]))
        target = self._prefix + path.removeprefix("/") + (joined and f"?{joined}")
        try:
            return self.base.copy_with(raw_path=target.encode())
        except httpx2.InvalidURL as error:
            raise ToolError(
                redact(f"The arguments do not form a valid URL: {error}"), "INVALID_ARGUMENTS"
            ) from None

    async def send(
        self,
        method: str,
        url: httpx2.URL,
        *,
        label: str,
        reads: bool,
        headers: Mapping[str, str] | None = None,
        defaults: Mapping[str, str] | None = None,
        content: bytes | None = None,
    ) -> Answer:
        """Send a request. `headers` replace the configured ones, and those replace `defaults`.

        Raises ToolError if it certainly had no effect, and OutcomeUnknown if it may have had one.
        """
        sent = httpx2.Headers(defaults)
        sent.update(self.headers)
        sent.update(headers)
        # Each call gets a new client, so that no cookie passes between runs and no write is sent on a stale
        # connection.
        async with httpx2.AsyncClient(headers=sent, timeout=httpx2.Timeout(None, connect=10)) as client:
            try:
                for redirects in range(_MAX_REDIRECTS + 1):
                    if not self._allows(url):
                        went = "was redirected" if redirects else "leads"
                        raise ToolError(f"{label} {went} outside the base URL.", "NOT_ALLOWED")
                    async with client.stream(method, url, content=content) as response:
                        redirect = response.next_request
                        if not redirect or not (reads or response.status_code in (307, 308)):
                            return await self._read(response, label, reads)
                    url = redirect.url
                    if redirect.method != method:
                        method, content = redirect.method, None
            except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
                reason = str(error) or "timed out"
                raise ToolError(
                    redact(f"{label} could not connect: {reason}"), "HTTP_UNAVAILABLE", True
                ) from None
            except (httpx2.HTTPError, httpx2.InvalidURL) as error:
                raise OutcomeUnknown(redact(f"{label} got no usable answer: {error!r}")) from None
        raise ToolError(f"{label} was redirected more than {_MAX_REDIRECTS} times.", "HTTP_REDIRECTS")

    async def _read(self, response: httpx2.Response, label: str, reads: bool) -> Answer:
        # A 303 means that a write is done. A 302 does not count, because it may lead to a login page.
        if not (response.is_success or response.status_code == 303):
            raise await _failure(response, label, reads)
        data = await _content(response, self._max_bytes)
        is_whole = len(data) <= self._max_bytes
        if reads and not is_whole:
            raise ToolError(f"{label} answered with over {self._max_bytes:,} bytes. Ask for less.", "LIMIT")
        return Answer(
            response.status_code,
            response.headers,
            response.url,
            response.charset_encoding,
            data if is_whole else None,
        )


async def _failure(response: httpx2.Response, label: str, reads: bool) -> SagaplanError:
    status, text = response.status_code, ""
    # The status stands even if the explanation is cut off.
    with suppress(httpx2.HTTPError):
        text = (await _content(response, _ERROR_BYTES)).decode(response.encoding or "utf-8", "replace")
    message = f"{label} answered {status} {response.reason_phrase}: {shorten(redact(text), 500)}"
    if reads or response.is_client_error:
        retry = status >= 500 or status in _RETRYABLE_STATUSES
        return refusal(message, f"HTTP_{status}", response.headers, retry=retry)
    return OutcomeUnknown(message, capped_wait(response.headers))


async def _content(response: httpx2.Response, limit: int) -> bytes:
    """Read the body, and stop once it is over the limit."""
    data = bytearray()
    async for chunk in response.aiter_bytes():
        data += chunk
        if len(data) > limit:
            break
    return bytes(data)


def _path_of(url: httpx2.URL) -> str:
    return url.raw_path.decode().partition("?")[0]
