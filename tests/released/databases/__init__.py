"""Databases that a release made, and what it read from them."""
