"""A grid of scenarios, on common random numbers."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from sim.compose import Config, grid_config
from sim.errors import NotApplicableError
from sim.schema import as_typed
from sim.studies.replicate import Replicas, TrafficSource, check_effect
from sim.studies.run import Progress


@dataclass
class SweepResult:
    table: pl.DataFrame
    """A row for each point: its settings, its summary, and why it is `not_applicable`, if it is."""
    replications: pl.DataFrame
    """A row for each replication of each point."""
    breakdown: pl.DataFrame
    swept: list[str]
    assumptions: list[str]
    config: Config
    out: Path | None = None


def sweep_points(points: list[Replicas], progress: Progress) -> SweepResult:
    source = TrafficSource()
    check_effect(points, source)
    refusals: dict[int, str] = {}
    tasks = sorted(
        (replicas.traffic_key(replication), index, replication)
        for index, replicas in enumerate(points)
        for replication in range(replicas.wanted)
    )
    for done, (_, index, replication) in enumerate(tasks):
        progress(done, len(tasks))
        if index not in refusals and replication < points[index].wanted:
            try:
                points[index].run(source)
            except NotApplicableError as error:
                refusals[index] = str(error)
    if len(refusals) == len(points):
        raise NotApplicableError(refusals[0])

    swept = list(points[0].point.swept)
    settings = {key: _column([replicas.point.swept[key] for replicas in points]) for key in swept}
    rows, replications, groups = [], [], []
    for index, replicas in enumerate(points):
        row = {key: values[index] for key, values in settings.items()}
        if index in refusals:
            rows.append(row)
        else:
            rows.append(row | replicas.summary() | row)
            replications += [row | {"replication": r} | summary for r, summary in enumerate(replicas.summaries)]
            groups += [row | group for group in replicas.breakdown().iter_rows(named=True)]
    reasons = pl.Series([refusals.get(index) for index in range(len(points))], dtype=pl.String)
    config = grid_config([replicas.point for replicas in points])
    return SweepResult(
        table=pl.DataFrame(rows, infer_schema_length=None).with_columns(not_applicable=reasons),
        replications=pl.DataFrame(replications, infer_schema_length=None),
        breakdown=pl.DataFrame(groups, infer_schema_length=None),
        swept=swept,
        assumptions=list(dict.fromkeys(note for replicas in points for note in replicas.assumptions)),
        config={key: value for key, value in config.items() if any(key not in each.ignores for each in points)},
    )


def _column(values: list[Any]) -> list[Any]:
    """Numbers stay numbers. Anything else, and any mixture, becomes text as one would type it."""
    if all(type(value) in (int, float) for value in values):
        return values
    return [as_typed(value) for value in values]
