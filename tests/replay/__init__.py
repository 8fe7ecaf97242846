"""Histories that today's workflow code must still replay. See docs/workflow-changes.md."""
