"""Logged request bodies, as native prompts. Of their text, only hashes and lengths are kept."""

from sim.traces.bodies.lines import recognises
from sim.traces.bodies.log import read

__all__ = ["read", "recognises"]
