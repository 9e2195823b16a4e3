"""A scenario on hosted models."""

import numpy as np
import polars as pl
import simpy

from sim.catalogue import Catalogue
from sim.client.call import BackEnd, Done
from sim.hosted.breakpoints import place_breakpoints
from sim.hosted.caches import IdealCache, NoCache, PromptCache, ideal_writes
from sim.hosted.marked import MarkedCache
from sim.hosted.prices import listing, rates
from sim.hosted.provider import Hosted
from sim.hosted.rules import HostedModel, Offer, Provider
from sim.results.summary import Summary
from sim.scenario.models import note_long_prompts
from sim.scenario.settings import Settings
from sim.workload.draws import Streams
from sim.workload.traffic import Labels, Traffic
from sim.workload.tree import PrefixTree


class OnHosted:
    ignores: tuple[str, ...] = "fleet", "router", "eviction", "timing"
    drew_lots = False

    def __init__(
        self, settings: Settings, traffic: Traffic, models: Labels, catalogue: Catalogue, streams: Streams
    ) -> None:
        self._settings, self._traffic, self._models = settings, traffic, models
        self._start = (settings.start or settings.default_start).time
        self._offers = []
        for name in models.names:
            model = catalogue.load("model", name, HostedModel)
            provider = catalogue.load("provider", model.provider, Provider)
            self._offers.append(Offer.of(name, model, provider, settings.caching, settings.prices))
        self.notes = [f"Prices are list prices from genai-prices, with time 0 on {self._start:%Y-%m-%d}."]
        if any(times is None or np.isnan(times).any() for times in (traffic.ttft_s, traffic.response_s)):
            latency = settings.latency
            self.notes.append(
                f"Latency is assumed, not measured: {latency.base_s:g} s, plus {latency.prefill_token_s * 1e6:g} µs a "
                f"token computed and {latency.read_token_s * 1e6:g} µs a token read, then "
                f"{latency.output_token_s * 1e3:g} ms a token of output."
            )
        if traffic.ttft_s is not None and not np.isnan(traffic.ttft_s).all():
            self.notes.append("Recorded times replace the latency model, so they do not change with hits and misses.")
        note_long_prompts(traffic, models, [listing(offer).context_window for offer in self._offers], self.notes)

    def back_end(self, env: simpy.Environment, tree: PrefixTree, done: Done) -> BackEnd:
        caches = [self._cache(code, tree) for code in range(len(self._offers))]
        return Hosted(caches, self._settings.latency, self._traffic, done)

    def bill(self, calls: pl.DataFrame, tree: PrefixTree) -> tuple[pl.DataFrame, Summary]:
        if self._settings.caching.mode == "ideal":
            prompts = (calls[name].to_numpy() for name in ("strand", "input_tokens", "read_tokens"))
            calls = calls.with_columns(write_tokens=ideal_writes(tree, *prompts))
        bills = [self._price(part, self._offers[part["model"][0]]) for part in calls.partition_by("model")]
        return pl.concat(bills), {"storage_cost_usd": 0.0}

    def _cache(self, code: int, tree: PrefixTree) -> PromptCache:
        caching, offer = self._settings.caching, self._offers[code]
        if caching.mode in ("ideal", "none"):
            return IdealCache() if caching.mode == "ideal" else NoCache()
        breakpoints = place_breakpoints(self._traffic, self._models.codes == code, offer, caching, self.notes)
        return MarkedCache(tree, offer, breakpoints)

    def _price(self, calls: pl.DataFrame, offer: Offer) -> pl.DataFrame:
        total, read, write, long_write, output = (
            calls[f"{name}_tokens"].to_numpy() for name in ("input", "read", "write", "long_write", "output")
        )
        usd = rates(offer, self._start, calls["arrival_s"].to_numpy(), total)
        input_usd = (total - read - write) * usd.input + read * usd.read
        input_usd += (write - long_write) * usd.write + long_write * usd.long_write
        return calls.with_columns(
            cost_usd=input_usd + output * usd.output,
            input_cost_usd=input_usd,
            output_cost_usd=output * usd.output,
            no_cache_input_cost_usd=total * usd.input,
        )
