"""Checked plans, run as sagas on Temporal."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sagaplan.engine.decisions import SignalResult
    from sagaplan.engine.events import Event, RunStatus
    from sagaplan.engine.machine import StepStatus
    from sagaplan.engine.values import Failure
    from sagaplan.errors import (
        BadInput,
        NotFound,
        Refused,
        SagaplanError,
        SetupError,
        ToolDefinitionError,
        ToolError,
    )
    from sagaplan.plan.check import Report
    from sagaplan.plan.model import Plan, Step
    from sagaplan.plan.policy import Actor, Budget, Retry
    from sagaplan.plan.problems import InvalidPlan, Problem
    from sagaplan.settings import Settings
    from sagaplan.starter import Client, Run, Schedule
    from sagaplan.store.views import (
        FailedAttempt,
        FailedItem,
        RequestView,
        RevisionView,
        RunSummary,
        RunView,
        ScheduleView,
        StepView,
        Usage,
    )
    from sagaplan.tools.context import Context
    from sagaplan.tools.files import File
    from sagaplan.tools.options import Approval, Breaker
    from sagaplan.tools.tool import Tool
    from sagaplan.tools.toolbox import Toolbox
    from sagaplan.worker import Worker, run

__all__ = [
    "Actor",
    "Approval",
    "BadInput",
    "Breaker",
    "Budget",
    "Client",
    "Context",
    "Event",
    "FailedAttempt",
    "FailedItem",
    "Failure",
    "File",
    "InvalidPlan",
    "NotFound",
    "Plan",
    "Problem",
    "Refused",
    "Report",
    "RequestView",
    "Retry",
    "RevisionView",
    "Run",
    "RunStatus",
    "RunSummary",
    "RunView",
    "SagaplanError",
    "Schedule",
    "ScheduleView",
    "Settings",
    "SetupError",
    "SignalResult",
    "Step",
    "StepStatus",
    "StepView",
    "Tool",
    "ToolDefinitionError",
    "ToolError",
    "Toolbox",
    "Usage",
    "Worker",
    "run",
]

# Loaded on first use, so that declaring tools and checking plans load neither Temporal nor SQLAlchemy.
_HOMES = {
    "Actor": "plan.policy",
    "Approval": "tools.options",
    "BadInput": "errors",
    "Breaker": "tools.options",
    "Budget": "plan.policy",
    "Client": "starter",
    "Context": "tools.context",
    "Event": "engine.events",
    "FailedAttempt": "store.views",
    "FailedItem": "store.views",
    "Failure": "engine.values",
    "File": "tools.files",
    "InvalidPlan": "plan.problems",
    "NotFound": "errors",
    "Plan": "plan.model",
    "Problem": "plan.problems",
    "Refused": "errors",
    "Report": "plan.check",
    "RequestView": "store.views",
    "Retry": "plan.policy",
    "RevisionView": "store.views",
    "Run": "starter",
    "RunStatus": "engine.events",
    "RunSummary": "store.views",
    "RunView": "store.views",
    "SagaplanError": "errors",
    "Schedule": "starter",
    "ScheduleView": "store.views",
    "Settings": "settings",
    "SetupError": "errors",
    "SignalResult": "engine.decisions",
    "Step": "plan.model",
    "StepStatus": "engine.machine",
    "StepView": "store.views",
    "Tool": "tools.tool",
    "ToolDefinitionError": "errors",
    "ToolError": "errors",
    "Toolbox": "tools.toolbox",
    "Usage": "store.views",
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
