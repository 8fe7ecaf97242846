"""Reaching Temporal: an outside cluster, or the embedded server of one home."""
