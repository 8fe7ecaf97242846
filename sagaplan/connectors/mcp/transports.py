"""The transports to an MCP server: a program over stdio, or a URL over streamable HTTP."""

import json
import logging
import os
import signal
import sys
import threading
import uuid
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TextIO

import anyio
import httpx2
import psutil
from mcp import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from sagaplan.connectors.config import McpConfig
from sagaplan.connectors.secrets import expand, expand_headers, redact, redact_in_logs
from sagaplan.plan import limits

_log = logging.getLogger("sagaplan.mcp")
_CHILD_ID_VARIABLE = "SAGAPLAN_MCP_CHILD"

Streams = tuple[Any, Any]

CALL_FAILURES: ContextVar[list[httpx2.Response] | None] = ContextVar("call_failures", default=None)
"""Collects the HTTP errors that answer the current call, because the SDK drops their status and headers."""

redact_in_logs("httpx2", "mcp.client.stdio", "mcp.client.streamable_http")


class StdioTransport:
    def __init__(self, config: McpConfig, location: str) -> None:
        self._location = location
        self._command = os.path.expanduser(expand(config.command or "", f"{location}.command"))
        self._args = [expand(arg, f"{location}.args") for arg in config.args]
        self._env = {name: expand(value, f"{location}.env.{name}") for name, value in config.env.items()}
        self._cwd = config.cwd.expanduser().resolve()
        self._stderr_tail: deque[str] = deque(maxlen=3)

    def explain(self, error: BaseException) -> str:
        if isinstance(error, OSError) and error.strerror:
            if not self._cwd.is_dir():
                return f"its cwd, {self._cwd}, is not a folder"
            advice = "; put its arguments in args" if " " in self._command else ""
            return f"{self._command} cannot be started ({error.strerror}){advice}"
        return (
            f"{error}; its last output was: {' | '.join(self._stderr_tail)}"
            if self._stderr_tail
            else str(error)
        )

    @asynccontextmanager
    async def open(self, on_exit: Callable[[], None]) -> AsyncIterator[Streams]:
        """Start the program. `on_exit` is called when it stops, so that no write is sent to a dead pipe."""
        child_id, group = uuid.uuid4().hex, None
        parameters = StdioServerParameters(
            command=self._command,
            args=self._args,
            env={**self._env, _CHILD_ID_VARIABLE: child_id},
            cwd=self._cwd,
        )
        send, receive = anyio.create_memory_object_stream[SessionMessage | Exception]()

        async def relay(read: Any) -> None:
            nonlocal group
            has_spoken = False
            with send, suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
                async for message in read:
                    if not has_spoken:
                        # Just after its start, a program may not have shown its environment yet.
                        has_spoken, group = True, group or _find_child(child_id)
                    await send.send(message)
            on_exit()

        with send, receive, self._stderr() as stderr:
            try:
                async with (
                    stdio_client(parameters, stderr) as (read, write),
                    anyio.create_task_group() as tasks,
                ):
                    group = _find_child(child_id)
                    tasks.start_soon(relay, read)
                    yield receive, write
                    tasks.cancel_scope.cancel()
            finally:
                # The SDK kills a program's child processes only if the program itself refuses to exit.
                if group and sys.platform != "win32":
                    with suppress(OSError):
                        os.killpg(group, signal.SIGKILL)

    @contextmanager
    def _stderr(self) -> Iterator[TextIO]:
        """Yield a pipe for the program's standard error, whose lines are redacted and logged."""
        source, sink = os.pipe()
        self._stderr_tail.clear()

        def listen() -> None:
            with open(source, encoding="utf-8", errors="replace") as lines:
                for line in filter(None, map(str.strip, lines)):
                    self._stderr_tail.append(redacted := redact(line)[:300])
                    _log.debug("%s: %s", self._location, redacted)

        listener = threading.Thread(target=listen, name=f"{self._location} stderr", daemon=True)
        listener.start()
        try:
            with open(sink, "w") as stderr:
                yield stderr
        finally:
            # It ends at once, unless a process that left the group still holds the pipe.
            listener.join(1)


def _find_child(child_id: str) -> int | None:
    """Return the pid of the child process that was started with this id in its environment."""
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.environ().get(_CHILD_ID_VARIABLE) == child_id:
                return child.pid
    return None


class HttpTransport:
    def __init__(self, config: McpConfig, location: str) -> None:
        self._url = expand(config.url or "", f"{location}.url")
        self._headers = expand_headers(config.headers, f"{location}.headers")
        self._connect_timeout = config.connect_timeout
        self._status = 200
        self.last_headers = httpx2.Headers()

    def explain(self, error: BaseException) -> str:
        if isinstance(error.__cause__, httpx2.RequestError):
            return f"{self._url} cannot be reached ({error.__cause__})"
        return f"{self._url} answered HTTP {self._status} ({error})" if self._status >= 400 else str(error)

    @asynccontextmanager
    async def open(self, on_exit: Callable[[], None]) -> AsyncIterator[Streams]:
        self.last_headers = httpx2.Headers()

        async def record_status(response: httpx2.Response) -> None:
            if response.request.method != "POST":
                return
            self._status, self.last_headers = response.status_code, response.headers
            # The SDK sends each message in its sender's context, but a call may send other messages too.
            failures = CALL_FAILURES.get()
            if response.is_error and failures is not None and _is_tool_call(response.request):
                failures.append(response)

        client = httpx2.AsyncClient(
            headers=self._headers,
            # A call is bounded by its tool's timeout.
            timeout=httpx2.Timeout(self._connect_timeout, read=None),
            # This is shorter than servers' idle limits, because a write on a connection that is closing would
            # have an unknown outcome.
            limits=httpx2.Limits(keepalive_expiry=1),
            event_hooks={"response": [record_status]},
        )
        transport = streamable_http_client(
            self._url,
            http_client=client,
            keep_open_on_network_error=True,
            max_sse_event_size=limits.RESULT_BYTES,
        )
        async with client, transport as streams:
            yield streams


def _is_tool_call(request: httpx2.Request) -> bool:
    return bool(json.loads(request.read()).get("method") == "tools/call")
