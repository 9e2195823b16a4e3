"""What a router is, and what it may look at."""

from typing import Protocol

from sim.client.call import Call
from sim.workload.traffic import Traffic


class Targets(Protocol):
    """The workers or accounts that a router chooses among, numbered from 0."""

    traffic: Traffic
    active_requests: list[int]
    """For each target, the requests that were sent there and have not finished."""
    active_tokens: list[int]
    """The prompt tokens of those requests."""

    def cached_tokens(self, call: Call, target: int) -> int:
        """How much of the prompt the target could read now."""

    def warmer(self, call: Call, tokens: int) -> dict[int, int]:
        """The targets that could read more than `tokens` of the prompt, and how much."""


class Router(Protocol):
    """Built from the targets, a NumPy random generator, and the keys of its config."""

    def choose(self, call: Call) -> int: ...
