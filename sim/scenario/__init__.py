"""Turns settings into objects, and runs them once."""
