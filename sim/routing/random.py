"""Any target, with equal chances."""

from numpy.random import Generator

from sim.client.call import Call
from sim.routing.targets import Targets


class Random:
    def __init__(self, targets: Targets, rng: Generator) -> None:
        # Drawn per request, so that other settings, which change the order of sending, leave the choices alone.
        self._choices = rng.integers(len(targets.active_requests), size=len(targets.traffic)).data

    def choose(self, call: Call) -> int:
        return self._choices[call.request]
