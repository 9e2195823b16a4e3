"""The view of a profile."""

from functools import partial
from typing import TYPE_CHECKING

from sim.report.style import COLOURS, PERCENT
from sim.report.view import Table, View
from sim.report.wording import Row, count, percent
from sim.schema import SECONDS_PER_UNIT, spell
from sim.studies.profile import ProfileResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

NAMES = {
    "requests": "Requests",
    "sessions": "Sessions",
    "duration_s": "From the first request to the last",
    "input_tokens": "Input tokens",
    "output_tokens": "Output tokens",
    "distinct_tokens": "Distinct input tokens",
    "ideal_hit_rate": "Ideal hit rate",
    "within_sessions_hit_rate": "Of the input, sent before by the same session",
    "across_sessions_hit_rate": "Of the input, sent before only by others",
    "lru_full_tokens": "Tokens of capacity for LRU to reach the ideal",
    "working_set_tokens": "Tokens of capacity for the optimum to reach it",
    "new_tokens": "Input tokens never sent before",
    "session_requests": "Requests in a session",
    "request_gap_s": "Gap between requests",
    "session_gap_s": "Gap within a session",
    "5m_hit_rate": "Hit rate with a lifetime of 5m",
    "1h_hit_rate": "Hit rate with a lifetime of 1h",
}
TICKS_S = 1, 10, 60, 300, 3600, 86_400


def profile_view(result: ProfileResult) -> View:
    summary: Row = result.summary
    rates, fit = dict(result.lifetimes.rows()), result.fit
    return View(
        command="profile",
        headline=f"{count(summary['requests'])} requests could read {percent(summary['ideal_hit_rate'])} of their "
        f"input from an ideal cache, {percent(rates[3600])} with a lifetime of 1h, and {percent(rates[300])} with 5m.",
        tables=[
            Table([], [[NAMES[name], _written(name, value)] for name, value in summary.items()]),
            Table(
                ["Distribution", *(name.capitalize() for name in result.distributions.columns[1:])],
                [[NAMES[name], *(_written(name, v) for v in values)] for name, *values in result.distributions.rows()],
            ),
            Table(["Lifetime", "Hit rate"], [[spell(ttl_s), percent(rate)] for ttl_s, rate in rates.items()]),
            Table(
                ["Capacity in tokens", "LRU", "Optimum"],
                [[count(tokens), percent(lru), percent(best)] for tokens, lru, best in result.capacities.rows()],
                text_columns=0,
            ),
            Table(["Fit", "This traffic", "workload.yaml", "Error"], list(map(_fit_row, fit.iter_rows(named=True)))),
        ],
        notes=[_advice(result), *result.assumptions],
        config=result.config,
        files={
            "summary.json": result.summary,
            "distributions.csv": result.distributions,
            "lifetimes.csv": result.lifetimes,
            "capacities.csv": result.capacities,
            "fit.csv": fit,
            "workload.yaml": result.workload,
        },
        draw=partial(_draw, result),
    )


def _written(name: str, value: float) -> str:
    if name.endswith("hit_rate"):
        return percent(value)
    if name.endswith("_s"):
        unit = next((unit for unit, size_s in SECONDS_PER_UNIT.items() if value >= size_s), "ms" if value else "s")
        return f"{value / SECONDS_PER_UNIT[unit]:.3g}{unit}"
    return count(value) if value >= 10 else f"{value:.2g}"


def _fit_row(row: Row) -> list[str]:
    name, error = row["figure"], row["error"]
    unit = " points" if name.endswith("hit_rate") else "%"
    written = "n/a" if error is None else f"{100 * error:+z.1f}{unit}"
    return [NAMES[name], _written(name, row["source"]), _written(name, row["fitted"]), written]


def _advice(result: ProfileResult) -> str:
    rate = result.workload["workload"]["rate"]
    advice = f"For ten times the traffic: prefixsim run workload.yaml workload.rate={10 * rate:.4g}"
    if poor := [NAMES[name].lower() for name in result.fit.filter(close=False)["figure"]]:
        return f"The fit is poor in: {', '.join(poor)}. Do not rely on workload.yaml for these. {advice}"
    return advice


def _draw(result: ProfileResult, canvas: "Figure") -> None:
    lifetime, capacity = canvas.subplots(1, 2, sharey=True)
    lifetime.plot(*result.lifetimes, "o-", color=COLOURS[0], label="No limit on capacity")
    lifetime.set(xlabel="Lifetime", ylabel="Share of input tokens read", title="Hit rate by lifetime", xscale="log")
    lifetime.set_xticks(TICKS_S, map(spell, TICKS_S))
    tokens, lru, optimal = result.capacities
    capacity.plot(tokens, optimal, "s--", color=COLOURS[1], label="Offline optimum")
    capacity.plot(tokens, lru, "o-", color=COLOURS[0], label="LRU")
    capacity.set(xlabel="Capacity in tokens", title="Hit rate by capacity", xscale="log")
    capacity.xaxis.set_major_formatter("{x:,.0f}")
    for axes in lifetime, capacity:
        _finish(axes, result.summary)
    lifetime.set_ylim(0)


def _finish(axes: "Axes", summary: Row) -> None:
    axes.axhline(summary["ideal_hit_rate"], linestyle=":", color=COLOURS[-1], label="Ideal")
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(PERCENT)
    axes.legend()
