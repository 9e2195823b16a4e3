"""Rebuilds the prefix tree of a log that has counters, but no content."""
