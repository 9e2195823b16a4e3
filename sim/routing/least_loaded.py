"""The target with the fewest unfinished requests."""

from numpy.random import Generator

from sim.client.call import Call
from sim.routing.targets import Targets


def lightest(loads: list[int], previous: int) -> int:
    """The target with the least load. Ties take turns, or an idle fleet would use one cache only."""
    least = min(loads)
    later = loads[previous + 1 :]
    return previous + 1 + later.index(least) if least in later else loads.index(least)


class LeastLoaded:
    def __init__(self, targets: Targets, rng: Generator) -> None:
        self._loads = targets.active_requests
        self._previous = -1

    def choose(self, call: Call) -> int:
        self._previous = lightest(self._loads, self._previous)
        return self._previous
