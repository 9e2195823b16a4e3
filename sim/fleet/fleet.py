"""Workers behind a router."""

from collections.abc import Callable
from dataclasses import dataclass

import simpy

from sim.cache.directory import Directory, members
from sim.cache.eviction import Eviction
from sim.cache.pool import BlockPool, Path, block_path
from sim.client.call import Call, Done
from sim.client.identity import Identities
from sim.fleet.decodes import Sequence
from sim.fleet.hardware import Engine
from sim.fleet.lifetimes import Lifetimes
from sim.fleet.scheduler import Scheduler
from sim.fleet.settings import FleetSettings
from sim.fleet.timing import Timing
from sim.fleet.worker import Worker
from sim.routing.targets import Router, Targets
from sim.workload.traffic import Traffic


@dataclass(frozen=True)
class Blueprint:
    settings: FleetSettings
    engine: Engine
    timing: Timing
    make_router: Callable[[Targets], Router]
    make_eviction: Callable[[], Eviction]
    prefix_caching: bool


class Fleet:
    def __init__(
        self, env: simpy.Environment, blueprint: Blueprint, traffic: Traffic, identities: Identities, done: Done
    ) -> None:
        size = blueprint.settings.workers
        self.traffic = traffic
        self.active_requests = [0] * size
        self.active_tokens = [0] * size
        self._identities, self._tree = identities, identities.tree
        self._done = done
        self._block_tokens = blueprint.engine.block_tokens
        self._prefix_caching = blueprint.prefix_caching
        self._directory = Directory()
        self._path: Path = []
        """That of the call which is being routed."""
        self.workers = [self._build_worker(env, blueprint, index) for index in range(size)]
        self._router = blueprint.make_router(self)

    def submit(self, call: Call) -> None:
        self._identities.note_sent(call)
        tokens = call.input_tokens
        last_tokens = tokens + call.output_tokens - 1 if call.output_tokens else tokens
        if self._prefix_caching:
            # A ping's answer is not the one that its request's strand goes on with.
            strand = self._tree.add(call.strand, tokens) if call.ping else call.strand
            self._path = block_path(self._tree, strand, last_tokens, self._block_tokens)
            call.eligible_tokens = tokens - 1 - (tokens - 1) % self._block_tokens
        index = call.worker = self._router.choose(call)
        self.active_requests[index] += 1
        self.active_tokens[index] += tokens
        self.workers[index].enqueue(Sequence(call, self._path, tokens, last_tokens), call.arrival_s)

    def cached_tokens(self, call: Call, target: int) -> int:
        limit = (call.input_tokens - 1) // self._block_tokens
        return self.workers[target].cached_blocks(self._path, limit, call.arrival_s) * self._block_tokens

    def warmer(self, call: Call, tokens: int) -> dict[int, int]:
        size = self._block_tokens
        found = self._holders_beyond(self._path, tokens // size, (call.input_tokens - 1) // size, call.arrival_s)
        return {worker: blocks * size for worker, blocks in found.items()} if found else found

    def _holders_beyond(self, path: Path, blocks: int, limit: int, now_s: float) -> dict[int, int]:
        """The workers that hold more than `blocks` of a path's first `limit`, and how many they hold."""
        workers = 0
        for strand, start, end in path:
            if end <= blocks or limit <= blocks:
                break
            if start < limit:
                workers |= self._directory.holders.get(strand, 0)
        found = {}
        if workers:
            for worker in members(workers):
                if (held := self.workers[worker].cached_blocks(path, limit, now_s)) > blocks:
                    found[worker] = held
        return found

    def _explain(self, sequence: Sequence, hit_blocks: int, now_s: float) -> None:
        """Record what a request reads, and why it misses the rest of what had been sent before."""
        call, path, size = sequence.call, sequence.path, self._block_tokens
        call.read_tokens = hit_blocks * size
        missed_tokens = call.repeated_tokens - call.read_tokens
        if missed_tokens <= 0:
            return
        reachable = min(call.repeated_tokens, call.input_tokens - 1) // size if path else 0
        call.miss_unmarked_tokens = call.repeated_tokens - reachable * size
        if reachable == hit_blocks:
            return
        directory = self._directory
        written = 0
        for strand, start, end in path:
            if start < reachable and strand in directory.written:
                written = min(directory.written[strand], end, reachable)
                break
        elsewhere = self._holders_beyond(path, hit_blocks, written, now_s)
        warm = max(elsewhere.values()) if elsewhere else hit_blocks
        expired = 0
        if directory.expired:
            for strand, start, end in path:
                if max(start, warm) < min(end, written):
                    expired += directory.count_expired(strand, max(start, warm), min(end, written))
        call.miss_racing_tokens = (reachable - written) * size
        call.miss_routed_tokens = (warm - hit_blocks) * size
        call.miss_expired_tokens = expired * size
        call.miss_evicted_tokens = (written - warm - expired) * size

    def _finish(self, call: Call) -> None:
        self.active_requests[call.worker] -= 1
        self.active_tokens[call.worker] -= call.input_tokens
        self._done(call)

    def _settle_holders(self, strand: int, now_s: float) -> None:
        for worker in members(self._directory.holders[strand]):
            self.workers[worker].settle(now_s)

    def _build_worker(self, env: simpy.Environment, blueprint: Blueprint, index: int) -> Worker:
        settings = blueprint.settings
        pool = BlockPool(blueprint.engine.blocks, blueprint.make_eviction(), self._directory, index)
        scheduler = Scheduler(blueprint.engine, blueprint.timing, pool, self._explain)
        worker = Worker(env, index, scheduler, pool, blueprint.timing, self._finish)
        if settings.ttl_s is not None:
            guaranteed = settings.retention == "guaranteed"
            scheduler.retire = Lifetimes(env, worker, float(settings.ttl_s), guaranteed, self._settle_holders).retire
        return worker
