"""The view of advice."""

from functools import partial
from textwrap import fill
from typing import TYPE_CHECKING

import polars as pl

from sim.report.style import COLOURS
from sim.report.view import Table, View
from sim.report.wording import Row, count, dollars, duration, percent
from sim.studies.advice.advise import AdviceResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DRAWN_OPTIONS = 10


def advice_view(result: AdviceResult) -> View:
    causes = [[cause, count(tokens), dollars(usd)] for cause, tokens, usd in result.causes.iter_rows()]
    options = [[row["change"], row["verdict"], *_effects(row)] for row in result.options.iter_rows(named=True)]
    providers = [[row["change"], *_effects(row)] for row in result.providers.iter_rows(named=True)]
    effects = ["Cost", "Saving", "95% interval", "Mean TTFT"]
    saving = result.options.filter(verdict="saves").select("change", "how", "overrides").head(3)
    return View(
        command="advise",
        headline=f"{_match(result.summary)} {_answer(result)}",
        tables=[
            Table(["Not read because", "Tokens", "Cost beyond a read"], causes),
            Table(["Change", "Verdict", *effects], options, text_columns=2),
            Table(["To get", "In the API call", "To simulate it"], list(map(list, saving.rows())), text_columns=3),
            Table(["On another provider", *effects], providers),
        ],
        notes=[
            "The earlier half of the traffic chose among the changes. One that 'saves' does so on the later half too.",
            *["Other providers get the same token counts, but their tokenizers and answers differ."] * bool(providers),
            *result.assumptions,
        ],
        config=result.config,
        files={
            "options.csv": result.options,
            "providers.csv": result.providers,
            "causes.csv": result.causes,
            "summary.json": result.summary,
        },
        draw=partial(_draw, result),
    )


def _match(summary: Row) -> str:
    spent = f"{count(summary['requests'])} requests cost {dollars(summary['cost_usd'])}"
    if not (logged_usd := summary.get("logged_input_cost_usd")):
        return f"{spent}."
    error = summary["input_cost_usd"] / logged_usd - 1
    return (
        f"The replay's input cost is {dollars(summary['input_cost_usd'])}, against a logged "
        f"{dollars(logged_usd)} ({round(error, 3) or 0:+.1%}). With output, {spent}."
    )


def _answer(result: AdviceResult) -> str:
    answer = result.summary["answer"]
    if answer != "change":
        return {
            "too little data": "That is too little data to advise on.",
            "too close to call": "The best change is too close to call, so keep what you have.",
            "keep what you have": "Keep what you have: no change that was tried saves money.",
        }[answer]
    best = result.options.filter("recommended").row(0, named=True)
    return (
        f"Recommended: {best['change']}. It saves {dollars(best['saving_usd'])} ({_interval(best)}), and "
        f"{percent(best['later_saving_share'])} of the bill on the later half, which did not choose it."
    )


def _interval(row: Row) -> str:
    return f"{dollars(row['saving_usd_low'])} to {dollars(row['saving_usd_high'])}"


def _effects(row: Row) -> list[str]:
    if row["verdict"] == "today":
        return [dollars(row["cost_usd"]), "", "", duration(row["ttft_mean_s"])]
    change_s = round(row["ttft_mean_change_s"], 3) or 0
    return [
        dollars(row["cost_usd"]),
        dollars(row["saving_usd"]),
        _interval(row),
        "+" * (change_s >= 0) + duration(change_s),
    ]


def _draw(result: AdviceResult, canvas: "Figure") -> None:
    # Without caching the bill can be ten times as high, and that bar would flatten all the others.
    options = result.options.filter(verdict="saves").vstack(result.options.filter(verdict="too close to call"))
    options = (
        (options if len(options) else result.options.filter(pl.col("verdict") != "today")).head(DRAWN_OPTIONS).reverse()
    )
    canvas.set_figheight(max(3.5, 0.5 * len(options) + 1))
    causes, savings = canvas.subplots(1, 2)
    causes.barh(result.causes["cause"].reverse(), result.causes["cost_usd"].reverse(), color=COLOURS[0], height=0.6)
    causes.set(xlabel="USD beyond the read price", title="What misses cost")
    saved, low, high = (options[f"saving_usd{bound}"].to_numpy() for bound in ("", "_low", "_high"))
    labels = [fill(change, 36) for change in options["change"]]
    savings.errorbar(saved, labels, xerr=[abs(saved - low), abs(high - saved)], fmt="o", color=COLOURS[0], capsize=3)
    savings.axvline(0, color="black", linewidth=0.8)
    savings.margins(y=0.5 / max(len(options), 1))
    savings.set(xlabel="USD saved, with a 95% interval", title="What changes save")
