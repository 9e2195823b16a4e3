"""The view of a run."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from sim.report.style import COLOURS, PERCENT
from sim.report.view import Table, View
from sim.report.wording import FIGURES, INTERVALS, MAIN_FIGURES, Row, count, dollars, duration, figure, misses, percent
from sim.results.summary import RESPONSE_S, TTFT_S, is_timed
from sim.studies.run import RunResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_GROUPS = 5
CURVE_POINTS = 500


def run_view(result: RunResult) -> View:
    summary: Row = result.summary
    return View(
        command="run",
        headline=f"{count(summary['requests'])} requests cost {dollars(summary['cost_usd'])}, read "
        f"{percent(summary['hit_rate'])} of their input from the cache, and got their first token within "
        f"{duration(summary['ttft_p95_s'])} (p95).",
        tables=[_figures(result), _groups(result.breakdown)],
        notes=[INTERVALS] * ("cost_usd_high" in summary) + result.assumptions,
        config=result.config,
        files={
            "requests.parquet": result.requests,
            "summary.json": result.summary,
            "replications.csv": result.replications,
            "breakdown.csv": result.breakdown,
            "trace.jsonl": result.export,
        },
        draw=partial(_draw, result),
    )


def _figures(result: RunResult) -> Table:
    summary = result.summary
    shown = [name for name in FIGURES if summary.get(name) or name in ("hit_rate", "cost_usd")]
    rows = [[FIGURES[name][0], figure(summary, name)] for name in shown]
    rows += [[name, count(summary[name] or 0)] for name in result.requests.columns if name.startswith("usage.")]
    edits = result.requests.select("changed_part", "miss_changed_tokens").drop_nulls().group_by("changed_part").sum()
    parts = edits.sort("miss_changed_tokens", "changed_part", descending=True)["changed_part"].to_list()
    named = {"changed": f" ({', '.join(parts[:3])}{', ...' * (len(parts) > 3)})"}
    rows += [[f"Not read: {cause}{named.get(cause, '')}", percent(share)] for cause, share in misses(summary).items()]
    return Table([], rows)


def _groups(breakdown: pl.DataFrame) -> Table:
    """The costliest of each grouping."""
    shown, rows = ("requests", *MAIN_FIGURES), []
    for (by,), groups in breakdown.group_by("by", maintain_order=True):
        for row in groups.sort("cost_usd", descending=True).head(MAX_GROUPS).iter_rows(named=True):
            rows.append([f"{by} {row['value'] or '(none)'}", *(figure(row, name) for name in shown)])
    return Table(["By", *(FIGURES[name][0] for name in shown)], rows)


def _draw(result: RunResult, canvas: "Figure") -> None:
    cost, latency, causes = canvas.subplots(1, 3)
    requests = result.requests.filter(replication=0).sort("arrival_s")
    if len(result.replications) > 1:
        canvas.suptitle("Cost and latency are those of the first replication", fontsize="medium")
    _cost_over_time(cost, requests)
    _latency_distribution(latency, requests.filter(is_timed(requests, result.warmup_s)))
    shares = misses(result.summary)
    causes.barh(list(shares)[::-1], list(shares.values())[::-1], color=COLOURS[0], height=0.6)
    causes.set(xlabel="Share of all input tokens", title="Why tokens were not read")
    causes.xaxis.set_major_formatter(PERCENT)
    causes.locator_params(axis="x", nbins=5)


def _cost_over_time(axes: "Axes", requests: pl.DataFrame) -> None:
    minutes = (requests["arrival_s"] - requests["arrival_s"][0]).to_numpy() / 60
    sample = np.unique(np.linspace(0, len(requests) - 1, CURVE_POINTS).astype(int))
    costs = {"As simulated": requests["cost_usd"]}
    if "no_cache_input_cost_usd" in requests:
        costs["Without caching"] = (
            requests["no_cache_input_cost_usd"] + requests["output_cost_usd"] * requests["request"].is_not_null()
        )
    for (label, usd), colour, dashes in zip(costs.items(), COLOURS, ("-", "--"), strict=False):
        so_far = usd.cum_sum().to_numpy()[sample]
        axes.step([0, *minutes[sample]], [0, *so_far], dashes, where="post", color=colour, label=label)
    axes.set(xlabel="Minutes since the first request", ylabel="USD", title="Cost of the requests so far", ylim=0)
    axes.legend()


def _latency_distribution(axes: "Axes", requests: pl.DataFrame) -> None:
    shares = np.linspace(0, 1, CURVE_POINTS)
    for label, time_s, colour, dashes in zip(
        ("First token", "Whole response"), (TTFT_S, RESPONSE_S), COLOURS, ("-", "--"), strict=False
    ):
        quantiles = np.quantile(requests.select(time_s).to_numpy(), shares)
        axes.plot(np.maximum(quantiles, 1e-4), shares, dashes, color=colour, label=label)
    axes.set(xlabel="Seconds", ylabel="Requests served by then", title="Latency", xscale="log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.yaxis.set_major_formatter(PERCENT)
    axes.legend()
