"""Hosted providers: their caching rules, latency and prices."""
