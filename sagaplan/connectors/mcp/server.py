"""One MCP server: connecting on demand, again after a restart, and never sending a call twice."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, cast

import anyio
import httpx2
from mcp import Client, MCPError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.types import CallToolResult, Tool

from sagaplan.connectors.config import McpConfig
from sagaplan.connectors.declarations import OutcomeUnknown
from sagaplan.connectors.mcp.transports import Endpoint, Program
from sagaplan.connectors.secrets import hide
from sagaplan.errors import ToolError
from sagaplan.plan.durations import format_duration
from sagaplan.plan.jsondata import shorten

UNAVAILABLE = "MCP_UNAVAILABLE"


class _Connection:
    """The SDK's client must be entered and left by one task, so it has a task of its own."""

    def __init__(self, transport: Program | Endpoint, timeout: float) -> None:
        self.retired = False
        self.client: Client | None = None
        self.failure: BaseException = TimeoutError(f"it did not answer within {format_duration(timeout)}")
        self.settled = asyncio.Event()
        self._calls = 0
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + timeout)
        self.task = asyncio.create_task(self._hold(transport))

    async def _hold(self, transport: Program | Endpoint) -> None:
        try:
            with self._scope:
                async with AsyncExitStack() as stack:
                    self.client = await self._greet(transport, stack)
                    self._scope.deadline = float("inf")
                    self.settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self.failure = _first_cause(error)
        finally:
            self.retired, self.client = True, None
            self.settled.set()

    async def _greet(self, transport: Program | Endpoint, stack: AsyncExitStack) -> Client:
        def client(mode: str) -> Client:
            # Results are held to their schema by the toolbox. Another round would send a call again.
            return Client(
                transport.open(self.retire),
                mode=mode,
                validate_tool_results=False,
                input_required_max_rounds=0,
            )

        # Programs built on early SDKs crash when asked for their version, so the old handshake goes first.
        if isinstance(transport, Program):
            try:
                return await stack.enter_async_context(client("legacy"))
            except Exception as error:
                cause = _first_cause(error)
                if not isinstance(cause, MCPError) or isinstance(cause, ConnectionClosedError):
                    raise
        return await stack.enter_async_context(client("auto"))

    def retire(self) -> None:
        """Take no more calls, and close once those in flight have ended."""
        self.retired = True
        if not self._calls:
            self._scope.cancel()

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[None]:
        self._calls += 1
        try:
            await self.settled.wait()
            yield
        finally:
            self._calls -= 1
            if self.retired:
                self.retire()


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


@dataclass
class _Holding:
    holders: int = 0
    connections: list[_Connection] = field(default_factory=list)


class Server:
    def __init__(self, name: str, config: McpConfig, place: str) -> None:
        self.name = name
        self._transport = (Program if config.command else Endpoint)(config, place)
        self._patience = config.connect_timeout
        self._loops: dict[asyncio.AbstractEventLoop, _Holding] = {}

    @asynccontextmanager
    async def held(self) -> AsyncIterator[_Holding]:
        """Keep this loop's connection until the last holder leaves: a worker, or else the calls in flight."""
        loop = asyncio.get_running_loop()
        holding = self._loops.setdefault(loop, _Holding())
        holding.holders += 1
        try:
            yield holding
        finally:
            holding.holders -= 1
            if not holding.holders:
                del self._loops[loop]
                for connection in holding.connections:
                    connection.retire()
                await asyncio.shield(asyncio.gather(*(one.task for one in holding.connections)))

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Client]:
        async with self.held() as holding:
            holding.connections = [one for one in holding.connections if not one.task.done()]
            if not holding.connections or holding.connections[-1].retired:
                holding.connections.append(_Connection(self._transport, self._patience))
            connection = holding.connections[-1]
            async with connection.in_use():
                if connection.client is None:
                    raise self._unavailable(connection.failure)
                try:
                    yield connection.client
                except MCPError:
                    # Servers report a session that they have lost in many ways, and a new one costs little.
                    if isinstance(self._transport, Endpoint):
                        connection.retire()
                    raise

    def _unavailable(self, error: BaseException) -> ToolError:
        reason = self._transport.explain(error).rstrip(".")
        return ToolError(hide(f"The MCP server {self.name!r} is unavailable: {reason}."), UNAVAILABLE, True)

    async def list_tools(self) -> list[Tool]:
        try:
            async with self._connected() as client, asyncio.timeout(self._patience):
                return await _every_page(client)
        except TimeoutError:
            raise self._unavailable(TimeoutError("its list of tools did not end in time")) from None
        except (MCPError, ValueError) as error:
            raise self._unavailable(error) from None

    async def call(self, tool: str, args: dict[str, Any], key: str | None) -> CallToolResult:
        """Raise ToolError if the server surely did not take the call, and OutcomeUnknown if it may have."""
        meta = cast(Any, {"sagaplan/idempotency-key": key} if key else None)
        try:
            # A server that has restarted turns its old session away unread, so that was no sending.
            with suppress(SessionNotFoundError):
                async with self._connected() as client:
                    return await client.call_tool(tool, args, meta=meta)
            async with self._connected() as client:
                return await client.call_tool(tool, args, meta=meta)
        except ToolError:
            raise
        except Exception as error:
            if _never_arrived(error):
                raise self._unavailable(error) from None
            reason = shorten(hide(self._transport.explain(error)), 1000)
            raise OutcomeUnknown(f"{self.name}.{tool} gave no result: {reason}") from None


def _never_arrived(error: Exception) -> bool:
    refused = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
    # The same cause is given for failing to resume the answer to a call that did arrive.
    first_try = isinstance(error, ConnectionClosedError) and str(error).startswith("HTTP request failed")
    return isinstance(error, SessionNotFoundError) or (refused and first_try)


async def _every_page(client: Client) -> list[Tool]:
    tools: dict[str, Tool] = {}
    seen: set[str | None] = set()
    cursor = None
    while cursor not in seen:
        seen.add(cursor)
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        cursor = page.next_cursor or None
    return list(tools.values())
