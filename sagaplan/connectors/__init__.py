"""Ready-made tools. Each function returns a Toolbox, to be merged with `Toolbox.include`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sagaplan.connectors.calculator import calculator_tools
    from sagaplan.connectors.files import file_tools
    from sagaplan.connectors.http import http_tools
    from sagaplan.connectors.knowledge import knowledge_tools
    from sagaplan.connectors.mcp import mcp_tools
    from sagaplan.connectors.sql import sql_tools

__all__ = ["calculator_tools", "file_tools", "http_tools", "knowledge_tools", "mcp_tools", "sql_tools"]

# Each module is imported on first use, so a project loads only the libraries of the connectors it uses.
_MODULES = {
    "calculator_tools": "calculator",
    "file_tools": "files",
    "http_tools": "http",
    "knowledge_tools": "knowledge",
    "mcp_tools": "mcp",
    "sql_tools": "sql",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
