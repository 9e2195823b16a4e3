"""The figures of one simulation."""

import polars as pl

from sim.errors import InputError
from sim.results.ledger import MISS_COLUMNS, TOKEN_COLUMNS
from sim.schema import spell

Summary = dict[str, float | int | None]

TTFT_S = pl.col("first_token_s") - pl.col("arrival_s")
RESPONSE_S = pl.col("finish_s") - pl.col("arrival_s")
TPOT_S = pl.when(pl.col("output_tokens") > 1).then((RESPONSE_S - TTFT_S) / (pl.col("output_tokens") - 1))


def after_warmup(warmup_s: float) -> pl.Expr:
    return pl.col("arrival_s") >= pl.col("arrival_s").min() + warmup_s


def summarise(requests: pl.DataFrame, warmup_s: float) -> Summary:
    """The warm-up leaves the latency figures, never the bill."""
    warm = requests.select("arrival_s", "first_token_s", "finish_s", "output_tokens").filter(after_warmup(warmup_s))
    if warm.is_empty():
        raise InputError(f"Setting warmup: no request arrives after the first {spell(warmup_s)}. Shorten it.")
    costs = ["cost_usd", "input_cost_usd", "output_cost_usd", "storage_cost_usd", "no_cache_input_cost_usd"]
    totals = requests.select(
        pl.len().alias("requests"),
        pl.col(*TOKEN_COLUMNS).sum(),
        (pl.col("read_tokens").sum() / pl.col("input_tokens").sum()).alias("hit_rate"),
        *((pl.col(name).sum() if name in requests else pl.lit(None)).alias(name) for name in costs),
        (pl.col("finish_s").max() - pl.col("arrival_s").min()).alias("duration_s"),
        pl.col("preemptions", *MISS_COLUMNS).sum(),
    )
    latencies = warm.select(
        figure
        for name, time_s in {"ttft": TTFT_S, "tpot": TPOT_S, "response": RESPONSE_S}.items()
        for figure in (
            time_s.mean().alias(f"{name}_mean_s"),
            *(time_s.quantile(rank / 100, "linear").alias(f"{name}_p{rank}_s") for rank in (50, 95, 99)),
        )
    )
    return totals.row(0, named=True) | latencies.row(0, named=True)
