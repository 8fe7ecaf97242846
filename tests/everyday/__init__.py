"""Everyday work, from short plan files to its effects on services that the tests start."""
