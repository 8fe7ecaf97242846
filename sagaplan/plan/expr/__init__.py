"""Parses and evaluates expressions and conditions. The rest of sagaplan starts at `references`."""
