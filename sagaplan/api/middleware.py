"""Browser security for every request: the origin check and the response headers."""

import re

from fastapi import Request
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sagaplan.api import callbacks, problems
from sagaplan.api.service import Service
from sagaplan.errors import Refused, SagaplanError

_LOOPBACK = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def _is_foreign(headers: Headers) -> bool:
    """Return whether the host is not loopback or the origin differs from it, even if only in its port."""
    host = headers.get("host", "")
    return not _LOOPBACK.fullmatch(host) or headers.get("origin", f"http://{host}") != f"http://{host}"


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        app = self._app
        try:
            # A browser never sends a token automatically, so once tokens are required another site can do
            # nothing. Nor can it guess a callback's address.
            guarded = not scope["path"].startswith(callbacks.PREFIX)
            if guarded and _is_foreign(Headers(scope=scope)) and await self._service.allows_anonymous():
                raise Refused(
                    "With no tokens, the server answers only at a loopback address and only to its own page. "
                    "To open it to others: sagaplan token add NAME",
                    code="FOREIGN_ORIGIN",
                )
        except SagaplanError as error:
            app = await problems.respond(Request(scope), error)
        await app(scope, receive, send_with_headers)
