"""Cost and latency curves."""

from io import BytesIO
from itertools import cycle

import matplotlib
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from sim.report.wording import misses
from sim.results.summary import RESPONSE_S, TTFT_S, is_timed
from sim.schema import seconds
from sim.studies.run import RunResult
from sim.studies.sweep import SweepResult

# Okabe and Ito's palette, with markers and dashes, so that lines differ in print and for colour-blind readers.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"
MARKERS = "osD^vPX*"
MAX_LINES = 14
CURVE_POINTS = 500
STYLE = {
    "text.parse_math": False,  # Users' names may hold dollar signs.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.3,
    "legend.frameon": False,
}
SWEEP_PANELS = {
    "cost_usd": "Cost (USD)",
    "hit_rate": "Input read from cache",
    "ttft_p50_s": "Time to first token, p50 (s)",
    "ttft_p95_s": "Time to first token, p95 (s)",
}


def curves_png(result: RunResult | SweepResult) -> bytes:
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = _run_figure(result) if isinstance(result, RunResult) else _sweep_figure(result)
        image = BytesIO()
        figure.savefig(image, format="png", dpi=130)
    return image.getvalue()


def _run_figure(result: RunResult) -> Figure:
    figure = Figure((11, 3.8), layout="constrained")
    cost, latency, causes = figure.subplots(1, 3)
    requests = result.requests.filter(replication=0).sort("arrival_s")
    if len(result.replications) > 1:
        figure.suptitle("Cost and latency are those of the first replication", fontsize="medium")
    _cost_over_time(cost, requests)
    _latency_distribution(latency, requests.filter(is_timed(requests, result.warmup_s)))
    shares = misses(result.summary)
    causes.barh(list(shares)[::-1], list(shares.values())[::-1], color=COLOURS[0], height=0.6)
    causes.set(xlabel="Share of all input tokens", title="Why tokens were not read")
    causes.xaxis.set_major_formatter(PercentFormatter(1))
    causes.locator_params(axis="x", nbins=5)
    return figure


def _cost_over_time(axes: Axes, requests: pl.DataFrame) -> None:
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


def _latency_distribution(axes: Axes, requests: pl.DataFrame) -> None:
    shares = np.linspace(0, 1, CURVE_POINTS)
    for label, time_s, colour, dashes in zip(
        ("First token", "Whole response"), (TTFT_S, RESPONSE_S), COLOURS, ("-", "--"), strict=False
    ):
        quantiles = np.quantile(requests.select(time_s).to_numpy(), shares)
        axes.plot(np.maximum(quantiles, 1e-4), shares, dashes, color=colour, label=label)
    axes.set(xlabel="Seconds", ylabel="Requests served by then", title="Latency", xscale="log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend()


def _sweep_figure(result: SweepResult) -> Figure:
    """The ordered key with the most values runs along the x axis, and each combination of the others is a line."""
    table = result.table if result.swept else result.table.with_columns(point=pl.lit(""))
    across = max(result.swept or ["point"], key=lambda key: (_is_ordered(table[key]), table[key].n_unique()))
    others = [key for key in result.swept if key != across]
    lines = table.partition_by(others, maintain_order=True) if others else [table]
    labels = None if table[across].dtype.is_numeric() else table[across].unique(maintain_order=True).to_list()

    figure = Figure((11, 7), layout="constrained")
    panels = figure.subplots(2, 2).ravel()
    for axes, (name, title) in zip(panels, SWEEP_PANELS.items(), strict=True):
        for line, colour, marker in zip(lines[:MAX_LINES], cycle(COLOURS), cycle(MARKERS), strict=False):
            line = line if labels else line.sort(across)
            x = [labels.index(value) for value in line[across]] if labels else line[across].to_numpy()
            y, high = (line.get_column(column, default=line[name]).to_numpy() for column in (name, f"{name}_high"))
            label = ", ".join(f"{key}={line[key][0]}" for key in others)
            dashes = "-" if _is_ordered(table[across]) else ""
            axes.errorbar(x, y, high - y, color=colour, marker=marker, linestyle=dashes, capsize=3, label=label)
        axes.set(xlabel=across, title=title)
        axes.set_ylim(0, axes.get_ylim()[1] * 1.05)
        if labels:
            crowded = sum(map(len, labels)) > 45
            axes.set_xticks(range(len(labels)), labels, rotation=30 * crowded, ha="right" if crowded else "center")
            axes.set_xlim(-0.4, len(labels) - 0.6)
    panels[1].yaxis.set_major_formatter(PercentFormatter(1))
    if others:
        caption = f"The first {MAX_LINES} of {len(lines)} lines" if len(lines) > MAX_LINES else None
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, title=caption)
    return figure


def _is_ordered(values: pl.Series) -> bool:
    """Whether they are numbers or durations, between which a line means something."""
    try:
        return bool([seconds(value) for value in values if value != "null"])
    except ValueError:
        return False
