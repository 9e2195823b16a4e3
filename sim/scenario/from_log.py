"""A log beside its replay: its times carried over, and its counters for comparison."""

from dataclasses import replace

import numpy as np
from msgspec import structs

from sim.client.call import Calls
from sim.clock import MOMENT_S
from sim.hosted.offer import Offer
from sim.hosted.settings import LatencySettings, OwnPrices
from sim.results.summary import Summary
from sim.scenario.models import catalogue_name
from sim.scenario.venue import Brief
from sim.workload.traffic import NONE, Traffic


def retimed(traffic: Traffic, latency: LatencySettings, moved: bool) -> Traffic:
    """On its own models a log keeps its times, as far as it has them. `moved` elsewhere, it keeps its think gaps."""
    logged = traffic.logged
    if logged is None or traffic.ttft_s is None or traffic.response_s is None:
        return traffic
    ttft_s = np.where(
        np.isnan(traffic.ttft_s), latency.ttft_s(traffic.input_tokens, logged.read_tokens), traffic.ttft_s
    )
    ttft_s = np.fmin(ttft_s, traffic.response_s)
    if logged.ttft_bounds_s is not None:
        earliest_s, latest_s = logged.ttft_bounds_s
        ttft_s = np.minimum(np.maximum(ttft_s, earliest_s + MOMENT_S), (latest_s - MOMENT_S).clip(0))
    streaming_s = traffic.output_tokens * latency.output_token_s
    response_s = np.where(np.isnan(traffic.response_s), ttft_s + streaming_s, np.maximum(traffic.response_s, ttft_s))
    if not moved:
        return replace(traffic, ttft_s=ttft_s, response_s=response_s)
    traffic = replace(traffic, ttft_s=None, response_s=None)
    if logged.previous is None:
        return traffic
    think_s = (traffic.delay_s - (traffic.delay_s + response_s)[logged.previous]).clip(0)
    return replace(traffic, after=logged.previous, delay_s=np.where(logged.previous == NONE, traffic.delay_s, think_s))


def compare_with_log(brief: Brief, calls: Calls, notes: list[str]) -> Summary:
    """The log's own totals, and how much had to be assumed."""
    logged = brief.traffic.logged
    assert logged is not None
    if warmed := int(calls["warmed"].sum()):
        notes.append(
            f"{warmed:,} requests ({warmed / len(brief.traffic):.1%}) read what nothing in the log had cached. An "
            "unlogged request, or warmth from outside, is assumed for each."
        )
    requests = calls[["request", "read_tokens"]][calls["ping"] == 0]
    return {
        "logged_read_tokens": int(logged.read_tokens.sum()),
        "logged_write_tokens": int(logged.write_tokens.sum()),
        "logged_input_cost_usd": _logged_cost_usd(brief),
        "logged_reads_matched": float(np.mean(requests["read_tokens"] == logged.read_tokens[requests["request"]])),
        "warmed_requests": warmed,
    }


def _logged_cost_usd(brief: Brief) -> float | None:
    """The logged counters at the logged models' prices; None if one of those has none."""
    from sim.hosted.prices import PriceList  # Slow to import, and a fleet needs it only here.

    traffic, logged, settings = brief.traffic, brief.traffic.logged, brief.settings
    assert logged is not None
    as_logged = structs.replace(settings.caching, mode="default", ttl_s=None)
    prices = (
        structs.replace(settings.prices, **dict.fromkeys(OwnPrices.__struct_fields__))
        if brief.moved
        else settings.prices
    )
    total_usd = 0.0
    for code, name in enumerate(traffic.model.names):
        if brief.catalogue.provider_of(name) is None:
            return None
        offer = Offer.of(catalogue_name(name, brief.catalogue), brief.catalogue, {}, as_logged, prices)
        rows = traffic.model.codes == code
        counters = traffic.input_tokens, logged.read_tokens, logged.write_tokens, logged.long_write_tokens
        total, read, write, long_write = (column[rows] for column in counters)
        usd = PriceList(offer, prices, brief.start_or_default, dated=brief.start is not None).rates(
            logged.sent_s[rows], total
        )
        total_usd += float(usd.of_input(total, read, write, long_write).sum())
    return total_usd
