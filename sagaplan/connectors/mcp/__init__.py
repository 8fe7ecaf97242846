"""An MCP server's tools as a toolbox."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

from mcp import types

from sagaplan.connectors.config import McpConfig, McpToolConfig
from sagaplan.connectors.declarations import matching, options_of, place_of, prefixed, settings_by_tool
from sagaplan.connectors.mcp.calls import Remote, declare_compensation, declare_prepare
from sagaplan.connectors.mcp.results import Output, without_secrets
from sagaplan.connectors.mcp.server import Server
from sagaplan.connectors.secrets import hide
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
    place = place_of("mcp", name)
    config = read_table(McpConfig, settings, place)
    server = Server(name, config, place)
    try:
        offered = _discover(server, place)
    except SetupError as error:
        if config.required:
            raise
        _log.warning("%s Going on without its tools.", _printable(error.message))
        return Toolbox(name)
    tools = _declare(server, offered, config, place)
    tools.lifespan(server.held)
    return prefixed(name, tools)


def probe(name: str, config: McpConfig) -> list[str]:
    """Connect, test the settings against the server and return its tools' names, or raise SetupError."""
    return [tool.name for tool in mcp_tools(name, **{**dict(config), "required": True})]


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _discover(server: Server, place: str) -> list[types.Tool]:
    # A thread has a loop of its own, whether or not the caller is inside one.
    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(asyncio.run, server.list_tools()).result()
        except ToolError as error:
            raise SetupError(f"{error.message} Check [{place}].", code=error.code) from None


def _declare(server: Server, offered: list[types.Tool], config: McpConfig, place: str) -> Toolbox:
    names = [tool.name for tool in offered]
    shown = set(names) if config.only is None else matching(config.only, names, f"{place}.only")
    reads = matching(config.read, names, f"{place}.read")
    settings = settings_by_tool(config.tools, names, McpToolConfig(), place)
    remotes = {
        tool.name: _remote(server, tool, settings[tool.name], tool.name in reads, config.trust_annotations)
        for tool in offered
    }
    tools = Toolbox(server.name)
    for tool in offered:
        if tool.name not in shown:
            continue
        own, here = settings[tool.name], f"{place}.tools.{tool.name}"
        try:
            declared = _add(
                tools, remotes[tool.name], own.description or hide(tool.description or ""), own, here
            )
            if declared and own.prepare:
                declare_prepare(declared, own.prepare, remotes, f"{here}.prepare")
            if declared and own.compensate:
                declare_compensation(declared, own.compensate, remotes, f"{here}.compensate")
        except ToolDefinitionError as error:
            raise BadConfig(f"{here}: {error}") from None
    return tools


def _remote(server: Server, tool: types.Tool, own: McpToolConfig, read: bool, trusted: bool) -> Remote:
    hints = (trusted and tool.annotations) or types.ToolAnnotations()
    return Remote(
        server,
        tool.name,
        without_secrets(tool.input_schema),
        Output(tool.output_schema, parse_json=own.parse_json is not False),
        reads=read or bool(hints.read_only_hint),
        idempotent=bool(hints.idempotent_hint if own.idempotent is None else own.idempotent),
    )


def _add(
    tools: Toolbox, remote: Remote, description: str, own: McpToolConfig, place: str
) -> Tool[..., Any] | None:
    # The arguments are taken from the context, so the server's may have any name, even this parameter's.
    async def call(*, _context: Context | None = None, **args: Any) -> Any:
        return await (remote.call(_context.args, _context.idempotency_key) if _context else remote.call(args))

    effect: Effect = "read" if remote.reads else "write"
    options = cast(AnyOptions, options_of(own, place))
    if remote.idempotent and not remote.reads:
        options["idempotent"] = True
    # The user's slips are errors. What is refused after this is the server's fault, and costs one tool.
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
