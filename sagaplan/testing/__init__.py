"""Helpers for testing your own tools, plans and compensations. The `saga` fixture gives a `Bench`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sagaplan.testing.bench import Bench
    from sagaplan.testing.model import Http, Says, ScriptedModel, tool_calls

__all__ = ["Bench", "Http", "Says", "ScriptedModel", "tool_calls"]

if not TYPE_CHECKING:
    # Loaded on first use, because pytest imports this package for its plugin in every project.
    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'sagaplan.testing' has no attribute {name!r}")
        return getattr(import_module(f"sagaplan.testing.{'bench' if name == 'Bench' else 'model'}"), name)
