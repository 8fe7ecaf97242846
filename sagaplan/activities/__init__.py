"""The side of Temporal that does I/O."""
