"""The `sagaplan` command."""

from sagaplan.cli.app import main

__all__ = ["main"]
