"""Checked plans, run as sagas on Temporal."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sagaplan.errors import SagaplanError, ToolError
    from sagaplan.plan.model import Plan
    from sagaplan.plan.policy import Budget, Retry
    from sagaplan.starter import Client, Run
    from sagaplan.tools.context import Context
    from sagaplan.tools.files import File
    from sagaplan.tools.options import Approval, Breaker
    from sagaplan.tools.toolbox import Toolbox
    from sagaplan.worker import Worker, run

__all__ = [
    "Approval",
    "Breaker",
    "Budget",
    "Client",
    "Context",
    "File",
    "Plan",
    "Retry",
    "Run",
    "SagaplanError",
    "ToolError",
    "Toolbox",
    "Worker",
    "run",
]

# Loaded on first use, so that declaring tools and checking plans load neither Temporal nor SQLAlchemy.
_HOMES = {
    "Approval": "tools.options",
    "Breaker": "tools.options",
    "Budget": "plan.policy",
    "Client": "starter",
    "Context": "tools.context",
    "File": "tools.files",
    "Plan": "plan.model",
    "Retry": "plan.policy",
    "Run": "starter",
    "SagaplanError": "errors",
    "ToolError": "errors",
    "Toolbox": "tools.toolbox",
    "Worker": "worker",
    "run": "worker",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'sagaplan' has no attribute {name!r}")
        return getattr(import_module(f"sagaplan.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
