"""Parses and evaluates references and conditions."""
