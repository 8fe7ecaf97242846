"""Runs the API on a port, and stops it cleanly.

Stopping ends open streams at once, and gives other requests five seconds.
"""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from ipaddress import ip_address
from pathlib import Path

import uvicorn
from fastapi import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sagaplan.api import problems
from sagaplan.api.app import build
from sagaplan.api.callbacks import hide_tokens
from sagaplan.api.queued import launching_queued_runs
from sagaplan.api.service import ApiSettings, Service
from sagaplan.client.session import Session
from sagaplan.errors import SetupError
from sagaplan.settings import Settings
from sagaplan.store import tokens
from sagaplan.store.core import Store
from sagaplan.temporal.connection import Unreachable
from sagaplan.tools.toolbox import Toolbox

log = logging.getLogger("sagaplan.api")

_GRACE_SECONDS = 5


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        # Uvicorn would raise the signal again as it exits, which would kill a worker that has calls to
        # finish.
        yield


@contextmanager
def _binding(host: str, port: int) -> Iterator[None]:
    """Turn a failure to resolve or bind the address into a `SetupError`."""
    try:
        yield
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        reason = os.strerror(number) if number > 0 else "no such host"
        raise SetupError(
            f"Cannot listen on {host!r}, port {port}: {reason}. Choose another --host or --port.",
            code="CANNOT_LISTEN",
        ) from None


@asynccontextmanager
async def serving(
    settings: Settings,
    tools: Toolbox | None,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    local_roles: Sequence[str] = (),
    playbooks: Path | None = None,
    only_mcp: bool = False,
) -> AsyncIterator[str]:
    """Serve the API and the page, or else MCP, for as long as the block lasts. Yields the address."""
    options, roles = ApiSettings.load(), tuple(tokens.checked_roles(local_roles))
    with _binding(host, port):
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    loopback = ip_address(address[0]).is_loopback and not only_mcp
    async with AsyncExitStack() as stack:
        session = Session(settings, await Store.open(settings), options.max_open_runs)
        stack.push_async_callback(session.close)
        if not loopback and all(token.revoked_at for token in await session.store.read(tokens.listed)):
            raise SetupError(_no_tokens(host, only_mcp), code="NO_TOKENS")
        with _binding(host, port):
            listener = stack.enter_context(socket.create_server(address, family=family, backlog=1024))
        try:
            await session.temporal()
        except Unreachable as error:
            log.warning("Runs can be read, but not started or controlled. %s", error.message)
        service = Service(session, tools, options, loopback, roles, playbooks)
        await stack.enter_async_context(launching_queued_runs(session))
        app = await stack.enter_async_context(_mcp_app(service)) if only_mcp else build(service)
        await stack.enter_async_context(_running(app, service, listener))
        yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


def _no_tokens(host: str, only_mcp: bool) -> str:
    if only_mcp:
        return "MCP over HTTP needs a token, and there is none. Make one with: sagaplan token add NAME"
    return (
        f"There are no tokens, so anyone who can reach {host} could run and approve anything. "
        "Make one first: sagaplan token add NAME --role admin"
    )


def _mcp_app(service: Service) -> AbstractAsyncContextManager[ASGIApp]:
    # Imported here because the MCP library is slow to load.
    from sagaplan.api.mcp_server import http_app

    return http_app(service)


def _answering_when_cut_off(app: ASGIApp) -> ASGIApp:
    """Uvicorn cancels the requests that outlast its grace, and would answer 500 and log a traceback."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        begun = False

        async def sending(message: Message) -> None:
            nonlocal begun
            begun = True
            await send(message)

        try:
            await app(scope, receive, sending)
        except asyncio.CancelledError:
            if not begun:
                error = SetupError(
                    "The server stopped before it could answer a request.", code="SERVER_STOPPING"
                )
                await (await problems.respond(Request(scope), error))(scope, receive, send)

    return answer


@asynccontextmanager
async def _running(app: ASGIApp, service: Service, listener: socket.socket) -> AsyncIterator[None]:
    config = uvicorn.Config(
        _answering_when_cut_off(app),
        log_config=None,
        # An open page polls every few seconds, so the access log would drown out all other lines.
        log_level="info" if log.isEnabledFor(logging.DEBUG) else "warning",
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    logging.getLogger("uvicorn.access").addFilter(hide_tokens)
    server = _Server(config)
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        service.stopping.set()
        server.should_exit = True
        await task
