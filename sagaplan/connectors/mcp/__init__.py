"""Exposes an MCP server's tools as a toolbox."""

import logging
from typing import Any

from mcp import types

from sagaplan.connectors.config import McpConfig, McpToolConfig
from sagaplan.connectors.declarations import (
    config_location,
    matching,
    prefixed,
    printable,
    settings_by_tool,
    wait_for,
)
from sagaplan.connectors.mcp.calls import McpTool
from sagaplan.connectors.mcp.server import Server
from sagaplan.connectors.remote import RemoteToolbox, Unusable
from sagaplan.connectors.tables import read_table
from sagaplan.errors import SetupError, ToolError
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
        _log.warning("%s Going on without its tools.", printable(error.message))
        return Toolbox(name)
    tools = _declare(server, server_tools, config, location)
    tools.lifespan(server.keep_connected)
    return prefixed(name, tools)


def probe(name: str, config: McpConfig) -> list[str]:
    """Connect, check the settings against the server and return its tools' names, or raise SetupError."""
    return [tool.name for tool in mcp_tools(name, **{**dict(config), "required": True})]


def _discover(server: Server, location: str) -> list[types.Tool]:
    try:
        return wait_for(server.list_tools())
    except ToolError as error:
        raise SetupError(f"{error.message} Check [{location}].", code=error.code) from None


def _declare(server: Server, server_tools: list[types.Tool], config: McpConfig, location: str) -> Toolbox:
    offered = {tool.name: tool for tool in server_tools}
    included = set(offered) if config.only is None else matching(config.only, offered, f"{location}.only")
    reads = matching(config.read, offered, f"{location}.read")
    defaults = McpToolConfig(errors_have_no_effect=config.errors_have_no_effect)
    settings = settings_by_tool(config.tools, offered, defaults, location)

    def find(name: str) -> McpTool:
        return McpTool(server, offered[name], settings[name], name in reads, config.trust_annotations)

    # Settings that release 0.1.0 loaded must still load.
    tools = RemoteToolbox(server.name, offered, find, strict=False)
    for name in filter(included.__contains__, offered):
        try:
            tools.declare(name, settings[name], f"{location}.tools.{name}")
        except Unusable as error:
            _log.warning("Leaving out %r of [%s], because %s.", name, location, printable(str(error)))
    return tools
