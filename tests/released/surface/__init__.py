"""Describing the public surface as facts, so that a release's can be compared with today's."""
