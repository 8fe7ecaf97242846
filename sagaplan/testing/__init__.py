"""Helpers for testing your own tools, plans and compensations."""

from sagaplan.testing.model import Http, Says, ScriptedModel, tool_calls

__all__ = ["Http", "Says", "ScriptedModel", "tool_calls"]
