"""Calls one tool of an MCP server, and judges what its error says about its effect.

A call is retried if the server could not be reached or answered HTTP 429. It fails with no effect after
HTTP 401, 403 or 413, an unknown tool or invalid parameters. After `is_error`, a timeout or the server's
death, a read is retried and a write's outcome is unknown. The server gets only the arguments that the plan
gave, although an approver also sees the schema's defaults.
A refusal by HTTP status that has `Retry-After` is retried too.
"""

import re
from typing import Any

from mcp import types

from sagaplan.connectors.config import McpToolConfig
from sagaplan.connectors.declarations import OutcomeUnknown
from sagaplan.connectors.mcp.results import Results, error_text, without_secrets
from sagaplan.connectors.mcp.server import REFUSED, Server
from sagaplan.connectors.remote import RemoteTool, Unusable
from sagaplan.connectors.secrets import redact
from sagaplan.errors import ToolError
from sagaplan.plan.jsondata import shorten
from sagaplan.plan.schemas import schema_error


class McpTool(RemoteTool):
    returns: Results

    def __init__(
        self, server: Server, tool: types.Tool, config: McpToolConfig, read: bool, trusted: bool
    ) -> None:
        if tool.execution and tool.execution.task_support == "required":
            raise Unusable("it can only be called as an MCP task, which is not supported")
        self.input_schema = without_secrets(tool.input_schema)
        if fault := schema_error(self.input_schema):
            raise Unusable("its input schema is not valid JSON Schema", fault)
        hints = (trusted and tool.annotations) or types.ToolAnnotations()
        self.name = tool.name
        self.description = redact(tool.description or "")
        self.returns = Results(tool.name, tool.output_schema, parse_json=config.parse_json is not False)
        self.reads = read or bool(hints.read_only_hint)
        self.idempotent = bool(hints.idempotent_hint if config.idempotent is None else config.idempotent)
        self._server = server
        self._errors_have_no_effect = config.errors_have_no_effect

    async def call(self, args: dict[str, Any], key: str | None = None) -> Any:
        result = await self._server.call(self.name, args, key)
        if not result.is_error:
            return self.returns.read(result)
        text = error_text(result)
        message = f"{self._server.name}.{self.name} failed: {shorten(text, 2000)}"
        if self._says_unknown_tool(text):
            raise ToolError(message, REFUSED)
        if self.reads or self._errors_have_no_effect:
            raise ToolError(message, retry=self.reads)
        # MCP does not say whether a tool that failed had already changed something.
        raise OutcomeUnknown(message)

    def _says_unknown_tool(self, text: str) -> bool:
        """The official SDKs report this as the tool's own error. Only their exact words are believed."""
        name = f"""['"]?{re.escape(self.name)}['"]?"""
        words = (
            rf"(Error: )?(MCP error -3260[12]: )?(Unknown tool:? {name}|Tool {name} (not found|disabled))\.?"
        )
        return re.fullmatch(words, text.strip(), re.IGNORECASE) is not None
