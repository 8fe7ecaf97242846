"""A client for one MCP server. It connects on demand and after a restart, and never sends a call twice."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, cast

import anyio
import httpx2
from mcp import Client, MCPError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.types import INVALID_PARAMS, METHOD_NOT_FOUND, CallToolResult, Tool

from sagaplan.connectors.config import McpConfig
from sagaplan.connectors.declarations import OutcomeUnknown
from sagaplan.connectors.mcp.transports import CALL_FAILURES, HttpTransport, StdioTransport
from sagaplan.connectors.retry_after import capped_wait, refusal
from sagaplan.connectors.secrets import redact
from sagaplan.errors import SagaplanError, ToolError
from sagaplan.plan.durations import format_duration
from sagaplan.plan.jsondata import shorten

UNAVAILABLE = "MCP_UNAVAILABLE"
REFUSED = "MCP_REFUSED"

_REFUSING_STATUSES = (401, 403, 413, 429)


class _Connection:
    """One connection, with its own task because the SDK's client must be entered and exited by one task."""

    def __init__(self, transport: StdioTransport | HttpTransport, timeout: float) -> None:
        self.retired = False
        self.client: Client | None = None
        self.failure: BaseException = TimeoutError(f"it did not answer within {format_duration(timeout)}")
        self.ready = asyncio.Event()
        self._calls = 0
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + timeout)
        self.task = asyncio.create_task(self._run(transport))

    async def _run(self, transport: StdioTransport | HttpTransport) -> None:
        try:
            with self._scope:
                async with AsyncExitStack() as stack:
                    self.client = await self._handshake(transport, stack)
                    self._scope.deadline = float("inf")
                    self.ready.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self.failure = _first_cause(error)
        finally:
            self.retired, self.client = True, None
            self.ready.set()

    async def _handshake(self, transport: StdioTransport | HttpTransport, stack: AsyncExitStack) -> Client:
        def client(mode: str) -> Client:
            # The toolbox validates results against their schema. An extra round for input would send the call
            # again.
            return Client(
                transport.open(self.retire),
                mode=mode,
                validate_tool_results=False,
                input_required_max_rounds=0,
            )

        # Programs built on early SDKs crash when asked for their version, so the old handshake goes first.
        if isinstance(transport, StdioTransport):
            try:
                return await stack.enter_async_context(client("legacy"))
            except Exception as error:
                cause = _first_cause(error)
                if not isinstance(cause, MCPError) or isinstance(cause, ConnectionClosedError):
                    raise
        return await stack.enter_async_context(client("auto"))

    def retire(self) -> None:
        """Accept no more calls, and close once those in flight have ended."""
        self.retired = True
        if not self._calls:
            self._scope.cancel()

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[None]:
        self._calls += 1
        try:
            await self.ready.wait()
            yield
        finally:
            self._calls -= 1
            if self.retired:
                self.retire()


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


@dataclass
class _LoopState:
    """The connections of one event loop, and how many users keep them open."""

    users: int = 0
    connections: list[_Connection] = field(default_factory=list)


