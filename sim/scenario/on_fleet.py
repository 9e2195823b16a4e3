"""A scenario on a GPU fleet."""

import polars as pl
import simpy

from sim.catalogue import Catalogue
from sim.client.call import BackEnd, Done
from sim.errors import NotApplicableError
from sim.fleet.fleet import Blueprint, Fleet
from sim.fleet.hardware import Deployment, Engine, Gpu, OpenModel
from sim.results.summary import Summary
from sim.scenario.models import note_long_prompts
from sim.scenario.policies import policy
from sim.scenario.settings import Settings
from sim.workload.draws import Streams
from sim.workload.traffic import Labels, Traffic
from sim.workload.tree import PrefixTree


class OnFleet:
    ignores: tuple[str, ...] = "caching.breakpoints", "caching.ttl", "prices", "latency"

    def __init__(
        self, settings: Settings, traffic: Traffic, models: Labels, catalogue: Catalogue, streams: Streams
    ) -> None:
        fleet, mode = settings.fleet, settings.caching.mode
        if mode not in ("default", "none"):
            raise NotApplicableError(f"Setting caching.mode: a fleet has default and none, not {mode}.")
        if fleet.retention == "guaranteed" and fleet.ttl_s is None:
            raise NotApplicableError("Setting fleet.retention: guaranteed needs a lifetime. Set fleet.ttl too.")
        model = catalogue.load("model", models.names[0], OpenModel)
        deployment = Deployment(model, catalogue.load("gpu", fleet.gpu, Gpu), fleet.tp)
        engine = Engine.of(fleet, deployment)
        _check_fit(traffic, engine)
        router = policy("router", settings.router, 2, settings.config_dir)
        self._rng = streams.generator("router")
        self._unused_rng_state = self._rng.bit_generator.state
        self._traffic = traffic
        self._blueprint = Blueprint(
            settings=fleet,
            engine=engine,
            timing=policy("timing", settings.timing, 1, settings.config_dir)(deployment),
            make_router=lambda targets: router(targets, self._rng),
            make_eviction=policy("eviction", settings.eviction, 0, settings.config_dir),
            prefix_caching=mode != "none",
        )
        price = deployment.gpu.usd_per_hour if fleet.gpu_usd_per_hour is None else fleet.gpu_usd_per_hour
        self._gpus, self._usd_per_gpu_hour = fleet.workers * fleet.tp, price
        self.notes = [
            self._blueprint.timing.assumption,
            f"The fleet ({self._gpus} x {fleet.gpu}) is paid for from the first arrival to the last finish, at "
            f"${price:,.2f} a GPU-hour{', a placeholder for your own price' * (fleet.gpu_usd_per_hour is None)}.",
        ]
        if fleet.kv_tokens is None:
            self.notes.append(f"Each worker's KV pool is estimated at {engine.blocks * engine.block_tokens:,} tokens.")
        note_long_prompts(traffic, models, [model.context_tokens], self.notes)

    @property
    def drew_lots(self) -> bool:
        return self._rng.bit_generator.state != self._unused_rng_state

    def back_end(self, env: simpy.Environment, tree: PrefixTree, done: Done) -> BackEnd:
        return Fleet(env, self._blueprint, self._traffic, tree, done)

    def bill(self, calls: pl.DataFrame, tree: PrefixTree) -> tuple[pl.DataFrame, Summary]:
        """GPU-hours, shared among the requests by the tokens that each had computed."""
        gpu_hours = self._gpus * calls.select(pl.col("finish_s").max() - pl.col("arrival_s").min()).item() / 3600
        computed = pl.col("input_tokens") - pl.col("read_tokens") + pl.col("output_tokens")
        engine = self._blueprint.engine
        return (
            calls.with_columns(cost_usd=computed / computed.sum() * gpu_hours * self._usd_per_gpu_hour),
            {"storage_cost_usd": 0.0, "gpu_hours": gpu_hours, "kv_tokens": engine.blocks * engine.block_tokens},
        )


def _check_fit(traffic: Traffic, engine: Engine) -> None:
    """A request that cannot finish alone in the pool would wait or be preempted for ever."""
    needed = traffic.input_tokens + (traffic.output_tokens - 1).clip(0)
    pool_tokens = engine.blocks * engine.block_tokens
    if (too_large := needed > pool_tokens).any():
        request = int(too_large.argmax())
        enough = -(-needed.max() // engine.block_tokens) * engine.block_tokens
        raise NotApplicableError(
            f"{traffic.origin(request)}: a prompt of {traffic.input_tokens[request]:,} tokens and its output of "
            f"{traffic.output_tokens[request]:,} do not fit a worker's KV pool of {pool_tokens:,}. All requests fit "
            f"with fleet.kv_tokens={enough}; more GPUs (fleet.tp) or larger ones (fleet.gpu) give a larger pool."
        )
