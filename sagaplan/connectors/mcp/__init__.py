"""Exposes an MCP server's tools as a toolbox."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

from mcp import types

from sagaplan.connectors.config import McpConfig, McpToolConfig
from sagaplan.connectors.declarations import config_location, matching, options_of, prefixed, settings_by_tool
from sagaplan.connectors.mcp.calls import RemoteTool, declare_compensation, declare_prepare
from sagaplan.connectors.mcp.results import ResultReader, without_secrets
from sagaplan.connectors.mcp.server import Server
from sagaplan.connectors.secrets import redact
from sagaplan.connectors.tables import BadConfig, read_table
from sagaplan.errors import SetupError, ToolDefinitionError, ToolError
from sagaplan.plan.policy import Effect
from sagaplan.tools.context import Context
from sagaplan.tools.options import AnyOptions, policy_of
from sagaplan.tools.tool import Tool
from sagaplan.tools.toolbox import Toolbox

__all__ = ["mcp_tools", "probe"]

_log = logging.getLogger("sagaplan.mcp")


def mcp_tools(name: str, **settings: Any) -> Toolbox:
    """Declare a server's tools as `name.tool`. The keywords are the keys of `[mcp.NAME]`.

    It blocks while it asks for the list of tools, and leaves nothing running.
    """
    location = config_location("mcp", name)
    config = read_table(McpConfig, settings, location)
    server = Server(name, config, location)
    try:
        server_tools = _discover(server, location)
    except SetupError as error:
        if config.required:
            raise
        _log.warning("%s Going on without its tools.", _printable(error.message))
        return Toolbox(name)
    tools = _declare(server, server_tools, config, location)
    tools.lifespan(server.keep_connected)
    return prefixed(name, tools)


def probe(name: str, config: McpConfig) -> list[str]:
    """Connect, check the settings against the server and return its tools' names, or raise SetupError."""
    return [tool.name for tool in mcp_tools(name, **{**dict(config), "required": True})]


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


def _discover(server: Server, location: str) -> list[types.Tool]:
    # A new thread can run its own event loop, whether or not the caller is already inside one.
    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(asyncio.run, server.list_tools()).result()
        except ToolError as error:
            raise SetupError(f"{error.message} Check [{location}].", code=error.code) from None


def _declare(server: Server, server_tools: list[types.Tool], config: McpConfig, location: str) -> Toolbox:
    names = [tool.name for tool in server_tools]
    included = set(names) if config.only is None else matching(config.only, names, f"{location}.only")
    reads = matching(config.read, names, f"{location}.read")
    settings = settings_by_tool(config.tools, names, McpToolConfig(), location)
    remotes = {
        tool.name: _remote_tool(
            server, tool, settings[tool.name], tool.name in reads, config.trust_annotations
        )
        for tool in server_tools
    }
    tools = Toolbox(server.name)
    for tool in server_tools:
        if tool.name not in included:
            continue
        tool_config, tool_location = settings[tool.name], f"{location}.tools.{tool.name}"
        try:
            declared = _add_tool(
                tools,
                remotes[tool.name],
                tool_config.description or redact(tool.description or ""),
                tool_config,
                tool_location,
            )
            if declared and tool_config.prepare:
                declare_prepare(declared, tool_config.prepare, remotes, f"{tool_location}.prepare")
            if declared and tool_config.compensate:
                declare_compensation(declared, tool_config.compensate, remotes, f"{tool_location}.compensate")
        except ToolDefinitionError as error:
            raise BadConfig(f"{tool_location}: {error}") from None
    return tools


def _remote_tool(
    server: Server, tool: types.Tool, tool_config: McpToolConfig, read: bool, trusted: bool
) -> RemoteTool:
    hints = (trusted and tool.annotations) or types.ToolAnnotations()
    return RemoteTool(
        server,
        tool.name,
        without_secrets(tool.input_schema),
        ResultReader(tool.output_schema, parse_json=tool_config.parse_json is not False),
        reads=read or bool(hints.read_only_hint),
        idempotent=bool(hints.idempotent_hint if tool_config.idempotent is None else tool_config.idempotent),
    )


def _add_tool(
    tools: Toolbox, remote: RemoteTool, description: str, tool_config: McpToolConfig, location: str
) -> Tool[..., Any] | None:
    async def call(*, _context: Context | None = None, **args: Any) -> Any:
        if _context is None:
            return await remote.call(args)
        # The server's parameters may have any name, even this one.
        shadowed = {name: value for name, value in _context.args.items() if name == "_context"}
        return await remote.call(args | shadowed, _context.idempotency_key)

    effect: Effect = "read" if remote.reads else "write"
    options = cast(AnyOptions, options_of(tool_config, location))
    if remote.idempotent and not remote.reads:
        options["idempotent"] = True
    # A mistake in the user's options raises here. Any error after this comes from the server's definition of
    # the tool, and only that tool is left out.
    policy_of(effect, options)
    try:
        return tools.add(
            remote.name,
            call,
            description=description,
            input_schema=remote.input_schema,
            output_schema=remote.output.schema,
            effect=effect,
            **options,
        )
    except ToolDefinitionError as error:
        _log.warning("Leaving out a tool of the MCP server %r. %s", tools.name, _printable(error.message))
        return None
