"""Any target, with equal chances."""

from numpy.random import Generator

from sim.client.call import Call
from sim.routing.targets import Targets
from sim.workload.draws import SPARE_LOTS


class Random:
    def __init__(self, targets: Targets, rng: Generator) -> None:
        # Drawn per request, so that other settings, which change the order of sending, leave the choices alone.
        self._choices: memoryview = rng.integers(
            len(targets.active_requests), size=len(targets.traffic) + SPARE_LOTS
        ).data

    def choose(self, call: Call) -> int:
        return self._choices[call.lot]
