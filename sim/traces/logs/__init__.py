"""Readers that turn logs with usage counters into a `UsageLog`."""
