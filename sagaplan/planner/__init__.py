"""Turns a goal into a checked plan, and makes the other model calls of a run: replanning and tasks."""
