"""Figures and findings in words, for the terminal and the page alike."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from sim.results.ledger import CAUSES
from sim.studies.run import RunResult
from sim.studies.sweep import SweepResult

Row = Mapping[str, Any]
Table = tuple[list[str], list[list[str]]]
"""The headings, if any, and the rows."""


def dollars(usd: float) -> str:
    return f"${usd:,.2f}" if abs(usd) >= 0.1 or not usd else f"${usd:#.2g}"


def duration(seconds: float) -> str:
    return f"{seconds:,.2f} s" if abs(seconds) >= 1 else f"{seconds * 1000:.3g} ms"


def count(number: float) -> str:
    return f"{number:,.0f}"


def percent(share: float) -> str:
    return f"{share:.1%}"


FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "requests": ("Requests", count),
    "input_tokens": ("Input tokens", count),
    "hit_rate": ("Read from cache", percent),
    "ideal_hit_rate": ("An ideal cache would read", percent),
    "cost_usd": ("Cost", dollars),
    "input_cost_usd": ("Input cost", dollars),
    "no_cache_input_cost_usd": ("Input cost without caching", dollars),
    "storage_cost_usd": ("Storage cost", dollars),
    "ping_cost_usd": ("Pings and pre-warms", dollars),
    "effective_savings": ("Saved on input by caching", percent),
    "gpu_hours": ("GPU-hours", "{:,.2f}".format),
    "ttft_p50_s": ("TTFT p50", duration),
    "ttft_p95_s": ("TTFT p95", duration),
    "ttft_p99_s": ("TTFT p99", duration),
    "response_p95_s": ("Response time p95", duration),
    "held_requests": ("Throttled or staggered", count),
    "preemptions": ("Preemptions", count),
}
MAX_GROUPS = 5
SWEEP_FIGURES = "cost_usd", "hit_rate", "ttft_p50_s", "ttft_p95_s"
INTERVALS = "Figures are means over the replications, ± a 95% confidence interval."


def figure(row: Row, name: str) -> str:
    write = FIGURES[name][1]
    if row[name] is None:
        return "n/a"
    high = row.get(f"{name}_high")
    return write(row[name]) + ("" if high is None else f" ± {write(high - row[name])}")


def misses(summary: Row) -> dict[str, float]:
    """The share of all input tokens that each cause accounts for, largest first."""
    shares = {cause: summary[f"miss_{cause}_tokens"] / summary["input_tokens"] for cause in CAUSES}
    return {cause: share for cause, share in sorted(shares.items(), key=lambda item: -item[1]) if share}


def headline(result: RunResult | SweepResult) -> str:
    if isinstance(result, RunResult):
        summary: Row = result.summary
        return (
            f"{count(summary['requests'])} requests cost {dollars(summary['cost_usd'])}, read "
            f"{percent(summary['hit_rate'])} of their input from the cache, and got their first token within "
            f"{duration(summary['ttft_p95_s'])} (p95)."
        )
    cost, ttft = (result.table[name].drop_nulls().to_list() for name in ("cost_usd", "ttft_p95_s"))
    return (
        f"Over {len(cost):,} points, cost runs from {dollars(min(cost))} to {dollars(max(cost))}, "
        f"and p95 time to first token from {duration(min(ttft))} to {duration(max(ttft))}."
    )


def tables(result: RunResult | SweepResult) -> list[Table]:
    return [table for table in (_figures(result), _groups(result)) if table[1]]


def _figures(result: RunResult | SweepResult) -> Table:
    if isinstance(result, SweepResult):
        headings = [*result.swept, *(FIGURES[name][0] for name in SWEEP_FIGURES)]
        return headings, [
            [*(str(row[key]) for key in result.swept), *(figure(row, name) for name in SWEEP_FIGURES)]
            for row in result.table.iter_rows(named=True)
        ]
    summary = result.summary
    shown = [name for name in FIGURES if summary.get(name) or name in ("hit_rate", "cost_usd")]
    rows = [[FIGURES[name][0], figure(summary, name)] for name in shown]
    rows += [
        [name, count(total or 0)] for name, total in summary.items() if re.match(r"usage\..*(?<!_low)(?<!_high)$", name)
    ]
    edits = result.requests.select("changed_part", "miss_changed_tokens").drop_nulls().group_by("changed_part").sum()
    parts = edits.sort("miss_changed_tokens", "changed_part", descending=True)["changed_part"].to_list()
    named = {"changed": f" ({', '.join(parts[:3])}{', ...' * (len(parts) > 3)})"}
    causes = misses(summary).items()
    return [], rows + [[f"Not read: {cause}{named.get(cause, '')}", percent(share)] for cause, share in causes]


def _groups(result: RunResult | SweepResult) -> Table:
    """The costliest groups of a run's breakdown."""
    if isinstance(result, SweepResult) or result.breakdown.is_empty():
        return [], []
    shown = "requests", *SWEEP_FIGURES
    costliest = result.breakdown.sort("by", "cost_usd", descending=[False, True]).group_by("by", maintain_order=True)
    return ["By", *(FIGURES[name][0] for name in shown)], [
        [f"{row['by']} {row['value'] or '(none)'}", *(figure(row, name) for name in shown)]
        for row in costliest.head(MAX_GROUPS).iter_rows(named=True)
    ]


def notes(result: RunResult | SweepResult) -> list[str]:
    if isinstance(result, RunResult):
        return [INTERVALS] * ("cost_usd_high" in result.summary) + result.assumptions
    reasons = result.table["not_applicable"].drop_nulls().unique(maintain_order=True)
    return [INTERVALS] * ("cost_usd_high" in result.table) + [f"n/a: {why}" for why in reasons] + result.assumptions
