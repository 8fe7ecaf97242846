"""Sealing secrets, opening them for the tools that take them, and keeping their text out of messages."""
