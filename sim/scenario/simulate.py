"""One simulation: traffic, through a client and a back end, into a table."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import polars as pl
import simpy

from sim.catalogue import Catalogue
from sim.client.call import BackEnd, Done
from sim.client.client import Client
from sim.errors import InputError
from sim.results.ledger import Ledger, request_table
from sim.results.summary import Summary, summarise
from sim.scenario.models import choose_models
from sim.scenario.settings import Settings
from sim.workload.draws import Streams
from sim.workload.traffic import Labels, Traffic
from sim.workload.tree import PrefixTree


class Venue(Protocol):
    """Where the traffic is served, and how that is paid for."""

    ignores: tuple[str, ...]
    """The settings that have no effect here."""
    notes: list[str]

    @property
    def drew_lots(self) -> bool:
        """Whether the simulation used random numbers."""

    def back_end(self, env: simpy.Environment, tree: PrefixTree, done: Done) -> BackEnd: ...

    def bill(self, calls: pl.DataFrame, tree: PrefixTree) -> tuple[pl.DataFrame, Summary]:
        """The calls with their costs, and any figures that are not sums over them."""


@dataclass(frozen=True)
class Outcome:
    requests: pl.DataFrame
    summary: Summary
    assumptions: list[str]


class Scenario:
    """Checks the settings against the traffic when it is made, and runs once."""

    def __init__(self, settings: Settings, traffic: Traffic, streams: Streams) -> None:
        self._settings, self._traffic = settings, traffic
        self._notes = list(traffic.notes)
        catalogue = Catalogue(settings.config_dir)
        self.models = choose_models(settings, traffic, catalogue, self._notes)
        self.venue = _venue(settings, traffic, self.models, catalogue, streams)

    def run(self) -> Outcome:
        env, ledger = simpy.Environment(), Ledger()
        client = Client(env, self._traffic, self.models.codes, ledger.record)
        client.start(self.venue.back_end(env, client.tree, client.done))
        with _no_cycle_collection():
            started_s = time.thread_time()
            env.run()
            simulate_s = time.thread_time() - started_s
        calls, figures = self.venue.bill(ledger.calls(), client.tree)
        requests = request_table(calls, self._traffic, list(self.models.names))
        summary = summarise(requests, float(self._settings.warmup_s)) | figures | {"simulate_s": simulate_s}
        return Outcome(requests, summary, list(dict.fromkeys(self._notes + self.venue.notes)))


def _venue(settings: Settings, traffic: Traffic, models: Labels, catalogue: Catalogue, streams: Streams) -> Venue:
    # Each is imported only if it is needed: the price list alone takes a tenth of a second.
    if all("provider" in catalogue.values("model", name) for name in models.names):
        from sim.scenario.on_hosted import OnHosted

        return OnHosted(settings, traffic, models, catalogue, streams)
    if len(models.names) > 1:
        raise InputError(f"A fleet serves one model, but the trace names {', '.join(models.names)}. Set model=NAME.")
    from sim.scenario.on_fleet import OnFleet

    return OnFleet(settings, traffic, models, catalogue, streams)


@contextmanager
def _no_cycle_collection() -> Iterator[None]:
    """The event loop makes no cycles, so looking for them only costs time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