class Server:
    def __init__(self, name: str, config: McpConfig, location: str) -> None:
        self.name = name
        self._transport = (StdioTransport if config.command else HttpTransport)(config, location)
        self._connect_timeout = config.connect_timeout
        self._loops: dict[asyncio.AbstractEventLoop, _LoopState] = {}

    @asynccontextmanager
    async def keep_connected(self) -> AsyncIterator[_LoopState]:
        """Keep this event loop's connection open until its last user leaves.

        A user is a worker, or a call that is in flight.
        """
        loop = asyncio.get_running_loop()
        state = self._loops.setdefault(loop, _LoopState())
        state.users += 1
        try:
            yield state
        finally:
            state.users -= 1
            if not state.users:
                del self._loops[loop]
                for connection in state.connections:
                    connection.retire()
                await asyncio.shield(asyncio.gather(*(connection.task for connection in state.connections)))

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Client]:
        async with self.keep_connected() as state:
            state.connections = [connection for connection in state.connections if not connection.task.done()]
            if not state.connections or state.connections[-1].retired:
                state.connections.append(_Connection(self._transport, self._connect_timeout))
            connection = state.connections[-1]
            async with connection.in_use():
                if connection.client is None:
                    raise self._unavailable(connection.failure)
                try:
                    yield connection.client
                except MCPError:
                    # Servers report a lost session in many different ways, and a new session is cheap.
                    if isinstance(self._transport, HttpTransport):
                        connection.retire()
                    raise

    def _unavailable(self, error: BaseException) -> ToolError:
        reason = self._transport.explain(error).rstrip(".")
        message = redact(f"The MCP server {self.name!r} is unavailable: {reason}.")
        headers = (
            self._transport.last_headers if isinstance(self._transport, HttpTransport) else httpx2.Headers()
        )
        return refusal(message, UNAVAILABLE, headers, retry=True)

    async def list_tools(self) -> list[Tool]:
        try:
            async with self._connected() as client, asyncio.timeout(self._connect_timeout):
                return await _list_all_tools(client)
        except TimeoutError:
            raise self._unavailable(TimeoutError("it did not finish listing its tools in time")) from None
        except (MCPError, ValueError) as error:
            raise self._unavailable(error) from None

    async def call(self, tool: str, args: dict[str, Any], key: str | None) -> CallToolResult:
        """Call a tool.

        Raises ToolError if the server certainly did not run the tool, and OutcomeUnknown if it may have.
        """
        meta = cast(Any, {"sagaplan/idempotency-key": key} if key else None)
        failures: list[httpx2.Response] = []
        token = CALL_FAILURES.set(failures)
        try:
            # A server that has restarted rejects its old session without reading the call, so it is safe to
            # send the call again.
            with suppress(SessionNotFoundError):
                async with self._connected() as client:
                    return await client.call_tool(tool, args, meta=meta)
            async with self._connected() as client:
                return await client.call_tool(tool, args, meta=meta)
        except ToolError:
            raise
        except Exception as error:
            raise self._failure(f"{self.name}.{tool}", error, failures[-1] if failures else None) from None
        finally:
            CALL_FAILURES.reset(token)

    def _failure(self, label: str, error: Exception, response: httpx2.Response | None) -> SagaplanError:
        if _never_arrived(error):
            return self._unavailable(error)
        if response and (status := response.status_code) in _REFUSING_STATUSES:
            message = f"{label} was refused with HTTP {status} {response.reason_phrase}."
            return refusal(message, f"HTTP_{status}", response.headers, retry=status == 429)
        if _is_refusal(error):
            return ToolError(f"{label} was refused: {shorten(redact(str(error)), 1000)}", REFUSED)
        reason = shorten(redact(self._transport.explain(error)), 1000)
        return OutcomeUnknown(
            f"{label} gave no result: {reason}", capped_wait(response.headers if response else {})
        )


def _is_refusal(error: Exception) -> bool:
    """Whether the server says that it has no such tool, or that the arguments do not fit."""
    # Some servers use the same code for a result that does not fit its schema, after the tool has run.
    about_result = re.search(r"output (validation|schema)|structured content", str(error), re.IGNORECASE)
    return (
        isinstance(error, MCPError) and error.code in (METHOD_NOT_FOUND, INVALID_PARAMS) and not about_result
    )


def _never_arrived(error: Exception) -> bool:
    refused = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
    # The SDK gives the same cause when it fails to resume the response to a call that did arrive.
    first_try = isinstance(error, ConnectionClosedError) and str(error).startswith("HTTP request failed")
    return isinstance(error, SessionNotFoundError) or (refused and first_try)


async def _list_all_tools(client: Client) -> list[Tool]:
    tools: dict[str, Tool] = {}
    seen: set[str | None] = set()
    cursor = None
    while cursor not in seen:
        seen.add(cursor)
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        cursor = page.next_cursor or None
    return list(tools.values())
