"""Fixtures that run plans."""
