"""Which tokens are sent again, and how many of them a cache with a lifetime or a capacity would still hold."""

from array import array
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from heapq import heappop, heappush

import numpy as np

from sim.studies.sends import Sends
from sim.workload.tree import Floats, Ints, running_sums


@dataclass(frozen=True)
class Reuse:
    """A row for each stretch of tokens that the `later` request sends, and the `earlier` one was the last to send.

    Rows are in the order of the later request, and then from its end to its start, so that `earlier` rises too.
    Each cache is a method, which returns how many tokens of each stretch are read.
    """

    sends: Sends
    earlier: Ints
    later: Ints
    tokens: Ints

    @classmethod
    def of(cls, sends: Sends) -> "Reuse":
        rows = array("q")
        # For each strand, the (end, request) of its last senders. Each is more recent and ends sooner than the last.
        senders: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for later, prompt in enumerate(zip(sends.strand.tolist(), sends.input_tokens.tolist(), strict=True)):
            for strand, start, end in sends.tree.runs(*prompt):
                stack = senders[strand]
                while stack and start < end:
                    reach, earlier = stack.pop() if stack[-1][0] <= end else stack[-1]
                    rows.extend((later * len(sends) + earlier, min(reach, end) - start))
                    start = reach
                stack.append((end, later))
        # A stretch that crosses strands was found in pieces.
        pieces, tokens = np.array(rows, np.int64).reshape(-1, 2).T
        pairs, stretch = np.unique(pieces, return_inverse=True)
        return cls(sends, pairs % len(sends), pairs // len(sends), np.bincount(stretch, tokens).astype(np.int64))

    def by_request(self, tokens: Ints) -> Ints:
        """Add up tokens of the stretches for each later request."""
        return np.bincount(self.later, tokens, len(self.sends)).astype(np.int64)

    @cached_property
    def gap_s(self) -> Floats:
        return self.sends.sent_s[self.later] - self.sends.sent_s[self.earlier]

    def within(self, lifetime_s: float) -> Ints:
        """Every use renews the lifetime, from the start of its request."""
        return self.tokens * (self.gap_s < lifetime_s)

    def lru(self, capacity_tokens: int) -> Ints:
        """Of one prompt's tokens, the last are evicted first."""
        return np.clip(capacity_tokens - self._stack_distance, 0, self.tokens)

    def optimal(self, capacity_tokens: int) -> Ints:
        """Belady's rule: keep what is needed soonest, and nothing that is never needed."""
        if capacity_tokens >= self.working_set_tokens:
            return self.tokens
        kept, later = self.tokens.tolist(), self.later.tolist()
        order = np.argsort(self.earlier, kind="stable")
        furthest: list[tuple[int, int]] = []
        held = due = 0
        for row, now in zip(order.tolist(), self.earlier[order].tolist(), strict=True):
            while later[due] <= now:
                held -= kept[due]
                due += 1
            held += kept[row]
            heappush(furthest, (-later[row], row))
            while held > capacity_tokens:
                victim = furthest[0][1]
                evicted = min(kept[victim], held - capacity_tokens)
                kept[victim] -= evicted
                held -= evicted
                if not kept[victim]:
                    heappop(furthest)
        return np.array(kept, np.int64)

    @cached_property
    def working_set_tokens(self) -> int:
        """The most tokens that await their next use at once: the capacity from which the optimum misses nothing."""
        stored = np.bincount(self.earlier, self.tokens, len(self.sends))
        return int(np.cumsum(stored - self.by_request(self.tokens)).max())

    @cached_property
    def lru_full_tokens(self) -> int:
        """The capacity from which LRU misses nothing."""
        return int((self._stack_distance + self.tokens).max(initial=0))

    @cached_property
    def _stack_distance(self) -> Ints:
        """The distinct tokens sent between the two requests: all that were sent, less the repeats among them."""
        sent = np.cumsum(self.sends.input_tokens)
        return sent[self.later - 1] - sent[self.earlier] - _greater_before(self.earlier, self.tokens)


def _greater_before(keys: Ints, weights: Ints) -> Ints:
    """For each row, the weight of the rows before it with a greater key. A pair counts at its first differing bit."""
    total = np.zeros(len(keys), np.int64)
    for bit in range(int(keys.max(initial=0)).bit_length()):
        order = np.argsort(keys >> (bit + 1), kind="stable")
        groups, is_set = np.divmod(keys[order] >> bit, 2)
        total[order] += running_sums(weights[order] * is_set, np.bincount(groups)) * (1 - is_set)
    return total
