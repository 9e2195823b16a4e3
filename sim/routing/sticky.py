"""One target for each session, as hashing its id would give."""

from numpy.random import Generator

from sim.client.call import Call
from sim.routing.targets import Targets


class Sticky:
    def __init__(self, targets: Targets, rng: Generator) -> None:
        keys = targets.traffic.affinity()
        self._choices: memoryview = rng.integers(len(targets.active_requests), size=keys.max() + 1)[keys].data

    def choose(self, call: Call) -> int:
        return self._choices[call.request]
