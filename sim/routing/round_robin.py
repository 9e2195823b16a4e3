"""Each target in turn."""

from itertools import cycle

from numpy.random import Generator

from sim.client.call import Call
from sim.routing.targets import Targets


class RoundRobin:
    def __init__(self, targets: Targets, rng: Generator) -> None:
        self._turns = cycle(range(len(targets.active_requests)))

    def choose(self, call: Call) -> int:
        return next(self._turns)
