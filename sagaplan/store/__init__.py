"""The lasting record of runs, in SQL."""
