"""Runs the replications of a point. Replication `r` of every point draws the same random numbers."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from sim.compose import Point
from sim.errors import InputError
from sim.results.intervals import combine
from sim.results.summary import Summary
from sim.scenario.settings import Settings
from sim.scenario.simulate import Outcome, Scenario
from sim.schema import validate
from sim.traces.read import read_trace
from sim.workload.draws import Streams
from sim.workload.generate import generate
from sim.workload.traffic import Traffic


class TrafficSource:
    """Keeps the latest traffic, so that points which share it build it once."""

    def __init__(self) -> None:
        self._key: tuple[str, int] | None = None

    def traffic(self, replicas: "Replicas", replication: int) -> Traffic:
        settings = replicas.settings
        if (key := replicas.traffic_key(replication)) != self._key:
            if settings.trace.paths:
                self._traffic = read_trace(settings.trace)
            else:
                self._traffic = generate(settings.workload, replicas.streams(replication).branch("workload"))
            self._key = key
        return self._traffic


@dataclass
class Replicas:
    """A point, and the results of its replications so far."""

    point: Point
    settings: Settings
    summaries: list[Summary] = field(default_factory=list)
    assumptions: dict[str, None] = field(default_factory=dict)
    ignores: tuple[str, ...] = ()
    """The settings that have no effect on it."""
    wanted: int = 1

    @classmethod
    def of(cls, point: Point) -> "Replicas":
        settings = validate(point.config, Settings)
        return cls(point, settings, wanted=settings.replications)

    def streams(self, replication: int) -> Streams:
        return Streams((self.settings.seed, replication))

    def traffic_key(self, replication: int) -> tuple[str, int]:
        if self.settings.trace.paths:
            return repr(self.settings.trace), 0
        return repr((self.point.config["workload"], self.settings.seed)), replication

    def prepare(self, source: TrafficSource) -> Scenario:
        """The next replication."""
        replication = len(self.summaries)
        scenario = Scenario(self.settings, source.traffic(self, replication), self.streams(replication))
        self.ignores = (*scenario.venue.ignores, "workload" if self.settings.trace.paths else "trace")
        return scenario

    def run(self, scenario: Scenario) -> Outcome:
        outcome = scenario.run()
        if not self.summaries:
            self.assumptions = dict.fromkeys(outcome.assumptions)
        self.summaries.append(outcome.summary)
        if self.settings.trace.paths and self.wanted > 1:
            if scenario.venue.drew_lots:
                self.assumptions["The trace is fixed, so the intervals cover only the simulation's own luck."] = None
            else:
                self.assumptions["Nothing is random here, so it ran once and has no intervals."] = None
                self.wanted = 1
        return outcome

    def summary(self) -> Summary:
        return combine(self.summaries)


def check_effect(points: Iterable[Replicas]) -> None:
    """Refuse a setting that has no effect on any of the points."""
    idle: dict[str, str] = {}
    effective = set()
    for replicas in points:
        for key in replicas.point.changed:
            section = next((name for name in replicas.ignores if f"{key}.".startswith(f"{name}.")), None)
            if section is None:
                effective.add(key)
            else:
                idle.setdefault(key, section)
    for key, section in idle.items():
        if key not in effective:
            needs = {"workload": "a run without a trace", "trace": "a trace"}.get(section)
            hosted = section.split(".")[0] in ("caching", "prices", "latency")
            needs = needs or ("a hosted model" if hosted else "a fleet model, such as model=llama-3.1-8b")
            raise InputError(f"Setting {key.removesuffix('.name')} has no effect here: it needs {needs}. Remove it.")
