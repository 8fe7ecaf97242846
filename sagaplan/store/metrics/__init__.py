"""Measurements, counters and statistics, all derived from the event log."""
