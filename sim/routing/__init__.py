"""Policies that pick a target for each request."""
