"""Makes a typed tool of each operation in an OpenAPI document."""

import logging

from sagaplan.connectors.config import HttpConfig, RemoteToolConfig
from sagaplan.connectors.declarations import matching, printable, settings_by_tool
from sagaplan.connectors.http_service import Service
from sagaplan.connectors.openapi.calls import Api, OperationTool
from sagaplan.connectors.openapi.document import load_document
from sagaplan.connectors.openapi.operations import SAFE_METHODS, operations_of
from sagaplan.connectors.remote import RemoteToolbox, Unusable
from sagaplan.tools.toolbox import Toolbox

_log = logging.getLogger("sagaplan.openapi")


def operation_tools(name: str, config: HttpConfig, service: Service, location: str) -> Toolbox:
    """Declare the chosen operations. Only they, and those that they call, have their schemas read."""
    assert config.openapi
    document = load_document(config.openapi, service, f"{location}.openapi")
    operations, unreadable = operations_of(document)
    included = (
        set(operations) if config.only is None else matching(config.only, operations, f"{location}.only")
    )
    reads = matching(config.read, operations, f"{location}.read")
    settings = settings_by_tool(config.tools, operations, RemoteToolConfig(), location)
    api = Api(document, service, config)

    def find(tool: str) -> OperationTool:
        return OperationTool(api, tool, operations[tool], tool in reads, bool(settings[tool].idempotent))

    def leave_out(what: str, error: Unusable) -> None:
        message = "Leaving out %r of [%s], because %s."
        _log.warning(message, what, location, printable(str(error)), extra={"reason": error.reason})

    tools = RemoteToolbox(name, operations, find, strict=True)
    for tool, operation in operations.items():
        # The other safe methods go with GET.
        method = "GET" if operation.method in SAFE_METHODS else operation.method
        if tool in included and method in (*config.methods, "TRACE"):
            try:
                tools.declare(tool, settings[tool], f"{location}.tools.{tool}")
            except Unusable as error:
                leave_out(tool, error)
    for path, fault in unreadable.items() if config.only is None else ():
        leave_out(path, fault)
    return tools
