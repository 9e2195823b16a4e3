"""A cache that stores an entry at each breakpoint, and looks back from each for the longest that it has."""

from sim.cache.entries import EntryStore
from sim.client.call import Call
from sim.hosted.breakpoints import Breakpoints
from sim.hosted.rules import Offer
from sim.workload.tree import PrefixTree


class MarkedCache:
    def __init__(self, tree: PrefixTree, offer: Offer, breakpoints: Breakpoints) -> None:
        self._minimum_tokens = offer.model.minimum_tokens
        self._first, self._end = breakpoints.first.data, breakpoints.end.data
        self._floor, self._lifetime = breakpoints.floor.data, breakpoints.lifetime.data
        self._shelves = [(EntryStore(tree), float(lifetime.ttl)) for lifetime in offer.lifetimes]
        self._used = [shelf for index, shelf in enumerate(self._shelves) if (breakpoints.lifetime == index).any()]

    def read(self, call: Call) -> None:
        now_s, strand, repeated = call.arrival_s, call.strand, call.repeated_tokens
        hit = 0
        for index in range(self._first[call.request + 1] - 1, self._first[call.request] - 1, -1):
            end, floor = self._end[index], self._floor[index]
            if end > repeated:
                end = repeated
            if end <= hit:
                break
            for store, _ in self._used:
                hit = store.longest(strand, floor if floor > hit else hit + 1, end, now_s) or hit
        call.read_tokens = hit
        for store, ttl_s in self._used:
            store.refresh(strand, hit, now_s, now_s + ttl_s)
        if hit < repeated:
            self._explain(call)

    def write(self, call: Call) -> None:
        now_s, strand = call.arrival_s, call.strand
        hit = call.read_tokens
        for index in range(self._first[call.request], self._first[call.request + 1]):
            end, lifetime = self._end[index], self._lifetime[index]
            if end < self._minimum_tokens or end == hit:
                continue
            if end > hit:
                call.write_tokens = end - hit
                if lifetime:
                    call.long_write_tokens = end - hit
            elif self._holds(strand, end, now_s):  # Within the hit, a missing entry is made for free.
                continue
            store, ttl_s = self._shelves[lifetime]
            store.write(strand, end, now_s, call.first_token_s, now_s + ttl_s)

    def _holds(self, strand: int, end: int, now_s: float) -> bool:
        for store, _ in self._used:  # noqa: SIM110 (any() costs a generator on every request)
            if store.longest(strand, end, end, now_s):
                return True
        return False

    def _explain(self, call: Call) -> None:
        hit, repeated = call.read_tokens, call.repeated_tokens
        if repeated < self._minimum_tokens:
            call.miss_below_minimum_tokens = repeated
            return
        pending = lapsed = short = hit
        for index in range(self._first[call.request], self._first[call.request + 1]):
            end = self._end[index]
            if end < self._minimum_tokens:
                short = max(short, end)
            for store, _ in self._used:
                found = store.near_misses(call.strand, max(self._floor[index], hit + 1), min(end, repeated))
                pending, lapsed = max(pending, found[0]), max(lapsed, found[1])
        stored = max(pending, lapsed)
        call.miss_racing_tokens = pending - hit
        call.miss_expired_tokens = stored - pending
        call.miss_below_minimum_tokens = max(short - stored, 0)
        call.miss_unmarked_tokens = repeated - max(stored, short)
